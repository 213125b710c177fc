import { expect, test } from "vitest";
import { type Choices, loadChoices } from "../choices";
import { layOut } from "../layout";
import type { Device } from "../protocol";
import { Timeline } from "../timeline";
import { heading } from "../wording";
import { cell, gpu, gpus, NEIGHBOUR, slice, status, storeOf, update } from "./fixtures";

const choices = (changes: Partial<Choices> = {}) => ({ ...loadChoices(), ...changes });

function view(devices: Device[], changes: Partial<Choices> = {}) {
  const store = storeOf({ devices });
  const layout = layOut(store, choices(changes));
  return { ...layout, heading: heading(store, layout), numbers: layout.listed.map(({ number }) => number) };
}

test("new bands replace those from their start on, and dropped entries go", () => {
  const store = storeOf({ entries: [cell(1, 0, 1), cell(2, 1, 2)] });
  store.take(...update({ entries: [cell(2, 3, null)] }));
  store.take(...update({ entries: [cell(2, 3, 4)], dropped: ["cell 1"] }));
  expect([...store.entries.values()].map(({ bands }) => bands.join(" "))).toEqual(["1,2 3,4"]);
});

test("a board stands for itself again once its slices are gone", () => {
  const store = storeOf({ devices: [gpu(0), slice(1)] });
  expect(store.units.map(({ number }) => number)).toEqual([1]);
  store.take(...update({ devices: [slice(1, { gone: true })] }));
  expect(store.units.map(({ number }) => number)).toEqual([0, 1]);
});

test.each([
  [1, null, 0, "H100 80GB"],
  [3, "rows", 0, "GPU 0 · H100 80GB"],
  [8, "rows", undefined, "8 × H100 80GB"],
])("%s GPUs have the overview %s and the detail of %s", (count, overview, number, words) => {
  const seen = view(gpus(count));
  expect([seen.overview, seen.device?.number, seen.heading]).toEqual([overview, number, words]);
});

test("devices with my processes come first, then the rest of mine, then others'", () => {
  const used = { processes: [{ pid: 1, name: "python", memory: 1, mine: true }] };
  const devices = [gpu(0, NEIGHBOUR), gpu(1), gpu(2, used)];
  expect(view(devices).numbers).toEqual([2, 1]);
  expect(view(devices, { all: true }).numbers).toEqual([2, 1, 0]);
});

test("a slice's heading has its number unless it is my only one", () => {
  const devices = [gpu(0), slice(1), slice(2, NEIGHBOUR)];
  expect(view(devices).heading).toBe("My slice: 1g.10gb of H100 80GB");
  expect(view(devices, { device: "device-2" }).heading).toBe("Slice 0:1: 1g.10gb of H100 80GB");
  expect(view([...devices, slice(3)]).heading).toBe("My slice 0:0: 1g.10gb of H100 80GB");
});

test("going back leads from a device to its node, and from there to the job", () => {
  const devices = gpus(8).map((device) => ({ ...device, node: device.number < 4 ? "n1" : "n2" }));
  let place: Partial<Choices> | null = { node: "n2", device: "device-5" };
  const headings = [];
  while (place) {
    const { heading, back } = view(devices, place);
    headings.push(heading);
    place = back && { ...place, ...back };
  }
  expect(headings).toEqual(["n2 · GPU 5 · H100 80GB", "n2 · 4 × H100 80GB", "2 nodes · 8 × H100 80GB"]);
});

test.each([
  [60, "live", 0],
  [1000, "live", 700],
  [1000, "finished", 0],
] as const)("after %s s, a %s run's window starts at %s", (now, state, start) => {
  expect(new Timeline(storeOf({ now, status: status({ state }) }), choices()).range).toEqual({
    start,
    end: now,
  });
});

test("selecting a cell that is out of sight widens the window just enough", () => {
  const store = storeOf({ now: 2000, entries: [cell(1, 500, 600), cell(2, 1900, 1950)] });
  const timeline = new Timeline(store, choices());
  expect(timeline.select({ entry: "cell 1" }).window).toBe(1800);
  expect(timeline.select({ entry: "cell 2" })).toEqual({ selection: { entry: "cell 2" } });
});

// @vitest-environment happy-dom
// What the panel says of its own state, and what it does with the stream.

import { expect, test, vi } from "vitest";
import { cell, GIB, gpu, gpus, NEIGHBOUR, row, slice, status, steady } from "./fixtures";
import { mounted, pass } from "./mounted";

const LOAD = { gpu_util: 82, sm_active: 56, mem_used: 6 * GIB, power: 204, temperature: 58 };
const running = (devices = gpus(1)) => ({ now: 20, devices, rows: { raw: steady(devices, 20, LOAD) } });

test("nothing is claimed before the first snapshot, and only simulated data is called so", async () => {
  const panel = await mounted(null);
  expect(panel.element.textContent).toBe("Starting the GPU panel…");
  await panel.tell({ snapshot: true, ...running() });
  expect(panel.gauges()).toEqual(["56 %", "6.0 GiB", "204 W", "58 °C"]);
  expect(panel.texts(".gw-banner")).toEqual([]);
  await panel.tell({ now: 20, status: status({ simulated: true }) });
  expect(panel.texts(".gw-banner")).toEqual(["Simulated data, not a real GPU"]);
});

test("a stream that falls silent turns stale by the page's own clock", async () => {
  const panel = await mounted(running());
  await pass(3);
  expect(panel.text(".gw-state")).toBe("live");
  await pass(4);
  expect(panel.text(".gw-state")).toBe("stale for 0:06");
  expect(panel.all("[data-stale=true]")).toHaveLength(1);
  await panel.tell({ now: 27, rows: { raw: [row(0, 27, 1, { sm_active: 9 })] } });
  expect([panel.text(".gw-state"), ...panel.gauges()]).toEqual(["live", "9 %", "—", "—", "—"]);
});

test("a lost connection shows until the next snapshot has come", async () => {
  const panel = await mounted(running());
  panel.transport.listener?.connection("lost");
  panel.transport.listener?.connection("open");
  await pass();
  expect(panel.text(".gw-state")).toBe("no connection");
  await panel.tell({ snapshot: true, ...running() });
  expect([panel.text(".gw-state"), panel.text(".gw-banner")]).toEqual(["live", ""]);
});

test("trouble on one GPU is named in another's detail, and in the overview", async () => {
  const panel = await mounted(running(gpus(8)));
  await panel.click("6");
  const devices = [gpu(3, { trouble: "lost", problem: "Gone." })];
  await panel.tell({ now: 20, devices, status: status({ notices: ["GPU 3: Gone."] }) });
  expect([panel.text("[data-state=trouble]"), panel.text(".gw-banner")]).toEqual([
    "GPU 3 lost",
    "GPU 3: Gone.",
  ]);
  await panel.press("Escape");
  expect(panel.text("[data-row=device-3] .gw-word")).toBe("lost");
});

test("a lost board is one trouble, and a neighbour's trouble is none of mine", async () => {
  const devices = [gpu(0, { trouble: "lost" }), slice(1), slice(2)];
  const panel = await mounted(running([...devices, gpu(3, { ...NEIGHBOUR, trouble: "hung" })]));
  expect(panel.text(".gw-state")).toBe("GPU 0 lost");
});

test("an overview of slices without activity says why, once", async () => {
  const slices = [1, 2, 3, 4].map((number) => slice(number, { noActivity: "It takes DCGM." }));
  const panel = await mounted({
    now: 5,
    devices: [gpu(0), ...slices],
    rows: { raw: steady(slices, 5, { mem_used: GIB }) },
  });
  expect(panel.texts(".gw-no-activity")).toEqual(["4 slices: It takes DCGM."]);
  expect(panel.texts("button.gw-row b")).toEqual(Array(4).fill("1.0 GiB"));
});

test("after a death it stays on the last values, says how it ended, and can be saved", async () => {
  const panel = await mounted({ ...running(), entries: [cell(7, 2, null)] });
  const ending = ["The kernel died in cell [7].", "Host memory: 15.9 of 16.0 GiB."];
  await panel.tell({ now: 21, status: status({ state: "interrupted", ending }) });
  await pass(60);
  expect(panel.text(".gw-state")).toBe("interrupted, 21.0 s");
  expect(panel.texts(".gw-ending > *")).toEqual([ending[0], "Host memory: 15.9 of 16.0\u00a0GiB."]);
  expect(panel.gauges()).toEqual(["56 %", "6.0 GiB", "204 W", "58 °C"]);
  expect(panel.texts(".gw-controls button")).toContain("Save");
});

test("out of sight it leaves the stream and keeps no timer, and it comes back", async () => {
  const panel = await mounted(running());
  await panel.setInView(false);
  expect([panel.transport.listener, vi.getTimerCount()]).toEqual([null, 0]);
  await panel.setInView(true);
  await panel.tell({ snapshot: true, ...running(gpus(8)) });
  expect(panel.all("button.gw-row")).toHaveLength(8);
});

test("through the kernel it stays subscribed out of sight, and draws when it is back", async () => {
  const panel = await mounted(running(), { waitsForCell: true });
  await panel.setInView(false);
  await panel.tell({ now: 21, rows: { raw: [row(0, 21, 1, { sm_active: 9 })] } });
  expect(panel.gauges()[0]).toBe("56 %");
  await panel.setInView(true);
  expect(panel.gauges()[0]).toBe("9 %");
});

test("unmounting leaves nothing behind", async () => {
  const panel = await mounted(running());
  panel.unmount();
  expect([panel.element.innerHTML, panel.transport.listener, vi.getTimerCount()]).toEqual(["", null, 0]);
});

test("a resting panel is woken by the user, and by nothing else", async () => {
  const panel = await mounted({ ...running(), status: status({ state: "resting" }) });
  await pass(100);
  expect(panel.transport.requests).toEqual([]);
  panel.all(".gw-banner")[0]?.dispatchEvent(new Event("pointerdown", { bubbles: true }));
  expect(panel.transport.requests).toEqual([{ type: "touch" }]);
});

async function save(panel: Awaited<ReturnType<typeof mounted>>, path: string) {
  await panel.click("Save");
  const input = document.activeElement as HTMLInputElement;
  input.value = path;
  input.dispatchEvent(new Event("input"));
  await pass();
  await panel.click("Save to file");
}

test("each of two Saves gets its own outcome, even out of sight", async () => {
  const panel = await mounted(running());
  await save(panel, "one");
  await save(panel, "train.py");
  await panel.setInView(false);
  expect(await panel.reply("save", { result: { text: "Saved one.parquet." } })).toMatchObject({
    path: "one",
  });
  await panel.reply("save", { error: "It is not a recording." });
  await pass(2);
  expect(panel.transport.listener).toBeNull();
  expect(panel.texts(".gw-outcome span")).toEqual(["Saved one.parquet.", "train.py: It is not a recording."]);
});

test("a Save says when it must wait for the cell, and when its answer is lost", async () => {
  const panel = await mounted(
    { ...running(), status: status({ cellRunning: true }) },
    { waitsForCell: true },
  );
  await save(panel, "one");
  expect(panel.text(".gw-outcome")).toContain("when the cell ends");
  panel.transport.listener?.connection("lost");
  await pass();
  expect(panel.text(".gw-outcome .gw-alarm")).toContain("connection was lost");
});

test("a finding shows its line and its gain, the bar its parts, and a row its mark", async () => {
  const parts = [
    { part: "data", seconds: 6, share: 0.6, where: "[4]:6" },
    { part: "compute", seconds: 3.9, share: 0.39, where: null },
    { part: "io", seconds: 0.1, share: 0.01, where: null },
  ];
  const words = { headline: "Rank 1 waits", evidence: "So.", advice: "Mend it." };
  const diagnosis = {
    subject: "Cell [4], last 60 s",
    findings: [{ ...words, where: "[4]:6", text: "decode(<b>)", gain: 2.54 }],
    flagged: { "device-1": "awaited", "device-2": "throttled" } as const,
    time: { subject: "Cell [4], last 60 s", parts },
    forecast: null,
  };
  const entries = [
    cell(3, 0, 6, { cutOff: true, breakdown: parts }),
    cell(4, 7, null, { devices: [0, 1, 2, 3] }),
  ];
  const panel = await mounted({ ...running(gpus(4)), entries, status: status({ diagnosis }) });
  expect(panel.text(".gw-line")).toBe("decode(<b>)");
  expect(panel.text(".gw-gain")).toBe("Without that, about 2.5 times as fast.");
  expect(panel.texts(".gw-time-labels span")).toEqual(["compute 39 %", "data 60 %"]);
  expect(panel.texts(".gw-word")).toEqual(["others wait", "throttled"]);
  expect(panel.texts(".gw-cells tbody tr")[1]).toContain("on GPU 0≥ 6");
  await panel.click("[3]");
  expect(panel.text(".gw-selected")).toContain("compute 39 %data 60 %");
});

test("after a death the gauges show the last sample from before it", async () => {
  const panel = await mounted(running());
  const dead = status({ state: "failed", ending: ["The kernel died."], lastAlive: 20 });
  await panel.tell({ now: 21, rows: { raw: [row(0, 21, 1, { sm_active: 0, mem_used: 0 })] }, status: dead });
  expect(panel.gauges()).toEqual(["56 %", "6.0 GiB", "204 W", "58 °C"]);
});

test("why a slice has no activity is not said again under a notice of it", async () => {
  const devices = [gpu(0), slice(1, { noActivity: "DCGM cannot be run." })];
  const snapshot = { now: 20, devices, rows: { raw: steady(devices, 20, { mem_used: GIB }) } };
  const panel = await mounted(snapshot);
  expect(panel.texts(".gw-banner")).toEqual(["DCGM cannot be run."]);
  await panel.tell({ now: 20, status: status({ notices: ["DCGM cannot be run."] }) });
  expect(panel.texts(".gw-banner")).toEqual(["DCGM cannot be run."]);
});

test("a long list is drawn at every other sample, and one of its devices at each", async () => {
  const devices = gpus(20);
  const panel = await mounted(running(devices));
  const shownAfter = async (now: number, selector: string) => {
    await pass(0.95);
    await panel.tell({ now, rows: { raw: steady(devices, now, { sm_active: now }, now) } });
    return panel.texts(selector)[0];
  };
  const listed = [];
  for (const now of [21, 22, 23, 24, 25]) listed.push(await shownAfter(now, "button.gw-row b"));
  expect(listed).toEqual(["56 %", "22 %", "22 %", "24 %", "24 %"]);
  await pass(2.5);
  expect(panel.texts("button.gw-row b")[0]).toBe("25 %"); // The last sample is not left out.
  await panel.click("6");
  for (const now of [26, 27]) expect(await shownAfter(now, ".gw-gauge-value")).toBe(String(now));
});

import { expect, test, vi } from "vitest";
import { narrow, type TickedRun } from "./ticked";

vi.mock("./report", () => ({}));

function run(path: string, parts: Record<string, string>): TickedRun {
  const listed = Object.entries(parts).map(([name, identity]) => ({ name, identity, title: name }));
  return { path, ownLabel: "", label: null, span: null, parts: listed };
}

test("a cell that is chosen in one run is found in the others by its code, whatever its number", () => {
  let runs = [
    run("a", { "cell 3": "train()", "cell 4": "test()" }),
    run("b", { "cell 3": "load()", "cell 7": "train()" }),
    run("c", { "cell 1": "fit()" }),
  ];
  const choose = (place: number, span: string | null) => {
    runs = narrow(runs, runs[place] as TickedRun, span);
    return runs.map((one) => one.span);
  };
  expect(choose(0, "cell 3")).toEqual(["cell 3", "cell 7", null]);
  expect(choose(2, "cell 1")).toEqual(["cell 3", "cell 7", "cell 1"]);
  expect(choose(1, null)).toEqual([null, null, "cell 1"]);
});

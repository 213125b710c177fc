import { expect, test } from "vitest";
import { findLine } from "./cell_lines";

const LOAD = "def load(path):\n    image = decode(f'{path}.jpg', 8)  # slow";
const line = { count: 2, line: 2, text: 'image = decode("***", 8)' };

test.each([
  ["its own cell before a copy", [1, 2], [LOAD, LOAD], [1, 1]],
  ["the running cell, which has no number", [1, null], [LOAD, LOAD], [1, 1]],
  ["a cell that was edited and run again", [1, 7], ["x = 1", `\n\n${LOAD}`], [1, 3]],
  ["nothing where the line is gone", [1, 2], ["x = 1", "a = 1\nb = 2"], null],
])("a reported line is found in %s", (_, counts, sources, expected) => {
  const cells = sources.map((source, index) => ({ source, count: counts[index] ?? null }));
  expect(findLine(cells, line)).toEqual(expected);
});

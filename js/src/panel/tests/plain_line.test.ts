// @vitest-environment happy-dom

import { expect, test } from "vitest";
import { PlainLine } from "../plain_line";

test("a gap breaks the line and its area, and is never drawn as zero", () => {
  const host = document.createElement("div");
  new PlainLine(host).draw({ x: [0, 0.2, 0.2, 0.6, 1], y: [10, 30, Number.NaN, 80, 80] });
  const [area, line] = [...host.querySelectorAll("path")].map((path) => path.getAttribute("d"));
  expect(line).toBe("M0.00,90.00L20.00,70.00M60.00,20.00L100.00,20.00");
  expect(area).toBe("M0.00,90.00L20.00,70.00V100H0.00ZM60.00,20.00L100.00,20.00V100H60.00Z");
});

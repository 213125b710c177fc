// A chart's line and the area below it, as an SVG that needs no library.

import type { Trace } from "./trace";

const SVG = "http://www.w3.org/2000/svg";

function add(parent: Element, tag: string, attributes: Record<string, string>): Element {
  const element = parent.appendChild(document.createElementNS(SVG, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** The points between one gap and the next, in a box of 100 by 100. */
function stretches({ x, y }: Trace): string[][][] {
  const found: string[][][] = [[]];
  y.forEach((value, place) => {
    if (Number.isNaN(value)) found.push([]);
    else found.at(-1)?.push([(100 * (x[place] ?? 0)).toFixed(2), (100 - value).toFixed(2)]);
  });
  return found.filter((points) => points.length > 1);
}

export class PlainLine {
  private svg: Element;
  private area: Element;
  private line: Element;

  constructor(parent: Element) {
    this.svg = add(parent, "svg", { class: "gw-plain", viewBox: "0 0 100 100", preserveAspectRatio: "none" });
    this.area = add(this.svg, "path", { class: "gw-plain-area" });
    this.line = add(this.svg, "path", { class: "gw-plain-line" });
  }

  draw(trace: Trace): void {
    const parts = stretches(trace).map((points) => ({ path: `M${points.join("L")}`, left: points[0]?.[0] }));
    this.line.setAttribute("d", parts.map(({ path }) => path).join(""));
    this.area.setAttribute("d", parts.map(({ path, left }) => `${path}V100H${left}Z`).join(""));
  }

  remove(): void {
    this.svg.remove();
  }
}

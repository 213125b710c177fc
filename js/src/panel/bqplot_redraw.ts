// For each new sample, bqplot rebuilds the legend, restyles the mark and starts three transitions, which take a
// frame of their own. That is a third of the panel's cost, and our lines need only their two paths.

/** The part of a d3 selection that is needed here. */
interface Selection {
  selectAll(selector: string): Selection;
  select(selector: string): Selection;
  data(curves: Curve[]): Selection;
  interrupt(transition: string): Selection;
  attr(name: string, value: (curve: Curve) => string): Selection;
}

interface Curve {
  values: unknown[];
}

/** The view of a Lines mark in bqplot 0.12 and 0.13. */
export interface LinesView {
  d3el: Selection;
  model: {
    mark_data: Curve[];
    off(event: string): void;
    on(event: string, listener: () => void): void;
  };
  /** These make the paths from the scales. They are there once it has been drawn in full. */
  line?(values: unknown[]): string;
  area?(values: unknown[]): string;
  draw(): void;
}

/** From now on, new points change only the mark's line and area, and do so at once. */
export function redrawPathsOnly(view: LinesView): void {
  view.model.off("data_updated");
  view.model.on("data_updated", () => {
    const { line, area } = view;
    if (!line || !area) return view.draw();
    const curves = view.d3el.selectAll(".curve").data(view.model.mark_data);
    for (const [selector, path] of Object.entries({ ".line": line, ".area": area })) {
      // A resize may have begun a transition to the older points.
      const element = curves.select(selector).interrupt("update_line_xy");
      element.attr("d", ({ values }) => path(values));
    }
  });
}

// bqplot figures whose models live in the page alone. They have no comms, so they need no kernel.
// Where the page's widget manager cannot make them, as in Colab and marimo, a plain SVG draws the same line.

import { type LinesView, redrawPathsOnly } from "./bqplot_redraw";
import { PlainLine } from "./plain_line";
import type { Trace } from "./trace";

interface Model {
  set_state(state: object): void;
  close(commClosed?: boolean): unknown;
  trigger(event: string): unknown;
}

interface Holder {
  constructor: { attach(widget: unknown, host: HTMLElement): void };
}

interface View {
  luminoWidget?: Holder;
  /** Its name in ipywidgets 7. */
  pWidget?: Holder;
  /** It is there once the figure has been displayed. */
  mark_views?: { views: Promise<LinesView>[] };
  remove(): unknown;
}

/** The part of a Jupyter widget manager that makes figures. */
export interface FigureManager {
  new_model(
    options: { model_id: string; model_name: string; model_module: string; model_module_version: string },
    state: Record<string, never>,
  ): Promise<unknown>;
  get_model(id: string): Promise<unknown> | undefined;
  create_view(model: never): Promise<unknown>;
  loadClass(name: string, module: string, version: string): Promise<unknown>;
}

/** Those of bqplot 0.12 and 0.13. */
const VERSIONS = { bqplot: "^0.5 || ^0.6", bqscales: "^0.3", "@jupyter-widgets/base": "2.0.0" };
type Module = keyof typeof VERSIONS;

/** One line, which is given as shares of the window and percentages of its scale. */
export class Figure {
  readonly element = Object.assign(document.createElement("div"), { className: "gw-figure" });
  /** It draws until bqplot is ready, which may be never. */
  private plain: PlainLine | undefined = new PlainLine(this.element);
  private models: Model[] = [];
  private mark: Model | undefined;
  private view: View | undefined;
  private attached = false;
  private lightened: Promise<void> | undefined;
  private closed = false;
  private line: Trace = { x: [], y: [] };
  private drawn: Trace | undefined;

  constructor(private manager: FigureManager) {
    this.create().then(
      () => (this.closed ? this.close() : this.draw(this.line)),
      (error) => {
        console.debug("gpuwidget draws this chart without bqplot:", error);
        this.closeModels();
      },
    );
  }

  draw(line: Trace): void {
    this.line = line;
    const holder = this.view?.luminoWidget ?? this.view?.pWidget;
    if (holder && !this.attached && this.element.isConnected) {
      this.plain?.remove();
      [this.plain, this.drawn, this.attached] = [undefined, undefined, true];
      holder.constructor.attach(holder, this.element);
    }
    if (this.drawn && same(line.x, this.drawn.x) && same(line.y, this.drawn.y)) return;
    this.drawn = line;
    const lines = this.view?.mark_views?.views[0];
    this.lightened ??= lines?.then(redrawPathsOnly);
    if (this.plain) this.plain.draw(line);
    // bqplot logs errors for an empty mark.
    else if (line.x.length < 2) this.mark?.set_state({ visible: false });
    else this.mark?.set_state({ x: Float32Array.from(line.x), y: Float32Array.from(line.y), visible: true });
  }

  close(): void {
    this.closed = true;
    // Lumino refuses to detach a widget that has left the document.
    if (this.attached) document.body.append(this.element);
    this.view?.remove();
    this.element.remove();
    this.view = this.mark = undefined;
    this.closeModels();
  }

  private closeModels(): void {
    for (const model of this.models.splice(0).reverse()) {
      model.trigger("comm:close"); // on which the manager forgets it
      model.close(true);
    }
  }

  private async create(): Promise<void> {
    const size = { width: "auto", min_width: "0", height: "100%", min_height: "0" };
    const layout = await this.add("@jupyter-widgets/base", "Layout", size);
    // Colab's manager finds only the kernel's models. It fails here, before it would fetch bqplot from a CDN.
    if (!(await this.manager.get_model(layout.id))) throw new Error("The manager keeps no models of a page.");
    if (!(await this.has("bqplot", "Figure"))) throw new Error("It is not installed.");
    const scales = (await this.has("bqplot", "LinearScale")) ? "bqplot" : "bqscales";
    if (!(await this.has(scales, "LinearScale"))) throw new Error("bqscales is not installed.");
    const [x, y] = await Promise.all([
      this.add(scales, "LinearScale", { min: 0, max: 1 }),
      this.add(scales, "LinearScale", { min: 0, max: 100 }),
    ]);
    const mark = await this.add("bqplot", "Lines", {
      x: [0, 1],
      y: [0, 0],
      scales: { x: x.reference, y: y.reference },
      visible: false,
      fill: "bottom",
      stroke_width: 1.5,
      apply_clip: false,
      preserve_domain: { x: true, y: true },
    });
    const figure = await this.add("bqplot", "Figure", {
      marks: [mark.reference],
      scale_x: x.reference,
      scale_y: y.reference,
      layout: layout.reference,
      fig_margin: { top: 0, bottom: 0, left: 0, right: 0 }, // any more is an error while it is hidden
      padding_y: 0,
      min_aspect_ratio: 0.01,
      max_aspect_ratio: 100,
      display_toolbar: false,
    });
    this.view = (await this.manager.create_view(figure.model as never)) as View;
    this.mark = mark.model;
  }

  /** Asked to make a model that it lacks, a manager would log errors and give a placeholder. */
  private has(module: Module, name: string): Promise<unknown> {
    return this.manager.loadClass(`${name}Model`, module, VERSIONS[module]).catch(() => undefined);
  }

  private async add(module: Module, name: string, traits: object) {
    const id = `gpuwidget-${Math.random().toString(36).slice(2)}`;
    const version = VERSIONS[module];
    const state = {
      _model_name: `${name}Model`,
      _model_module: module,
      _model_module_version: version,
      _view_name: name === "Layout" ? "LayoutView" : name,
      _view_module: module,
      _view_module_version: version,
      ...traits,
    };
    const options = {
      model_id: id,
      model_name: state._model_name,
      model_module: module,
      model_module_version: version,
    };
    const model = (await this.manager.new_model(options, state as never)) as Model;
    this.models.push(model);
    return { id, model, reference: `IPY_MODEL_${id}` };
  }
}

/** Figures are slow to make, so those of a view that is left serve the next. */
export class FigurePool {
  private all: Figure[] = [];
  private free: Figure[] = [];

  constructor(private manager: FigureManager) {}

  take(): Figure {
    const figure = this.free.pop() ?? new Figure(this.manager);
    if (!this.all.includes(figure)) this.all.push(figure);
    return figure;
  }

  giveBack(figure: Figure): void {
    this.free.push(figure);
  }

  close(): void {
    for (const figure of this.all.splice(0)) figure.close();
  }
}

function same(one: number[], other: number[]): boolean {
  return one.length === other.length && one.every((value, place) => Object.is(value, other[place]));
}

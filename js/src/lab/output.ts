// What our outputs show. That of `watch()`: a note of the sidebar, the panel itself, the widget, or only the
// picture below it. That of a comparison: its live charts while the kernel has them, and else their pictures.

import type { NotebookPanel } from "@jupyterlab/notebook";
import type { IRenderMime } from "@jupyterlab/rendermime";
import { Panel, Widget } from "@lumino/widgets";
import { mount } from "../panel";
import { pictureHider } from "../panel/picture";
import { manager } from "./figures";
import { type NotebookPanels, PANEL_MIME, type PanelOutput } from "./notebook_panels";

export const CHARTS_MIME = "application/vnd.gpuwidget.charts+json";
const WIDGET_MIME = "application/vnd.jupyter.widget-view+json";
/** The widget manager restores its comms just after the kernel has answered it. */
const RESTORING_MS = 500;

/** Asked for a model that is gone, the widget's own renderer says "model not found". */
function hasWidget(notebook: NotebookPanel, model: IRenderMime.IMimeModel): boolean {
  const reference = model.data[WIDGET_MIME] as { model_id?: string } | undefined;
  const kernel = notebook.sessionContext.session?.kernel;
  return model.trusted && (kernel?.hasComm(reference?.model_id ?? "") ?? false);
}

function addRendered(to: Panel, notebook: NotebookPanel, type: string, model: IRenderMime.IMimeModel): void {
  const renderer = notebook.content.rendermime.createRenderer(type);
  to.addWidget(renderer);
  renderer.renderModel(model);
}

export class ChartsRenderer extends Panel implements IRenderMime.IRenderer {
  private model: IRenderMime.IMimeModel | undefined;
  private shown = "";

  constructor(private notebook: NotebookPanel) {
    super();
    notebook.sessionContext.statusChanged.connect((_, status) => {
      if (status !== "busy") setTimeout(() => this.choose(), RESTORING_MS);
    }, this);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    [this.model, this.shown] = [model, ""];
    this.choose();
  }

  private choose(): void {
    if (!this.model || this.isDisposed) return;
    const shown = hasWidget(this.notebook, this.model) ? WIDGET_MIME : "text/html";
    if (shown === this.shown) return;
    this.shown = shown;
    for (const child of [...this.widgets]) child.dispose();
    addRendered(this, this.notebook, shown, this.model);
  }
}

export class OutputRenderer extends Panel implements IRenderMime.IRenderer {
  private model: IRenderMime.IMimeModel | undefined;
  private shown = "";

  constructor(
    private owner: NotebookPanels,
    private reveal: (panel: string) => void,
  ) {
    super();
    owner.changed.connect(this.choose, this);
    owner.notebook.sessionContext.statusChanged.connect((_, status) => {
      if (status === "idle" && !this.shown) setTimeout(() => this.choose(), RESTORING_MS);
    }, this);
  }

  async renderModel(model: IRenderMime.IMimeModel): Promise<void> {
    this.model = model;
    this.choose();
  }

  private choose(): void {
    if (!this.model || this.isDisposed) return;
    const { id, dock, served } = this.model.data[PANEL_MIME] as unknown as PanelOutput;
    if (this.shown === `widget ${id}`) return; // it outlasts its kernel, frozen on the last moments
    const { panels, unlisted, notebook } = this.owner;
    const listed = served && panels?.some((panel) => panel.id === id);
    const widgetWanted = !served || (unlisted !== null && !panels);
    const shown = listed
      ? `served ${id}`
      : widgetWanted && hasWidget(notebook, this.model)
        ? `widget ${id}`
        : "";
    if (shown === this.shown) return;
    this.shown = shown;
    for (const child of [...this.widgets]) child.dispose();
    if (listed) this.addWidget(dock ? this.note(id) : this.inline(id));
    else if (shown) addRendered(this, notebook, WIDGET_MIME, this.model);
  }

  private note(id: string): Widget {
    const note = new Widget();
    const button = Object.assign(document.createElement("button"), {
      className: "gw-button",
      textContent: "Show it",
      onclick: () => this.reveal(id),
    });
    note.node.classList.add("gw", "gw-note");
    note.node.append("The GPU panel is in the right sidebar. ", button, pictureHider(id));
    return note;
  }

  private inline(id: string): Widget {
    const [holder, host] = [new Widget(), document.createElement("div")];
    holder.node.append(host, pictureHider(id));
    holder.disposed.connect(mount(host, this.owner.transport(id), { manager, inline: "compact" }));
    return holder;
  }
}

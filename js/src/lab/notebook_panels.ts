// One notebook's panels, as the server lists them.

import type { CodeCellModel } from "@jupyterlab/cells";
import { PathExt } from "@jupyterlab/coreutils";
import type { NotebookPanel } from "@jupyterlab/notebook";
import { Signal } from "@lumino/signaling";
import type { CellLine, Transport } from "../panel/protocol";
import { findLine } from "./cell_lines";
import type { PanelFacts, Server } from "./server";
import { SocketTransport } from "./socket";

export const PANEL_MIME = "application/vnd.gpuwidget.panel+json";

const GONE =
  "The server no longer has this panel. It was restarted, or the panel was closed. gw.last() has its samples.";

/** What `Outputs.show` of gpuwidget/jupyter/outputs.py puts under that type. */
export interface PanelOutput {
  id: string;
  dock: boolean;
  served: boolean;
}

export class NotebookPanels {
  readonly changed = new Signal<this, void>(this);
  /** The kernel has just displayed the docked panel with this id. */
  readonly displayed = new Signal<this, string>(this);
  /** The panel with this id has taken the place of one whose kernel ended. */
  readonly succeeded = new Signal<this, string>(this);
  /** The oldest first. Null until the server has answered. */
  panels: PanelFacts[] | null = null;
  /** Why they cannot be listed. */
  unlisted: string | null = null;
  /** Why the user's last action failed. */
  refusal: string | null = null;
  starting = false;
  /** It stays when the kernel is shut down, so that the panel's last moments do. */
  private kernel: string | undefined;
  /** The panels of the notebook's kernel before this one, and that kernel's id. */
  private earlier: { kernel?: string; panels: PanelFacts[] } = { panels: [] };
  /** The id of the panel that last sampled the kernel's GPUs, unless the user stopped it. */
  private watched: string | undefined;
  private refreshing: Promise<void> = Promise.resolve();
  private queued = false;

  constructor(
    readonly notebook: NotebookPanel,
    private server: Server,
  ) {
    const session = notebook.sessionContext;
    session.kernelChanged.connect(this.followKernel, this);
    session.connectionStatusChanged.connect((_, status) => status === "connected" && this.refresh(), this);
    session.statusChanged.connect(
      (_, status) => status !== "busy" && this.panels?.length && this.refresh(),
      this,
    );
    session.iopubMessage.connect((_, { header, content }) => {
      if (header.msg_type === "execute_input" && this.panels?.some(({ unused }) => unused)) this.refresh();
      if (header.msg_type !== "display_data") return;
      const output = (content as { data: Record<string, PanelOutput> }).data[PANEL_MIME];
      if (output?.served) this.refresh().then(() => output.dock && this.displayed.emit(output.id));
    }, this);
    notebook.context.pathChanged.connect(() => this.changed.emit(), this);
    notebook.disposed.connect(() => Signal.clearData(this));
    this.followKernel();
  }

  get name(): string {
    return PathExt.basename(this.notebook.context.localPath, ".ipynb");
  }

  get folder(): string {
    return PathExt.dirname(this.notebook.context.localPath);
  }

  get watching(): boolean {
    return this.panels?.some(({ id, sampling }) => id === this.watched && sampling) ?? false;
  }

  /** The panels that get a tab. */
  get inSidebar(): PanelFacts[] {
    return this.panels?.filter(({ dock, mode }) => dock || mode === "local") ?? [];
  }

  /** The panel to show unless the user picks another: the newest, but a death before one that is still empty. */
  get leading(): PanelFacts | undefined {
    const newest = this.inSidebar.at(-1);
    const before = this.inSidebar.findLast((panel) => panel !== newest && panel.mode === "local");
    return newest?.unused && before?.died ? before : newest;
  }

  /** The id of the kernel that a panel is of. */
  kernelOf(panel: string): string {
    return (this.earlier.panels.some(({ id }) => id === panel) ? this.earlier.kernel : this.kernel) ?? "";
  }

  transport(panel: string): Transport {
    const address = this.server.panelStream(this.kernelOf(panel), panel);
    const socket = new SocketTransport(
      address,
      () => this.folder,
      () => this.refresh(),
      async () => (await this.server.lacks(address)) && GONE,
    );
    return Object.assign(socket, { goToLine: (line: CellLine) => this.goToLine(line) });
  }

  private goToLine(wanted: CellLine): boolean {
    const { content } = this.notebook;
    const cells = content.widgets.map(({ model }) => ({
      source: model.type === "code" ? model.sharedModel.getSource() : "",
      count: (model as CodeCellModel).executionCount ?? null,
    }));
    const found = findLine(cells, wanted);
    if (found) this.selectLine(...found);
    return found !== null;
  }

  private async selectLine(index: number, line: number): Promise<void> {
    const { content } = this.notebook;
    content.deselectAll();
    content.activeCellIndex = index;
    const cell = content.widgets[index];
    if (!cell) return;
    cell.inputHidden = false;
    await content.scrollToItem(index); // A cell that is out of view has no editor yet.
    await cell.ready;
    content.mode = "edit";
    const place = { line, column: Math.max(0, cell.editor?.getLine(line)?.search(/\S/) ?? 0) };
    cell.editor?.focus();
    cell.editor?.setSelection({
      start: place,
      end: { line, column: cell.editor.getLine(line)?.length ?? 0 },
    });
    cell.editor?.revealPosition(place);
  }

  /** Resolves with a list that is no older than this call. Calls that come meanwhile share one request. */
  refresh(): Promise<void> {
    if (!this.queued) this.refreshing = this.refreshing.then(() => this.list());
    this.queued = true;
    return this.refreshing;
  }

  /** Start sampling the kernel's GPUs, unless that is under way. Gives the panel's id. */
  async start(): Promise<string | undefined> {
    const session = this.notebook.sessionContext;
    this.starting = true;
    this.changed.emit();
    const started = await this.act(async () => {
      await session.ready;
      if (!session.session?.kernel) throw new Error("This notebook has no kernel. Start one, and try again.");
      return this.server.start(session.session.kernel.id);
    });
    this.starting = false;
    this.changed.emit();
    return started?.id;
  }

  stop(panel: string): void {
    this.act(async () => {
      await this.server.stop(this.kernelOf(panel), panel);
      await this.refresh();
      if (panel === this.watched) this.watched = undefined;
    });
  }

  remove(panel: string): void {
    const kernel = this.kernelOf(panel);
    this.earlier.panels = this.earlier.panels.filter(({ id }) => id !== panel);
    this.act(() => this.server.remove(kernel, panel));
  }

  private async act<Result>(action: () => Promise<Result>): Promise<Result | undefined> {
    this.refusal = null;
    const result = await action().catch((error: Error) => {
      this.refusal = error.message;
      return undefined;
    });
    await this.refresh();
    return result;
  }

  /** The server sees to it that a restarted kernel stays watched, but only the page knows a kernel's successor. */
  private followKernel(): void {
    const kernel = this.notebook.sessionContext.session?.kernel?.id ?? this.kernel;
    if (kernel !== this.kernel) {
      const own = this.panels?.filter(
        ({ id, mode }) => mode === "local" && this.kernelOf(id) === this.kernel,
      );
      this.earlier = { kernel: this.kernel, panels: own ?? [] };
      [this.kernel, this.panels, this.refusal] = [kernel, null, null];
      if (own?.some(({ id }) => id === this.watched)) this.start();
    }
    this.refresh();
  }

  private async take(listed: PanelFacts[]): Promise<void> {
    const { earlier } = this;
    // The kernel before may not have ended yet, or may live on for another notebook.
    if (earlier.kernel && earlier.panels.some(({ sampling }) => sampling)) {
      const now = await this.server.panels(earlier.kernel).catch(() => []);
      earlier.panels = now.filter(({ mode }) => mode === "local");
    }
    const before = this.leading;
    [this.panels, this.unlisted] = [[...earlier.panels, ...listed], null];
    this.watched = listed.find(({ mode, sampling }) => mode === "local" && sampling)?.id ?? this.watched;
    const { leading } = this;
    if (leading?.mode === "local" && leading.id !== before?.id && (leading.sampling || leading.died))
      this.succeeded.emit(leading.id);
  }

  private async list(): Promise<void> {
    this.queued = false;
    const { kernel } = this;
    if (!kernel || this.notebook.isDisposed) return;
    try {
      const panels = await this.server.panels(kernel);
      if (kernel === this.kernel) await this.take(panels);
    } catch (error) {
      this.unlisted = (error as Error).message; // the panels stay, and say themselves that they are cut off
    }
    this.changed.emit();
  }
}

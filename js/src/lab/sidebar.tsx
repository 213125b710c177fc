// The GPU tab of Jupyter's right sidebar. It follows the notebook in front.

import { PathExt } from "@jupyterlab/coreutils";
import { Signal } from "@lumino/signaling";
import { Widget } from "@lumino/widgets";
import { render } from "preact";
import type { NotebookPanels } from "./notebook_panels";
import { Recordings } from "./recordings";
import type { PanelFacts, Server } from "./server";
import { fileTransport } from "./socket";
import { RECORDINGS, type Tab, TabBar, TabBody } from "./tabs";

function panelTab(owner: NotebookPanels, { id, mode, title, sampling, ended, died }: PanelFacts): Tab {
  const when = ended ? ` ${new Date(1000 * ended).toLocaleTimeString(undefined, { hourCycle: "h23" })}` : "";
  // The notebook's name would crowd out what tells its earlier panels apart.
  const past = `${title ? `${title}, ` : ""}${died ? "died" : "ended"}${when}`;
  const name = mode === "local" && !sampling ? past : (title ?? owner.name);
  return {
    id,
    title: name,
    transport: () => owner.transport(id),
    action: sampling
      ? { text: "■", label: "Stop sampling", run: () => owner.stop(id) }
      : { text: "✕", label: `Close ${name}`, run: () => owner.remove(id) },
  };
}

export class Sidebar extends Widget {
  /** It has come into sight, or left it. */
  readonly toggled = new Signal<this, boolean>(this);
  private front: NotebookPanels | undefined;
  private notebooks = new Map<NotebookPanels, { selected?: string }>();
  private noNotebook: { selected?: string } = {};
  private files = new Set<string>();

  constructor(private server: Server) {
    super();
    this.id = "gpuwidget";
    this.node.classList.add("gw", "gw-sidebar");
    this.node.tabIndex = -1;
  }

  add(owner: NotebookPanels): void {
    this.notebooks.set(owner, {});
    owner.changed.connect(() => this.update(), this);
    owner.succeeded.connect((_, panel) => this.select(panel, owner), this);
    owner.notebook.disposed.connect(() => {
      this.notebooks.delete(owner);
      this.follow(this.front === owner ? undefined : this.front);
    });
  }

  follow(owner: NotebookPanels | undefined): void {
    this.front = owner;
    this.update();
  }

  select(id: string | undefined, owner = this.front): void {
    ((owner && this.notebooks.get(owner)) || this.noNotebook).selected = id;
    this.update();
  }

  /** Start sampling the GPUs of the notebook in front. */
  async watch(): Promise<void> {
    const owner = this.front;
    if (owner && !owner.starting) this.select(await owner.start(), owner);
  }

  protected onAfterShow(): void {
    this.update();
    this.toggled.emit(true);
  }

  protected onAfterHide(): void {
    this.toggled.emit(false);
  }

  private tabsOf(owner: NotebookPanels | undefined): Tab[] {
    return owner?.inSidebar.map((facts) => panelTab(owner, facts)) ?? [];
  }

  private fileTab(path: string): Tab {
    const title = PathExt.basename(path);
    const close = () => {
      this.files.delete(path);
      this.select(RECORDINGS);
    };
    return {
      id: `file ${path}`,
      title,
      transport: () => fileTransport(this.server, path),
      action: { text: "✕", label: `Close ${title}`, run: close },
    };
  }

  protected onUpdateRequest(): void {
    const { front, server } = this;
    const [own, files] = [this.tabsOf(front), [...this.files].map((path) => this.fileTab(path))];
    const { selected } = (front && this.notebooks.get(front)) || this.noNotebook;
    const active = [...own, ...files, { id: RECORDINGS }].some(({ id }) => id === selected)
      ? selected
      : front?.leading?.id;
    // Two views of one notebook have the same panels.
    const all = new Map(
      [...[...this.notebooks.keys()].flatMap((owner) => this.tabsOf(owner)), ...files].map((tab) => [
        tab.id,
        tab,
      ]),
    );
    const open = (path: string) => {
      this.files.add(path);
      this.select(`file ${path}`);
    };
    render(
      <>
        <TabBar tabs={[...own, ...files]} active={active} select={(id) => this.select(id)} />
        {this.offer(own.length > 0, active !== undefined)}
        <Recordings
          key={RECORDINGS}
          server={server}
          home={front?.folder ?? ""}
          hidden={active !== RECORDINGS}
          open={open}
        />
        {[...all.values()].map((tab) => (
          <TabBody key={tab.id} tab={tab} hidden={tab.id !== active} />
        ))}
      </>,
      this.node,
    );
  }

  /** What to say and offer when the kernel's GPUs are not being sampled. */
  private offer(hasPanels: boolean, hasContent: boolean) {
    const { front } = this;
    if (!front) return !hasContent && <p class="gw-offer gw-note">Open a notebook to see its GPUs.</p>;
    const problem = front.refusal ?? (hasPanels ? null : front.unlisted);
    return (
      (problem || !front.watching) && (
        <div class="gw-offer">
          {problem && <p class="gw-banner gw-warning">{problem}</p>}
          {!front.watching && (
            <button type="button" class="gw-button" disabled={front.starting} onClick={() => this.watch()}>
              {front.starting ? "Starting…" : `Watch the GPUs of ${front.name}`}
            </button>
          )}
        </div>
      )
    );
  }
}

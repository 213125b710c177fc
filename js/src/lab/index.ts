// The plugin for JupyterLab and Notebook: the sidebar, its command, the renderers of our outputs, and a viewer of files.

import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette } from "@jupyterlab/apputils";
import { PageConfig } from "@jupyterlab/coreutils";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { CommandToolbarButton, LabIcon } from "@jupyterlab/ui-components";
import { openRecordings } from "./documents";
import { NotebookPanels, PANEL_MIME } from "./notebook_panels";
import { CHARTS_MIME, ChartsRenderer, OutputRenderer } from "./output";
import { keepPictures } from "./pictures";
import { Server } from "./server";
import { Sidebar } from "./sidebar";

const OPEN = "gpuwidget:open";
/** In `sessionStorage`, so that a reload finds the sidebar as it was. */
const SHOWN = "gpuwidget:shown";
/** Ahead of the widget's renderer. */
const RANK = -20;
const FOCUS_MS = 100;

const icon = new LabIcon({
  name: "gpuwidget:gpu",
  svgstr: `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" width="16"><path class="jp-icon3" fill="#616161"
    fill-rule="evenodd" d="M1 3h2v2h20v12H3v4H1zm4 4v8h16V7zm2 11h10v2H7zm2-10a3 3 0 1 0 0 6 3 3 0 0 0 0-6m8 0a3 3 0 1 0 0 6 3 3 0 0 0 0-6"/></svg>`,
});

function activate(app: JupyterFrontEnd, tracker: INotebookTracker, palette: ICommandPalette | null): void {
  const server = new Server(app.serviceManager.serverSettings);
  const sidebar = new Sidebar(server);
  const owners = new WeakMap<NotebookPanel, NotebookPanels>();
  const front = () => (tracker.currentWidget ? owners.get(tracker.currentWidget) : undefined);
  // Notebook's sidebars have no tabs.
  const hasTabs = !("rightHandler" in app.shell);
  let [revealing, restored] = [false, false];

  function reveal(): void {
    if (sidebar.isVisible) return;
    revealing = true; // until it shows, which in Notebook is a moment later
    app.shell.activateById(sidebar.id);
    sessionStorage.setItem(SHOWN, "true");
  }

  /** On a new page, a panel that `watch()` has put in the sidebar is shown unless the user hid it. */
  function revealStandingPanel(): void {
    const standing = front()?.panels?.some(({ dock, byServer }) => dock && !byServer);
    const shown = sessionStorage.getItem(SHOWN);
    if (restored && (shown === null ? standing : shown === "true")) reveal();
  }

  function adopt(notebook: NotebookPanel): void {
    const owner = new NotebookPanels(notebook, server);
    const show = (panel: string) => {
      sidebar.select(panel, owner);
      if (owner === front()) reveal();
    };
    owners.set(notebook, owner);
    sidebar.add(owner);
    owner.displayed.connect((_, panel) => show(panel));
    owner.changed.connect(revealStandingPanel);
    keepPictures(owner, server);
    for (const [type, createRenderer] of [
      [PANEL_MIME, () => new OutputRenderer(owner, show)],
      [CHARTS_MIME, () => new ChartsRenderer(notebook)],
    ] as const) {
      notebook.content.rendermime.addFactory({ safe: true, mimeTypes: [type], createRenderer }, RANK);
    }
    if (!hasTabs) {
      const button = new CommandToolbarButton({ commands: app.commands, id: OPEN, label: "GPU", icon });
      button.addClass("gw-open");
      notebook.toolbar.addItem("gpuwidget", button);
    }
    sidebar.follow(front());
  }

  Object.assign(sidebar.title, { icon, caption: "GPU" });
  app.shell.add(sidebar, "right", { rank: 50, type: "GPU" });
  tracker.forEach(adopt);
  tracker.widgetAdded.connect((_, notebook) => adopt(notebook));
  tracker.currentChanged.connect(() => {
    sidebar.follow(front());
    revealStandingPanel();
  });

  sidebar.toggled.connect(async (_, shown) => {
    const byUser = restored && !revealing;
    revealing &&= !shown;
    if (!byUser) return;
    sessionStorage.setItem(SHOWN, String(shown));
    // Notebook hides and shows its sidebar as a page loads, so there only the command starts sampling.
    if (!shown || !hasTabs) return;
    // A panel that has ended is what the user has come to see, and one that was stopped stays so.
    const owner = front();
    await owner?.notebook.sessionContext.ready; // on a new page, the kernel's panels are unknown until then
    await owner?.refresh();
    if (owner === front() && !owner?.panels?.length) sidebar.watch();
  });
  app.commands.addCommand(OPEN, {
    label: "Open the GPU Panel",
    caption: "Watch this notebook's GPUs",
    describedBy: { args: { type: "object", properties: {} } },
    execute: () => {
      reveal();
      // The palette gives the focus back as it closes, and Notebook shows its sidebar a moment later.
      setTimeout(() => sidebar.node.focus(), FOCUS_MS);
      return sidebar.watch();
    },
  });
  palette?.addItem({ command: OPEN, category: "GPU" });
  app.restored.then(() => {
    restored = true;
    revealStandingPanel();
  });
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "gpuwidget:sidebar",
  description: "A live panel of GPUs and MIG slices in the right sidebar.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette],
  activate,
};

const viewer: JupyterFrontEndPlugin<void> = {
  id: "gpuwidget:viewer",
  description: "Opens recordings from the file browser.",
  autoStart: true,
  activate(app) {
    const add = () => openRecordings(app.docRegistry, new Server(app.serviceManager.serverSettings), icon);
    const notebookPage = PageConfig.getOption("notebookPage");
    // In JupyterLab this comes after other extensions' viewers.
    if (!notebookPage) app.started.then(add);
    // A new file type makes Jupyter reload its settings. If Notebook is reading them just then, it opens nothing.
    else if (notebookPage === "notebooks") app.restored.then(add);
    else add(); // the page that shows a file needs the viewer from its start
  },
};

export default [plugin, viewer];

// Keeps the pictures in a notebook's outputs true, so that the saved notebook shows what the screen showed.

import type { ICodeCellModel } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";
import type { IOutputModel } from "@jupyterlab/rendermime";
import type { NotebookPanels } from "./notebook_panels";
import type { Picture, Server } from "./server";

/** A day's run takes a few seconds to draw. Closing a notebook does not wait longer than this for it. */
const PATIENCE_MS = 20_000;

/** The id of the panel whose picture an output is. gpuwidget/jupyter/picture.py writes it. */
function panelOf(data: Record<string, unknown>): string | undefined {
  const page = [data["text/html"]].flat()[0];
  return typeof page === "string" ? /^<div class="gw-picture gw-picture-(\w+)"/.exec(page)?.[1] : undefined;
}

function* picturesIn(notebook: NotebookPanel): Generator<[string, IOutputModel]> {
  for (const cell of notebook.model?.cells ?? []) {
    const outputs = cell.type === "code" ? (cell as ICodeCellModel).outputs : undefined;
    for (let place = 0; outputs && place < outputs.length; place++) {
      const panel = panelOf(outputs.get(place).data);
      if (panel) yield [panel, outputs.get(place)];
    }
  }
}

function replace(notebook: NotebookPanel, picture: Picture): boolean {
  const outputs = [...picturesIn(notebook)].filter(([panel]) => panel === panelOf(picture));
  for (const [, output] of outputs) output.setData({ data: picture });
  return outputs.length > 0;
}

export function keepPictures(owner: NotebookPanels, server: Server): void {
  const { notebook } = owner;
  const { context, sessionContext } = notebook;

  /** Resolves with whether any picture was replaced. A panel that cannot be drawn keeps its older picture. */
  async function renew(): Promise<boolean> {
    const shown = new Set([...picturesIn(notebook)].map(([panel]) => panel));
    const growing = owner.panels?.filter(({ id, mode }) => shown.has(id) && mode !== "saved") ?? [];
    const taken = await Promise.allSettled(growing.map(({ id }) => server.picture(owner.kernelOf(id), id)));
    return taken.map((one) => one.status === "fulfilled" && replace(notebook, one.value)).includes(true);
  }

  // Jupyter has no hook that a save waits for. The user's work is saved first, so that it never waits for a picture.
  const save = context.save.bind(context);
  context.save = async () => {
    await save();
    const patience = new Promise<false>((resolve) => setTimeout(resolve, PATIENCE_MS, false));
    if ((await Promise.race([renew(), patience])) && !context.isDisposed) await save();
  };

  // After a reload, Jupyter no longer knows which outputs the kernel's own new pictures belong in.
  sessionContext.iopubMessage.connect((_, { header, content }) => {
    if (header.msg_type !== "update_display_data") return;
    const { data } = content as unknown as { data: Picture };
    if (panelOf(data)) replace(notebook, data);
  }, notebook);
}

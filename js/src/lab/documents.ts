// Opens a recording in a tab of its own when it is double-clicked in the file browser.

import {
  ABCWidgetFactory,
  type DocumentRegistry,
  DocumentWidget,
  TextModelFactory,
} from "@jupyterlab/docregistry";
import type { LabIcon } from "@jupyterlab/ui-components";
import { Widget } from "@lumino/widgets";
import { mount } from "../panel";
import { manager } from "./figures";
import type { Server } from "./server";
import { fileTransport } from "./socket";

const FILE_TYPE = "gpuwidget-recording";

/** With no format, Jupyter does not download the file. The panel streams what it needs of it. */
class UnreadModelFactory extends TextModelFactory {
  get name(): string {
    return FILE_TYPE;
  }

  get fileFormat(): null {
    return null;
  }
}

class RecordingFactory extends ABCWidgetFactory<DocumentWidget> {
  constructor(
    private server: Server,
    options: DocumentRegistry.IWidgetFactoryOptions<DocumentWidget>,
  ) {
    super(options);
  }

  protected createNewWidget(context: DocumentRegistry.Context): DocumentWidget {
    // The model is empty, so it must never be written. A checkpoint would only copy the whole recording.
    const nothing = async () => {};
    Object.assign(context, {
      save: nothing,
      saveAs: nothing,
      createCheckpoint: nothing,
      listCheckpoints: async () => [],
    });
    const content = new Widget();
    content.addClass("gw-document");
    content.disposed.connect(mount(content.node, fileTransport(this.server, context.localPath), { manager }));
    return new DocumentWidget({ content, context });
  }
}

/** Another extension's viewer of Parquet files stays the default, and ours is then under "Open With". */
export function openRecordings(registry: DocumentRegistry, server: Server, icon: LabIcon): void {
  const known = [...registry.fileTypes()].filter(({ extensions }) => extensions.includes(".parquet"));
  const extensions = [".parquet.journal", ...(known.length ? [] : [".parquet"])];
  registry.addFileType({ name: FILE_TYPE, displayName: "GPU recording", extensions, fileFormat: "base64" });
  registry.addModelFactory(new UnreadModelFactory());
  const factory = new RecordingFactory(server, {
    name: "GPU panel",
    modelName: FILE_TYPE,
    fileTypes: [FILE_TYPE, "csv", "text", "json", ...known.map(({ name }) => name)],
    defaultFor: [FILE_TYPE],
    readOnly: true,
  });
  factory.widgetCreated.connect((_, widget) => {
    widget.title.icon = icon;
  });
  registry.addWidgetFactory(factory);
}

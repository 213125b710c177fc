// The routes of gpuwidget/jupyter/server/handlers.py.

import { URLExt } from "@jupyterlab/coreutils";
import { Drive, ServerConnection } from "@jupyterlab/services";
import type { Status } from "../panel/protocol";

export interface PanelFacts {
  id: string;
  mode: Status["mode"];
  /** Null for the kernel's own GPUs. */
  title: string | null;
  dock: boolean;
  sampling: boolean;
  /** The server started it, and no `watch()` has taken it over. */
  byServer: boolean;
  /** The server started it, and no cell has run since. */
  unused: boolean;
  /** When its kernel ended or its sampling was stopped, in seconds since the epoch. */
  ended: number | null;
  died: boolean;
}

export interface ListedRecording {
  name: string;
  label: string | null;
  hardware: string | null;
  duration: number | null;
  state: string;
  reason: string | null;
}

/** A file or a folder, as Jupyter's own route lists it. */
export interface FolderEntry {
  name: string;
  type: string;
}

/** A cell of a run, or all its spans of one name. */
export interface RunPart {
  name: string;
  title: string;
  /** What it has in common with the same part of another run. */
  identity: string;
}

/** A null leaves the run its own label, or leaves it whole. */
export interface ComparedRun {
  path: string;
  label: string | null;
  span: string | null;
}

/** An output's data, by media type. */
export type Picture = Record<string, string>;

const NO_EXTENSION =
  "This Jupyter server has not loaded gpuwidget. Restart it, or run gw.watch() in a cell to see the panel there.";

export class Server {
  constructor(private settings: ServerConnection.ISettings) {}

  panels(kernel: string): Promise<PanelFacts[]> {
    return this.call("GET", `kernels/${kernel}/panels`);
  }

  start(kernel: string): Promise<PanelFacts> {
    return this.call("POST", `kernels/${kernel}/panels`);
  }

  stop(kernel: string, panel: string): Promise<PanelFacts> {
    return this.call("PATCH", `kernels/${kernel}/panels/${panel}`, { sampling: false });
  }

  remove(kernel: string, panel: string): Promise<null> {
    return this.call("DELETE", `kernels/${kernel}/panels/${panel}`);
  }

  recordings(folder: string): Promise<ListedRecording[]> {
    return this.call("GET", `recordings?folder=${encodeURIComponent(folder)}`);
  }

  async folder(path: string): Promise<FolderEntry[]> {
    const { content } = await new Drive({ serverSettings: this.settings }).get(path);
    const entries = content as FolderEntry[];
    return entries.toSorted((a, b) => a.name.localeCompare(b.name, undefined, { numeric: true }));
  }

  parts(path: string): Promise<RunPart[]> {
    return this.call("GET", `recordings/parts?path=${encodeURIComponent(path)}`);
  }

  /** The report, as a page of HTML. */
  compare(runs: ComparedRun[]): Promise<string> {
    return this.call("POST", "comparison", { runs });
  }

  picture(kernel: string, panel: string): Promise<Picture> {
    return this.call("GET", `kernels/${kernel}/panels/${panel}/picture`);
  }

  /** Whether the server says that there is no such stream. A WebSocket that is refused cannot tell why. */
  async lacks(stream: string): Promise<boolean> {
    const url = this.settings.baseUrl + stream.slice(this.settings.wsUrl.length);
    return (await ServerConnection.makeRequest(url, {}, this.settings).catch(() => null))?.status === 404;
  }

  panelStream(kernel: string, panel: string): string {
    return this.socketAddress(`kernels/${kernel}/panels/${panel}/stream`, {});
  }

  fileStream(path: string): string {
    return this.socketAddress("recordings/stream", { path });
  }

  private socketAddress(route: string, query: Record<string, string>): string {
    const { wsUrl, appendToken, token } = this.settings;
    const parameters = new URLSearchParams(appendToken && token ? { ...query, token } : query);
    return `${URLExt.join(wsUrl, "gpuwidget")}/${route}?${parameters}`;
  }

  /** Rejects with a sentence for the user. */
  private async call<Result>(method: string, route: string, body?: object): Promise<Result> {
    const url = `${URLExt.join(this.settings.baseUrl, "gpuwidget")}/${route}`;
    const request = { method, body: body && JSON.stringify(body) };
    const response = await ServerConnection.makeRequest(url, request, this.settings).catch(() => {
      throw new Error("The Jupyter server cannot be reached.");
    });
    const answer = await response.json().catch(() => ({}));
    if (response.ok && "result" in answer) return answer.result;
    const unexplained = response.status === 404 ? NO_EXTENSION : `The server answered ${response.status}.`;
    throw new Error(answer.error || answer.message || unexplained);
  }
}

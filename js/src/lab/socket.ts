// The stream through the Jupyter server's WebSocket, which works whatever the kernel is doing.

import { PathExt } from "@jupyterlab/coreutils";
import { unpack } from "../panel/frames";
import type { Listener, Request, Status, Transport } from "../panel/protocol";
import type { Server } from "./server";

/** A stream that is not at rest speaks every 4 s. A network that drops packets closes no socket. */
const SILENCE_MS = 10_000;
const CONNECTING_MS = 4000;
const TALKING: Status["state"][] = ["starting", "waiting", "live"];

/** It serves one listener at a time. */
export class SocketTransport implements Transport {
  readonly waitsForCell = false;
  private listener: Listener | undefined;
  private socket: WebSocket | undefined;
  private timer: ReturnType<typeof setTimeout> | undefined;
  private state: Status["state"] | undefined;
  private failures = 0;

  constructor(
    private address: string,
    /** Where a saved file's name starts from. */
    private folder: () => string,
    /** Called when the run's state changes, or the connection is lost. */
    private onChange: () => void,
    /** Gives a sentence for the user if the stream no longer exists, so that trying again is of no use. */
    private whyGone: () => Promise<string | false>,
  ) {}

  subscribe(listener: Listener): () => void {
    this.listener = listener;
    this.connect(listener);
    return () => {
      this.listener = undefined;
      this.disconnect();
    };
  }

  send(request: Request): void {
    if (this.socket?.readyState !== WebSocket.OPEN) return; // it is asked again after the next snapshot
    this.socket.send(
      JSON.stringify(request.type === "save" ? { ...request, folder: this.folder() } : request),
    );
  }

  private connect(listener: Listener): void {
    let opened = false;
    const lose = async () => {
      this.disconnect();
      this.schedule(() => this.connect(listener), this.failures++ < 120 ? 1000 : 10_000);
      listener.connection("lost");
      this.onChange();
      const reason = !opened && (await this.whyGone());
      if (!reason || this.listener !== listener) return;
      this.disconnect();
      listener.connection("gone", reason);
    };
    this.schedule(lose, CONNECTING_MS);
    this.socket = Object.assign(new WebSocket(this.address), {
      binaryType: "arraybuffer",
      onclose: lose,
      onopen: () => {
        opened = true;
        clearTimeout(this.timer); // a long recording takes its time to open
        listener.connection("open");
      },
      onmessage: ({ data }: MessageEvent<ArrayBuffer>) => {
        const [message, buffers] = unpack(data);
        const before = this.state;
        this.failures = 0;
        this.state = (message.type === "update" && message.status?.state) || before;
        if (this.state && TALKING.includes(this.state)) this.schedule(lose, SILENCE_MS);
        else clearTimeout(this.timer);
        listener.message(message, buffers);
        if (before && before !== this.state) this.onChange();
      },
    });
  }

  private schedule(action: () => void, delay: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(action, delay);
  }

  private disconnect(): void {
    clearTimeout(this.timer);
    if (this.socket) Object.assign(this.socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.socket = undefined;
  }
}

/** The stream of a recording or a log. */
export function fileTransport(server: Server, path: string): SocketTransport {
  const address = server.fileStream(path);
  const gone = `${PathExt.basename(path)} no longer exists. It was deleted, moved or renamed.`;
  return new SocketTransport(
    address,
    () => PathExt.dirname(path),
    () => {},
    async () => (await server.lacks(address)) && gone,
  );
}

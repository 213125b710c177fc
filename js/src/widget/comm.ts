// The stream through the widget's comm, for front ends that have no server with our extension.

import { unpack } from "../panel/frames";
import {
  isOver,
  type Listener,
  type Message,
  type Request,
  type Status,
  type Transport,
  type Update,
} from "../panel/protocol";

export interface Model {
  get(name: "compact"): boolean;
  get(name: "picture"): string;
  on(event: string, callback: (...parts: never[]) => void): void;
  send(content: object): void;
  /** VS Code's, Colab's and marimo's have no kernel. */
  widget_manager: { kernel?: { id: string; status: string } | null };
}

type Outgoing = Request | { type: "hello" };

const STOPPED = "The kernel has stopped.";
const STILL_KEPT = "gw.last() returns this panel's recording, and says how it ended.";

export class CommTransport implements Transport {
  readonly waitsForCell = true;
  private listeners = new Set<Listener>();
  /** All since the last snapshot, for a view that comes later: a busy kernel cannot be asked for another. */
  private updates: { update: Update; buffers: DataView[]; at: number }[] = [];
  private status: Status | undefined;
  private sequence = 0;
  private held: Outgoing[] = [];
  private timer: ReturnType<typeof setInterval> | undefined;
  private kernelId: string | undefined;
  private gone = false;

  constructor(private model: Model) {
    this.kernelId = model.widget_manager.kernel?.id;
    model.on("msg:custom", ({ sequence }: { sequence: number }, frames: ArrayBufferView[]) => {
      const messages = frames.map(unpack);
      const missedSome = sequence !== this.sequence + 1;
      this.sequence = sequence;
      // What was missed may have said that the cell is over, and a status is sent only when it changes.
      if (missedSome && this.status) this.status = { ...this.status, cellRunning: false };
      for (const [message, buffers] of messages) this.receive(message, buffers);
      const startedOver = messages.some(([message]) => message.type === "update" && message.snapshot);
      if (missedSome && this.listeners.size && !startedOver) this.greet();
      this.flush();
    });
    // anywidget's abort signal misses a kernel's restart.
    for (const event of ["comm_live_update", "comm:close"]) model.on(event, () => this.end());
  }

  subscribe(listener: Listener): () => void {
    this.listeners.add(listener);
    for (const { update, buffers, at } of this.updates) {
      const age = update.age === null ? null : update.age + (performance.now() - at) / 1000;
      listener.message({ ...update, age }, buffers);
    }
    this.timer ??= setInterval(() => this.flush(), 1000);
    this.greet();
    return () => {
      this.listeners.delete(listener);
      if (this.listeners.size) return;
      clearInterval(this.timer);
      this.timer = undefined;
    };
  }

  send(request: Outgoing): void {
    if ("id" in request || !this.held.some(({ type }) => type === request.type)) this.held.push(request);
    this.flush();
  }

  private greet(): void {
    this.send({ type: "hello" });
  }

  private receive(message: Message, buffers: DataView[]): void {
    if (message.type === "update") {
      if (message.snapshot) this.updates = [];
      else if (!this.updates.length) return;
      this.updates.push({ update: message, buffers, at: performance.now() });
      this.status = message.status ?? this.status;
    }
    for (const listener of this.listeners) listener.message(message, buffers);
  }

  /** Requests wait for the running cell: one that got through would make Jupyter show the kernel as idle. */
  private flush(): void {
    const { kernel } = this.model.widget_manager;
    const ended = ["dead", "restarting", "autorestarting"].includes(kernel?.status ?? "");
    if (this.kernelId !== undefined && (kernel?.id !== this.kernelId || ended)) this.end();
    if (!this.gone && (this.status?.cellRunning || kernel?.status === "busy")) return;
    for (const request of this.held.splice(0)) {
      if (!this.gone) this.model.send(request);
      else if ("id" in request)
        this.receive({ type: "reply", id: request.id, error: `${STOPPED} ${STILL_KEPT}` }, []);
    }
  }

  /** A dead kernel cannot say so itself. */
  private end(): void {
    if (this.gone) return;
    this.gone = true;
    const last = this.updates.at(-1)?.update;
    if (!last || !this.status) return;
    const { state, mode, ending } = this.status;
    const over = isOver(this.status);
    const own = mode === "local" || mode === "remote";
    if (over && !(own && ending)) return;
    const status: Status = {
      ...this.status,
      state: over ? state : "interrupted",
      cellRunning: false,
      // One that is shut down may have had time to say so.
      ending: [...(ending ?? [STOPPED]), ...(own ? [STILL_KEPT] : [])],
    };
    this.receive({ ...last, snapshot: false, devices: [], entries: [], dropped: [], blocks: [], status }, []);
  }
}

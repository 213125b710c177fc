// The page's end of the stream: it keeps the store up to date, and pairs questions with their replies.

import type { Message, Questions, Request, Transport } from "./protocol";
import { Store } from "./store";

export interface Answer<Type extends keyof Questions> {
  result?: Questions[Type][1];
  buffers?: DataView[];
  error?: string;
}

const NO_REPLY = "The connection was lost before the answer came.";

// Panels may share a transport, so no two of their requests share an id.
let lastId = 0;

export class Connection {
  store: Store | null = null;
  lost = false;
  /** Why the lost connection is not tried again. */
  gone: string | undefined;
  /** How often the stream has begun. Questions that went unanswered are asked again when it grows. */
  epoch = 0;
  private begun = false;
  private unsubscribe: (() => void) | null = null;
  private waiting = new Map<number, { type: string; resolve(answer: Answer<keyof Questions>): void }>();
  private touchedAt = performance.now();

  constructor(
    readonly transport: Transport,
    /** What is not `urgent` only moves a cell's time or the speed on, and can wait for the next sample. */
    private onChange: (urgent: boolean) => void,
  ) {}

  open(): void {
    this.unsubscribe ??= this.transport.subscribe({
      message: (message, buffers) => this.receive(message, buffers),
      connection: (state, reason) => {
        if (state === "open") return; // what is shown stays stale until the snapshot comes
        this.lost = true;
        this.gone = reason;
        this.abandon();
        this.onChange(true);
      },
    });
  }

  close(): void {
    this.unsubscribe?.();
    this.unsubscribe = null;
    this.abandon();
  }

  /** Closing now would lose the answer to a Save. */
  get saving(): boolean {
    return [...this.waiting.values()].some(({ type }) => type === "save");
  }

  get waitingForCell(): boolean {
    return this.transport.waitsForCell && this.store?.status.cellRunning === true;
  }

  ask<Type extends keyof Questions>(type: Type, question: Questions[Type][0]): Promise<Answer<Type>> {
    if (this.lost || !this.unsubscribe) return Promise.resolve({ error: "There is no connection." });
    return new Promise((resolve) => {
      const id = ++lastId;
      this.waiting.set(id, { type, resolve: resolve as (answer: Answer<keyof Questions>) => void });
      this.transport.send({ type, id, ...question } as Request);
    });
  }

  /** Say, now and then, that somebody is looking. */
  touch(): void {
    if (!this.store || this.lost) return;
    const { state, idleTimeout } = this.store.status;
    const pause = state === "resting" ? 500 : 1000 * Math.min(30, idleTimeout / 4);
    if (performance.now() - this.touchedAt < pause) return;
    this.touchedAt = performance.now();
    this.transport.send({ type: "touch" });
  }

  private receive(message: Message, buffers: DataView[]): void {
    if (message.type === "reply") {
      this.waiting.get(message.id)?.resolve({ result: message.result, error: message.error, buffers });
      this.waiting.delete(message.id);
      return;
    }
    if (message.snapshot && message.setup && message.status) {
      this.store = new Store(message.setup, message.status);
      if (!this.begun) this.epoch++;
      this.begun = true;
      this.lost = false;
    }
    const { snapshot, status, devices, entries, blocks } = message;
    const turned = entries.some(({ key, end }) => this.store?.entries.get(key)?.end !== end);
    this.store?.take(message, buffers);
    this.onChange(snapshot || turned || status !== undefined || devices.length > 0 || blocks.includes("raw"));
  }

  private abandon(): void {
    this.begun = false;
    for (const { resolve } of this.waiting.values()) resolve({ error: NO_REPLY });
    this.waiting.clear();
  }
}

// Messages as gpuwidget/live sends them, and a transport that a test speaks through.

import type {
  Device,
  Entry,
  Figures,
  Listener,
  Metric,
  Reply,
  Request,
  Setup,
  Status,
  Transport,
  Update,
} from "../protocol";
import { Store } from "../store";
import shared from "./formats.json";

export const GIB = 2 ** 30;

const metric = (name: string, label: string, unit: string, top: Metric["top"], board = false): Metric => ({
  name,
  label,
  unit,
  top,
  meaning: `What ${name} means.`,
  scope: board ? "board" : "device",
});

export const SETUP: Setup = {
  metrics: [
    metric("gpu_util", "Busy", "%", 100),
    metric("sm_active", "SM active", "%", 100),
    metric("mem_used", "Memory", "B", "mem_total"),
    metric("power", "Power", "W", "power_limit", true),
    metric("temperature", "Temperature", "°C", 100, true),
    metric("energy", "Energy", "J", null, true),
    metric("throttle", "Throttle", "bits", null, true),
    ...[1, 2, 3, 4, 5, 6].map((number) => metric(`link${number}`, `Link ${number}`, "B/s", null)),
  ],
  activity: ["sm_active", "gpu_util"],
  busy: ["gpu_util"],
  throttleReasons: [[32, "thermal"]],
  formats: shared.formats,
};

export function status(changes: Partial<Status> = {}): Status {
  return {
    mode: "local",
    state: "live",
    label: null,
    job: null,
    interval: 1,
    staleAfter: 4,
    idleTimeout: 600,
    cellRunning: false,
    simulated: false,
    notices: [],
    ending: null,
    diagnosis: null,
    speedUnit: null,
    speedLasts: 5,
    lastAlive: null,
    ...changes,
  };
}

export function gpu(number: number, changes: Partial<Device> = {}): Device {
  return {
    number,
    id: `device-${number}`,
    kind: "gpu",
    model: "H100 80GB",
    node: "n1",
    index: String(number),
    parent: null,
    profile: null,
    gpu_share: 1,
    sm_count: 132,
    mem_total: 80 * GIB,
    power_limit: 700,
    mine: true,
    simulated: false,
    chosen: true,
    working: true,
    gone: false,
    trouble: null,
    problem: null,
    noActivity: null,
    reasons: {},
    ownProcesses: [],
    processes: [],
    ...changes,
  };
}

export const gpus = (count: number) => Array.from({ length: count }, (_, number) => gpu(number));
export const NEIGHBOUR = { mine: false, chosen: false, working: false };

/** A slice of GPU 0. */
export function slice(number: number, changes: Partial<Device> = {}): Device {
  const facts = { parent: "device-0", index: `0:${number - 1}`, profile: "1g.10gb", gpu_share: 1 / 7 };
  return gpu(number, { kind: "slice", mem_total: 10 * GIB, power_limit: null, ...facts, ...changes });
}

export function cell(count: number, start: number, end: number | null, changes: Partial<Entry> = {}): Entry {
  return {
    key: `cell ${count}`,
    kind: "cell",
    name: `[${count}]`,
    count,
    text: "train()",
    error: null,
    cutOff: false,
    devices: [0],
    breakdown: null,
    start,
    end,
    seconds: (end ?? start + 1) - start,
    bands: [[start, end]],
    figures: { sm_active: 42, busy: 80, peak_memory: 6 * GIB, energy: null },
    speed: null,
    ...changes,
  };
}

export function figures(devices: Figures["devices"], changes: Partial<Figures> = {}): Figures {
  const overall = { sm_active: null, busy: null, peak_memory: null, energy: null };
  return { seconds: 1, partial: false, overall, speed: null, devices, ...changes };
}

type Values = Record<string, number>;

/** A raw row, or with lows and highs a merged one. */
export function row(device: number, time: number, dt: number, ...values: Values[]): number[] {
  const columns = values.flatMap((given) => SETUP.metrics.map(({ name }) => given[name] ?? Number.NaN));
  return [device, Math.floor(time), time % 1, dt, ...columns];
}

/** A sample of each device for every second up to `until`. */
export function steady(devices: Device[], until: number, values: Values, from = 1): number[][] {
  const times = Array.from({ length: until - from + 1 }, (_, place) => from + place);
  return times.flatMap((time) => devices.map(({ number }) => row(number, time, 1, values)));
}

/** Not aligned for floats, as a part of a WebSocket frame need not be. */
export function buffer(rows: number[][]): DataView {
  const bytes = new Uint8Array(Float32Array.from(rows.flat()).buffer);
  return new DataView(Uint8Array.from([0, ...bytes]).buffer, 1);
}

export type News = Partial<Omit<Update, "blocks">> & {
  rows?: Partial<Record<Update["blocks"][number], number[][]>>;
};

export function update({ rows = {}, ...changes }: News): [Update, DataView[]] {
  const blocks = Object.keys(rows) as Update["blocks"];
  const plain = { snapshot: false, now: 0, age: 0, mergedUntil: 0, devices: [], entries: [], dropped: [] };
  const first = changes.snapshot ? { setup: SETUP, status: status() } : {};
  return [{ type: "update", ...plain, ...first, ...changes, blocks }, Object.values(rows).map(buffer)];
}

export function storeOf(news: News): Store {
  const store = new Store(SETUP, status());
  store.take(...update(news));
  return store;
}

export class FakeTransport implements Transport {
  listener: Listener | null = null;
  readonly requests: Request[] = [];

  constructor(readonly waitsForCell = false) {}

  subscribe(listener: Listener): () => void {
    this.listener = listener;
    return () => {
      this.listener = null;
    };
  }

  send(request: Request): void {
    this.requests.push(request);
  }

  tell(news: News): void {
    this.listener?.message(...update(news));
  }

  /** Answers the oldest open question of a type, and returns that question. */
  reply(type: Request["type"], reply: Pick<Reply, "result" | "error">, rows?: number[][]): Request {
    const place = this.requests.findIndex((request) => request.type === type);
    const [request] = place < 0 ? [] : this.requests.splice(place, 1);
    if (!request || !("id" in request)) throw new Error(`No ${type} question is open.`);
    this.listener?.message({ type: "reply", id: request.id, ...reply }, rows ? [buffer(rows)] : []);
    return request;
  }
}

// The stream's messages. gpuwidget/live/ sends them, and docs/architecture.md says how they travel.

export interface Metric {
  name: string;
  label: string;
  unit: string;
  meaning: string;
  top: number | "mem_total" | "power_limit" | null;
  scope: "device" | "board";
}

/** The vocabulary, which comes with every snapshot. */
export interface Setup {
  metrics: Metric[];
  activity: string[];
  busy: string[];
  throttleReasons: [number, string][];
  /** `FORMATS` of gpuwidget/units.py. */
  formats: unknown;
}

export interface Range {
  start: number;
  end: number;
}

export interface Process {
  pid: number;
  name: string | null;
  memory: number | null;
  mine: boolean | null;
}

export type Trouble = "lost" | "hung" | "crashing" | "failing" | "asleep" | "gone" | "no_sampler";

export interface Device {
  /** Its number in rows and requests. */
  number: number;
  id: string;
  kind: "gpu" | "slice";
  /** Such as "H100 80GB". */
  model: string;
  node: string | null;
  index: string | null;
  parent: string | null;
  profile: string | null;
  gpu_share: number | null;
  sm_count: number | null;
  mem_total: number | null;
  power_limit: number | null;
  mine: boolean;
  simulated: boolean;
  chosen: boolean;
  /** The figures of cells and spans are of the working devices. */
  working: boolean;
  gone: boolean;
  trouble: Trouble | null;
  problem: string | null;
  /** Why it reports no activity, if it does not. */
  noActivity: string | null;
  reasons: Record<string, string>;
  ownProcesses: string[];
  processes: Process[] | null;
}

/** The figures of the working devices together. Null is unknown. */
export interface Overall {
  sm_active: number | null;
  busy: number | null;
  peak_memory: number | null;
  energy: number | null;
}

/** A row of `Recording.breakdown`. */
export interface Part {
  part: string;
  seconds: number;
  share: number;
  where: string | null;
}

/** A cell, or all the spans of one name. */
export interface Entry {
  key: string;
  kind: "cell" | "span";
  name: string;
  count: number | null;
  text: string | null;
  /** The type of the exception that ended it, or what became of its kernel. */
  error: string | null;
  /** It began before the sampling did, or outlasted it, so its figures are of a part. */
  cutOff: boolean;
  start: number;
  end: number | null;
  seconds: number;
  /** They replace the bands that start with or after the first of them. */
  bands: [number, number | null][];
  /** The numbers of the devices that its figures are of. */
  devices: number[];
  figures: Overall;
  breakdown: Part[] | null;
  speed: { rate: number; unit: string; joules: number | null } | null;
}

export interface Finding {
  headline: string;
  evidence: string;
  advice: string;
  /** The slow line, such as "[4]:6" or "train.py:21", and its masked text. */
  where: string | null;
  text: string | null;
  /** How many times as fast the run would go without it. */
  gain: number | null;
}

export interface Diagnosis {
  /** The time that it covers, such as "Cell [5], last 30 s". */
  subject: string;
  findings: Finding[];
  /** By device id. An "awaited" device has the rank that the others wait for. */
  flagged: Record<string, "straggler" | "awaited" | "idle" | "throttled">;
  /** Where the time goes. It may cover another time than the findings do. */
  time: { subject: string; parts: Part[] } | null;
  forecast: string | null;
}

/** How a run stands that gets no more samples. A "running" one is a copy of a run that went on afterwards. */
export const OUTCOMES = ["finished", "failed", "interrupted", "running"] as const;

export function isOver({ state }: Status): boolean {
  return (OUTCOMES as readonly string[]).includes(state);
}

export interface Status {
  mode: "local" | "remote" | "follow" | "saved";
  /** "waiting" has found no GPU, and "unreadable" no run. Outcomes are final, unless a followed job starts again. */
  state: "starting" | "waiting" | "live" | "resting" | "unreadable" | (typeof OUTCOMES)[number];
  label: string | null;
  job: string | null;
  interval: number;
  /** Seconds without a sample after which the figures are stale. */
  staleAfter: number;
  idleTimeout: number;
  cellRunning: boolean;
  simulated: boolean;
  /** Trouble on the chosen devices, and standing messages. Each cause is named once. */
  notices: string[];
  /** What is known of the last moments of a kernel or job that died. The first line is the headline. */
  ending: string[] | null;
  /** With an `ending`, the time of the last sample from before it. */
  lastAlive: number | null;
  diagnosis: Diagnosis | null;
  /** The unit of the speed rows, such as "samples". */
  speedUnit: string | null;
  /** Seconds for which the last speed row is the present speed. */
  speedLasts: number;
}

/**
 * What a buffer holds, as little-endian float32 rows in order of time for each device. A row begins with the
 * device's number, whole seconds, the rest of the second, and dt. In "raw" a value for each metric follows, and in
 * "merged" all means, all lows and all highs. The speed rows are alike, with one value and device 0.
 */
export type Block = "raw" | "merged" | "speed" | "mergedSpeed";

export interface Update {
  type: "update";
  /** A snapshot replaces all that the page holds. Other updates add to it. */
  snapshot: boolean;
  setup?: Setup;
  now: number;
  /** How many seconds ago the newest sample was written. Null before the first. */
  age: number | null;
  mergedUntil: number;
  devices: Device[];
  entries: Entry[];
  /** The keys of entries that have made room for newer ones. */
  dropped: string[];
  status?: Status;
  blocks: Block[];
}

/** Of a range or an entry, from the full samples. */
export interface Figures {
  seconds: number;
  /** No sample lies inside the range, so these are the figures of those that overlap it. */
  partial: boolean;
  overall: Overall;
  speed: Entry["speed"];
  /** By device number and metric: the mean and the peak. For energy, the total twice. */
  devices: Record<number, Record<string, [number | null, number | null]>>;
}

export interface Questions {
  figures: [({ range: Range } | { entry: string }) & { devices: number[]; metrics: string[] }, Figures];
  /** The reply's one buffer has "merged" rows that cover the range finely. They are for drawing it. */
  detail: [{ range: Range; devices: number[] }, Record<string, never>];
  save: [{ path: string }, { text: string }];
}

export type Request =
  | { type: "touch" }
  | { [Type in keyof Questions]: { type: Type; id: number } & Questions[Type][0] }[keyof Questions];

export interface Reply {
  type: "reply";
  id: number;
  /** A sentence for the user, in place of the result. */
  error?: string;
  result?: Questions[keyof Questions][1];
}

export type Message = Update | Reply;

export interface Listener {
  message(message: Message, buffers: DataView[]): void;
  /**
   * A lost connection is tried again, and then starts with a snapshot. Replies that were under way never come.
   * One that is gone is not tried again, and `reason` tells the user why.
   */
  connection(state: "open" | "lost" | "gone", reason?: string): void;
}

/** A line of a cell, as the kernel knew it. Both numbers start at 1. */
export interface CellLine {
  count: number;
  line: number;
  text: string;
}

export interface Transport {
  /** The first update is a snapshot. Returns the function that ends the subscription. */
  subscribe(listener: Listener): () => void;
  send(request: Request): void;
  /** Requests wait until the running cell ends, as they must where they go through the kernel. */
  readonly waitsForCell: boolean;
  /** Where the page has the stream's notebook: selects that line, and says whether it was found. */
  goToLine?(line: CellLine): boolean;
}

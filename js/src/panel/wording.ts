// What devices, metrics and entries are called, and how they explain themselves.

import type { Layout } from "./layout";
import type { Device, Entry, Trouble } from "./protocol";
import type { Store } from "./store";

export const TROUBLE_WORDS: Record<Trouble, string> = {
  lost: "lost",
  hung: "hung",
  crashing: "crashing",
  failing: "failing",
  asleep: "asleep",
  gone: "gone",
  no_sampler: "no sampler",
};
const FLAG_WORDS = { straggler: "lags", awaited: "others wait", idle: "idle", throttled: "throttled" };

/** The word for what is wrong with a device, if anything is. */
export function tag(store: Store, device: Device): string {
  const trouble = store.troubleOf(device);
  const flag = store.status.diagnosis?.flagged[device.id];
  return trouble ? TROUBLE_WORDS[trouble] : flag ? FLAG_WORDS[flag] : "";
}

export function deviceLabel(device: Device): string {
  return `${device.kind === "slice" ? "Slice" : "GPU"} ${device.index ?? device.number}`;
}

/** "3g" of "3g.40gb". */
export function shortProfile(device: Device): string {
  return device.profile?.split(".")[0] ?? "";
}

/** "GPU 0", "GPU 0 and GPU 2", or "8 GPUs". */
export function devicesLabel(devices: Device[], severalNodes: boolean): string {
  const name = (device: Device) => `${severalNodes ? `${device.node} ` : ""}${deviceLabel(device)}`;
  return devices.length <= 2 ? devices.map(name).join(" and ") : countOf(devices);
}

function countOf(devices: Device[]): string {
  const slices = devices.filter((device) => device.kind === "slice").length;
  return `${devices.length} ${slices === devices.length ? "slices" : slices ? "devices" : "GPUs"}`;
}

function detailHeading(store: Store, device: Device): string {
  if (device.kind === "gpu")
    return `${store.devices.length > 1 ? `${deviceLabel(device)} · ` : ""}${device.model}`;
  const several = store.units.some((other) => other.mine && other !== device);
  const whose = device.mine
    ? `My slice${several ? ` ${device.index ?? device.number}` : ""}`
    : deviceLabel(device);
  return `${whose}: ${device.profile ?? "MIG"} of ${store.boardOf(device).model}`;
}

function overviewHeading(store: Store, listed: Device[]): string {
  const [first] = listed;
  if (store.status.state === "unreadable") return "Nothing to show";
  if (!first) return store.status.state === "waiting" ? "No GPU" : "GPU";
  const { model } = store.boardOf(first);
  const alike = listed.every((unit) => unit.kind === first.kind && store.boardOf(unit).model === model);
  if (!alike) return countOf(listed);
  return `${listed.length} ${first.kind === "slice" ? "slices of" : "×"} ${model}`;
}

export function heading(store: Store, { device, listed, overview, severalNodes }: Layout): string {
  const { job, label, mode } = store.status;
  const nodes = overview === "nodes" && `${new Set(listed.map((unit) => unit.node)).size} nodes`;
  return [
    severalNodes && (nodes || (device ?? listed[0])?.node),
    device ? detailHeading(store, device) : overviewHeading(store, listed),
    (mode === "saved" || mode === "follow") && label,
    job && `job ${job}`,
  ]
    .filter(Boolean)
    .join(" · ");
}

export function entryName(entry: Entry): string {
  return entry.kind === "cell" ? `[${entry.count ?? " "}] ${entry.text ?? ""}`.trim() : entry.name;
}

export function entryLabel(entry: Entry): string {
  return `${entry.end === null ? "▶ " : entry.error ? "✕ " : ""}${entryName(entry)}`;
}

/** The devices that an entry's figures are of. */
export function devicesOf(store: Store, entry: Entry): Device[] {
  return store.devices.filter(({ number }) => entry.devices.includes(number));
}

export function entryLength(store: Store, entry: Entry): string {
  return `${entry.cutOff ? "≥ " : ""}${store.format(entry.seconds, "s")}`;
}

export const CUT_OFF_NOTE = "Only a part of this cell was sampled, and its figures are of that part.";

export function metricLabel(store: Store, device: Device, name: string): string {
  return store.metric(name === store.busy(device) ? "gpu_util" : name).label;
}

export function explain(store: Store, device: Device, name: string, value: number): string {
  const whose = device.ownProcesses.includes(name) ? " Counts your own processes only." : "";
  const why = device.problem ?? device.reasons[name] ?? "No sample covers this time.";
  return `${store.metric(name).meaning}${whose}${Number.isNaN(value) ? `\nUnknown: ${why}` : ""}`;
}

/** Metrics of one family share a colour. */
export function family(store: Store, name: string): string {
  const { unit, scope } = store.metric(name);
  return scope === "board" ? "board" : unit === "%" ? "activity" : unit === "B" ? "memory" : "link";
}

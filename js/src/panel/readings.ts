// The values that gauges, charts and rows show: the latest, those under the crosshair, or the figures of a range.

import type { Answer } from "./connection";
import { type Context, usePanel } from "./context";
import { DASH } from "./format";
import type { Device } from "./protocol";
import { type Subject, useFigures, useSeries } from "./questions";
import type { Series } from "./series";

const PENDING = "…";

export function waitingNote({ connection }: Context): string {
  return connection.waitingForCell ? "The figures will come when the cell ends." : "Computing the figures…";
}

export const PARTIAL_NOTE = "No whole sample lies inside, so these are the samples that overlap it.";

export class Readings {
  constructor(
    private panel: Context,
    /** The values stand for the whole range in view: its mean, or for memory its peak. */
    readonly ofRange: boolean,
    private answer: Answer<"figures"> | null,
    readonly seriesOf: (device: Device) => Series,
  ) {}

  /** The value to show without hovering. NaN is unknown. */
  current(device: Device, name: string): number {
    const { store, choices } = this.panel;
    if (this.ofRange) {
      return this.answer?.result?.devices[device.number]?.[name]?.[name === "mem_used" ? 1 : 0] ?? Number.NaN;
    }
    const time = Math.min(choices.pausedAt ?? store.status.lastAlive ?? store.newest, store.newest);
    return store.seriesOf(device).latest(store.column(name), time, store.status.staleAfter);
  }

  /** The value under the crosshair, else the current one. */
  pointed(device: Device, name: string): number {
    const { store, choices, timeline } = this.panel;
    if (choices.cursor === null) return this.current(device, name);
    return this.seriesOf(device).at(store.column(name), timeline.timeAt(choices.cursor));
  }

  /** The speed, as `pointed` would give it. */
  get speed(): number {
    const { store, choices, timeline } = this.panel;
    if (choices.cursor !== null) return store.speed.at(0, timeline.timeAt(choices.cursor));
    if (this.ofRange) return this.answer?.result?.speed?.rate ?? Number.NaN;
    return store.speed.latest(
      0,
      choices.pausedAt ?? store.status.lastAlive ?? store.now,
      Math.max(store.status.staleAfter, store.status.speedLasts),
    );
  }

  text(value: number, unit: string): string {
    const text = this.panel.store.format(value, unit);
    return text === DASH && this.ofRange && !this.answer ? PENDING : text;
  }

  /** The top of a metric's scale. Where the device has no limit, a round number above the peak in view. */
  top(device: Device, name: string): number {
    const { store, timeline } = this.panel;
    const { top, unit } = store.metric(name);
    const limit = typeof top === "string" ? device[top] : top;
    return limit || this.seriesOf(device).ceiling(store.column(name), timeline.range, unit === "B");
  }

  /** What the values are of, unless they are simply the latest. */
  get note(): string | null {
    const { store, choices } = this.panel;
    if (!this.ofRange) return store.frozen ? "The last values before the end." : null;
    if (!this.answer) return waitingNote(this.panel);
    if (this.answer.result?.partial) return PARTIAL_NOTE;
    const time =
      choices.zoom?.entry && store.entries.get(choices.zoom.entry)?.kind === "span" ? "spans" : "time";
    return this.answer.error ?? `Means of the ${time} shown, and peak memory.`;
  }
}

/** `drawn` are the devices that get a line, if not all do. */
export function useReadings(devices: Device[], metrics: string[], drawn = devices): Readings {
  const panel = usePanel();
  const { store, choices, timeline } = panel;
  const { start, end } = timeline.range;
  const ofRange = choices.zoom !== null || (store.finished && !store.frozen);
  const entry = choices.zoom?.entry;
  const subject: Subject =
    entry && store.entries.has(entry) ? { entry } : { range: { start: Math.max(0, start), end } };
  return new Readings(
    panel,
    ofRange,
    useFigures(ofRange ? subject : null, devices, metrics),
    useSeries(drawn),
  );
}

// All that the page knows: the stream's updates, folded together.

import { type Formats, quantity } from "./format";
import {
  type Block,
  type Device,
  type Entry,
  isOver,
  type Metric,
  type Setup,
  type Status,
  type Trouble,
  type Update,
} from "./protocol";
import { rowsOf, Series } from "./series";

const MOST_BANDS = 400;

export class Store {
  status: Status;
  now = 0;
  mergedUntil = 0;
  /** The time of the newest sample. */
  newest = 0;
  /** By number. */
  devices: Device[] = [];
  readonly entries = new Map<string, Entry>();
  readonly speed = new Series(1);
  /** The devices that programs run on: whole GPUs and slices, but no sliced board. */
  units: Device[] = [];
  private sampledAt: number | null = null;
  private byId = new Map<string, Device>();
  private series = new Map<number, Series>();
  private slices = new Map<string, Device[]>();
  private columns: Map<string, number>;

  /** Each snapshot starts a store of its own. */
  constructor(
    readonly setup: Setup,
    status: Status,
  ) {
    this.status = status;
    this.columns = new Map(setup.metrics.map((metric, column) => [metric.name, column]));
  }

  take(update: Update, buffers: DataView[]): void {
    this.status = update.status ?? this.status;
    this.now = update.now;
    this.mergedUntil = update.mergedUntil;
    this.sampledAt = update.age === null ? null : performance.now() - 1000 * update.age;
    if (update.devices.length) this.takeDevices(update.devices);
    for (const key of update.dropped) this.entries.delete(key);
    for (const entry of update.entries) this.takeEntry(entry);
    for (const [place, buffer] of buffers.entries()) this.takeRows(update.blocks[place], buffer);
  }

  private takeDevices(changed: Device[]): void {
    for (const device of changed) this.byId.set(device.id, device);
    this.devices = [...this.byId.values()].sort((a, b) => a.number - b.number);
    this.slices.clear();
    for (const device of this.devices) {
      if (device.parent) this.slices.set(device.parent, [...(this.slices.get(device.parent) ?? []), device]);
    }
    this.units = this.devices.filter(
      (device) => !this.slicesOf(device).some((slice) => !slice.gone || device.gone),
    );
  }

  private takeEntry(entry: Entry): void {
    const from = entry.bands[0]?.[0] ?? Number.POSITIVE_INFINITY;
    const earlier = this.entries.get(entry.key)?.bands.filter(([start]) => start < from) ?? [];
    this.entries.set(entry.key, { ...entry, bands: [...earlier, ...entry.bands].slice(-MOST_BANDS) });
  }

  private takeRows(block: Block | undefined, buffer: DataView): void {
    if (block === "speed" || block === "mergedSpeed") {
      for (const row of rowsOf(buffer, block === "speed" ? 1 : 3)) this.speed.push(row);
      return;
    }
    for (const row of rowsOf(buffer, this.columns.size * (block === "raw" ? 1 : 3))) {
      const [number = 0, seconds = 0, fraction = 0] = row;
      this.seriesOf({ number }).push(row);
      this.newest = Math.max(this.newest, seconds + fraction);
    }
  }

  seriesOf({ number }: { number: number }): Series {
    let series = this.series.get(number);
    if (!series) {
      series = new Series(this.columns.size);
      this.series.set(number, series);
    }
    return series;
  }

  column(name: string): number {
    return this.columns.get(name) ?? -1;
  }

  metric(name: string): Metric {
    return this.setup.metrics[this.column(name)] as Metric;
  }

  format(value: number | null | undefined, unit: string): string {
    return quantity(this.setup.formats as Formats, value, unit);
  }

  device(id: string | null): Device | undefined {
    return id === null ? undefined : this.byId.get(id);
  }

  slicesOf(board: Device): Device[] {
    return this.slices.get(board.id) ?? [];
  }

  /** A whole GPU is its own board. */
  boardOf(device: Device): Device {
    return this.device(device.parent) ?? device;
  }

  troubleOf(device: Device): Trouble | null {
    return device.trouble ?? this.boardOf(device).trouble;
  }

  has(device: Device, name: string): boolean {
    return this.seriesOf(device).seen[this.column(name)] ?? false;
  }

  /** The best measure of activity that the device gives. */
  headline(device: Device): string | undefined {
    return [...this.setup.activity, "awake"].find((name) => this.has(device, name));
  }

  busy(device: Device): string | undefined {
    return this.setup.busy.find((name) => this.has(device, name));
  }

  get finished(): boolean {
    return isOver(this.status);
  }

  /** What was being watched has died, and its last moments matter more than its means. */
  get frozen(): boolean {
    return this.status.ending !== null && this.status.mode !== "saved";
  }

  /** The age of the newest sample in whole seconds if it is too old, else 0. The page's own clock tells. */
  get staleSeconds(): number {
    if (this.status.state !== "live" || this.sampledAt === null) return 0;
    const age = (performance.now() - this.sampledAt) / 1000;
    return age > this.status.staleAfter ? Math.floor(age) : 0;
  }
}

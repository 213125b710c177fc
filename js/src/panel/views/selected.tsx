// The figures of the selected range, cell or span.

import { type Context, usePanel } from "../context";
import { charted, rowMetrics, type Source, sourceOf } from "../metrics";
import type { Figures } from "../protocol";
import { useFigures } from "../questions";
import { PARTIAL_NOTE, waitingNote } from "../readings";
import type { Store } from "../store";
import { CUT_OFF_NOTE, deviceLabel, devicesLabel, devicesOf, entryLabel, entryLength } from "../wording";
import { Breakdown } from "./breakdown";
import { type Row, Table } from "./table";

function sourcesInView(panel: Context): Source[] {
  const { store, layout } = panel;
  if (layout.device) {
    const energy = sourceOf(store, layout.device, store.metric("energy"));
    return [...charted(panel, layout.device), { ...energy, label: `${energy.label}, total` }];
  }
  const { metric } = rowMetrics(panel);
  const devices = layout.overview === "rows" ? layout.listed : [];
  return devices.map((device) => ({ label: deviceLabel(device), device, metric }));
}

function rowOf(store: Store, figures: Figures, { label, device, metric: { name, unit } }: Source): Row {
  const [mean, peak] = figures.devices[device.number]?.[name] ?? [];
  const cells = [label, store.format(mean, unit), name === "energy" ? "" : store.format(peak, unit)];
  return { key: `${device.id} ${name}`, cells };
}

function together(store: Store, { overall }: Figures): string {
  return [
    overall.sm_active === null
      ? `busy ${store.format(overall.busy, "%")}`
      : `SM ${store.format(overall.sm_active, "%")}`,
    `peak ${store.format(overall.peak_memory, "B")}`,
    ...(overall.energy === null ? [] : [store.format(overall.energy, "J")]),
  ].join(" · ");
}

export function Selected() {
  const panel = usePanel();
  const { store, choices, choose, timeline, layout } = panel;
  const { selection } = choices;
  const range = selection && timeline.rangeOf(selection);
  const entry = selection && "entry" in selection ? store.entries.get(selection.entry) : undefined;
  const sources = range ? sourcesInView(panel) : [];
  const answer = useFigures(
    entry ? { entry: entry.key } : range && { range },
    sources.map(({ device }) => device),
    [...new Set(sources.map(({ metric }) => metric.name))],
  );
  if (!range) return null;

  const figures = answer?.result;
  const label = "label" in selection ? selection.label : entry && entryLabel(entry);
  const working = entry ? devicesOf(store, entry) : store.units.filter((unit) => unit.working);
  const on =
    layout.device && store.units.length > 1 ? ` on ${devicesLabel(working, layout.severalNodes)}` : "";
  // An entry that still grows has no fixed figures, so its zoom is that of its range so far.
  const zoom = { range, entry: entry?.end === null ? undefined : entry?.key };
  return (
    <section class="gw-selected" aria-label="Selection">
      <div class="gw-bar">
        <b class="gw-heading">{label}</b>
        <span class="gw-length">
          {entry ? entryLength(store, entry) : store.format(range.end - range.start, "s")}
        </span>
        <button
          type="button"
          class="gw-button"
          onClick={() => choose({ zoom, selection: null, cursor: null })}
        >
          Zoom
        </button>
        <button type="button" class="gw-button" onClick={() => choose({ selection: null })}>
          Clear
        </button>
      </div>
      <div class="gw-selected-figures">
        {entry?.cutOff && <p class="gw-muted">{CUT_OFF_NOTE}</p>}
        {entry?.breakdown && <Breakdown store={store} parts={entry.breakdown} />}
        {!answer && <p class="gw-muted">{waitingNote(panel)}</p>}
        {answer?.error && <p class="gw-alarm">{answer.error}</p>}
        {figures?.partial && <p class="gw-muted">{PARTIAL_NOTE}</p>}
        {figures && !layout.device && working.length > 0 && (
          <p>
            {devicesLabel(working, layout.severalNodes)}: {together(store, figures)}
          </p>
        )}
        {figures?.speed && (
          <p>
            {store.format(figures.speed.rate, "count")} {figures.speed.unit}/s
            {figures.speed.joules !== null && ` · ${store.format(figures.speed.joules, "J/unit")} each${on}`}
          </p>
        )}
        {figures && sources.length > 0 && (
          <Table
            name="gw-statistics"
            headings={[
              layout.device ? deviceLabel(layout.device) : (sources[0]?.metric.label ?? ""),
              "Mean",
              "Peak",
            ]}
            rows={sources.map((source) => rowOf(store, figures, source))}
          />
        )}
      </div>
    </section>
  );
}

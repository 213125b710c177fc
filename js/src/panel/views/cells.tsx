// The table of cells and named spans.

import { useMemo, useRef } from "preact/hooks";
import { usePanel } from "../context";
import { DASH } from "../format";
import type { Entry } from "../protocol";
import type { Store } from "../store";
import { CUT_OFF_NOTE, devicesLabel, devicesOf, entryLabel, entryLength } from "../wording";
import { TimeBar } from "./breakdown";

interface Columns {
  activity: "sm_active" | "busy";
  energy: boolean;
  /** The units of work among the entries. */
  units: string[];
  /** The devices that the caption names. */
  working: number[];
  severalNodes: boolean;
}

function entryRows(store: Store, entry: Entry, columns: Columns, pick: () => void) {
  const { figures, speed } = entry;
  const blank = Object.values(figures).every((value) => value === null);
  const about = [entryLabel(entry), entry.cutOff && CUT_OFF_NOTE, blank && "No whole sample lies inside it."];
  const elsewhere = !blank && String(entry.devices) !== String(columns.working);
  return (
    <tbody key={entry.key}>
      <tr title={about.filter(Boolean).join("\n")} onClick={pick}>
        <th scope="row">
          <button type="button" class="gw-first" data-row={entry.key}>
            {entryLabel(entry)}
          </button>
          {elsewhere && <small>on {devicesLabel(devicesOf(store, entry), columns.severalNodes)}</small>}
          {entry.breakdown && <TimeBar store={store} parts={entry.breakdown} />}
        </th>
        <td>{entryLength(store, entry)}</td>
        <td>{store.format(figures[columns.activity], "%")}</td>
        <td>{store.format(figures.peak_memory, "B")}</td>
        {columns.energy && <td class="gw-energy">{store.format(figures.energy, "J")}</td>}
        {columns.units.length > 0 && (
          <td class="gw-speed">
            {speed ? `${store.format(speed.rate, "count")}/s` : DASH}
            {speed && columns.units.length > 1 && <small>{speed.unit}</small>}
            {typeof speed?.joules === "number" && <small>{store.format(speed.joules, "J/unit")} each</small>}
          </td>
        )}
      </tr>
      {entry.error && (
        <tr onClick={pick}>
          <td class="gw-error gw-alarm" colSpan={4}>
            {entry.error}
          </td>
        </tr>
      )}
    </tbody>
  );
}

export function Cells() {
  const panel = usePanel();
  const { store, layout } = panel;
  const latest = useRef(panel);
  latest.current = panel;
  // Cells that began before the first sample all start at 0.
  const entries = [...store.entries.values()].sort(
    (a, b) => b.start - a.start || (b.count ?? 0) - (a.count ?? 0),
  );
  const working = store.units.filter((unit) => unit.working);
  const columns: Columns = {
    activity: working.some((unit) => store.has(unit, "sm_active")) ? "sm_active" : "busy",
    // A slice has no energy of its own.
    energy: entries.some((entry) => entry.figures.energy !== null),
    units: [...new Set(entries.flatMap((entry) => entry.speed?.unit ?? []))],
    working: working.map(({ number }) => number),
    severalNodes: layout.severalNodes,
  };

  // Preact skips a node that it has seen, and a tick changes one or two of some hundred entries.
  const drawn = useMemo(() => new WeakMap<Entry, ReturnType<typeof entryRows>>(), [JSON.stringify(columns)]);
  const rowsOf = (entry: Entry) => {
    const pick = () => latest.current.choose(latest.current.timeline.select({ entry: entry.key }));
    if (!drawn.has(entry)) drawn.set(entry, entryRows(store, entry, columns, pick));
    return drawn.get(entry);
  };

  const whose = devicesLabel(working, layout.severalNodes);
  const foreign = layout.device && !layout.device.working ? ", not of the device above" : "";
  return (
    <div class="gw-scroll">
      <table class="gw-table gw-cells" data-rows data-speed={columns.units.length > 0}>
        {store.units.length > 1 && working.length > 0 && (
          <caption>
            {working.length > 1
              ? `Mean of ${whose}${foreign}; peak of the fullest`
              : `Figures of ${whose}${foreign}`}
          </caption>
        )}
        <thead>
          <tr>
            <th>{entries.some((entry) => entry.kind === "cell") ? "Cell" : "Span"}</th>
            <th>Time</th>
            <th>{columns.activity === "busy" ? "Busy" : "SM"}</th>
            <th>Peak</th>
            {columns.energy && <th class="gw-energy">Energy</th>}
            {columns.units.length > 0 && (
              <th class="gw-speed">Speed{columns.units.length === 1 && <small>{columns.units[0]}</small>}</th>
            )}
          </tr>
        </thead>
        {entries.map(rowsOf)}
      </table>
    </div>
  );
}

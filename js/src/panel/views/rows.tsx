// Many devices, one compact row each. Their lines are bare SVG, which costs a fraction of a figure.

import { useMemo } from "preact/hooks";
import { usePanel } from "../context";
import { gibibytes } from "../format";
import { rowMetrics } from "../metrics";
import type { Device, Metric } from "../protocol";
import { type Readings, useReadings } from "../readings";
import { type Trace, trace } from "../trace";
import { deviceLabel, explain, family, shortProfile, tag } from "../wording";
import { NoActivity } from "./banners";
import { SpeedChart } from "./charts";
import { groupBy, MetricPicker, mean } from "./overview";
import { Plot } from "./plot";

const DENSE_FROM = 17;
const BUCKETS = 60;

/** The paths of a line and of the area under it, in a box of 1000 by 100. */
function outline({ x, y }: Trace): { line: string; area: string } {
  let [line, area] = ["", ""];
  const known = (place: number) => Number.isFinite(y[place]);
  x.forEach((share, place) => {
    if (!known(place)) return;
    const across = Math.round(1000 * share);
    const point = `${across} ${Math.round(100 - (y[place] ?? 0))}`;
    line += `${known(place - 1) ? "L" : "M"}${point}`;
    area += `${known(place - 1) ? "" : `M${across} 105`}L${point}${known(place + 1) ? "" : "V105"}`;
  });
  return { line, area };
}

interface RowProps {
  device: Device;
  metric: Metric;
  top: number;
  readings: Readings;
  /** The line is drawn anew when this changes. */
  revision: string;
}

function Row({ device, metric, top, readings, revision }: RowProps) {
  const { store, choices, choose, layout, timeline } = usePanel();
  const value = readings.pointed(device, metric.name);
  const trouble = tag(store, device);
  const word = trouble || (choices.all && device.mine ? "mine" : "");
  const about = `${deviceLabel(device)}: ${device.model} ${device.profile ?? ""}`;
  const series = readings.seriesOf(device);
  // Preact skips a node that it has seen.
  const sparkline = useMemo(() => {
    const { line, area } = outline(trace(series, store.column(metric.name), timeline.range, top, BUCKETS));
    return (
      <span class="gw-canvas">
        <svg viewBox="0 -5 1000 110" preserveAspectRatio="none" aria-hidden="true">
          <path class="gw-fill" d={area} />
          <path class="gw-stroke" d={line} />
        </svg>
        {word && <span class={trouble ? "gw-word gw-alarm" : "gw-word"}>{word}</span>}
      </span>
    );
  }, [series, metric, top, revision, word]);
  return (
    <button
      type="button"
      class="gw-row"
      data-row={device.id}
      aria-current={device === layout.device}
      title={`${about}\n${explain(store, device, metric.name, value)}`}
      onClick={() => choose({ device: device.id, cursor: null })}
    >
      <span class="gw-name">{`${device.index ?? device.number} ${shortProfile(device)}`.trim()}</span>
      {sparkline}
      <b>{readings.text(value, metric.unit)}</b>
      <span>{`${gibibytes(readings.pointed(device, "mem_used"))}/${gibibytes(device.mem_total)}`}</span>
      <span>{device.kind === "slice" ? "" : readings.text(readings.pointed(device, "power"), "")}</span>
    </button>
  );
}

export function Rows() {
  const panel = usePanel();
  const { store, layout, timeline } = panel;
  const devices = layout.listed;
  const { offered, metric } = rowMetrics(panel);
  const boards = groupBy(devices, (device) => store.boardOf(device));
  const readings = useReadings(
    [...devices, ...boards.keys()],
    [metric.name, "mem_used", "power", "temperature"],
    devices,
  );
  // An open-ended scale is shared, so that the rows can be compared.
  const shared =
    metric.top === null && Math.max(...devices.map((device) => readings.top(device, metric.name)));
  const reading = (device: Device, name: string) =>
    readings.text(readings.pointed(device, name), store.metric(name).unit);
  // Dozens of lines are redrawn less often than the values beside them.
  const revision = timeline.revision(devices.length >= DENSE_FROM ? BUCKETS / 6 : BUCKETS);

  const rows = [...boards].flatMap(([board, members]) => [
    members[0] !== board && (
      <div key={board.id} class="gw-board gw-muted">
        {`${deviceLabel(board)} · whole board: ${reading(board, "power")} · ${reading(board, "temperature")}`}
      </div>
    ),
    ...members.map((device) => (
      <Row
        key={device.id}
        {...{ device, metric, readings, revision }}
        top={shared || readings.top(device, metric.name)}
      />
    )),
  ]);
  const slices = devices.filter((device) => device.kind === "slice").length;
  const list = (
    <div data-rows>
      <div class="gw-row gw-columns gw-muted">
        <span class="gw-name">{slices === devices.length ? "Slice" : "GPU"}</span>
        <span class="gw-column-metric">{metric.label}</span>
        <span>GiB</span>
        <span>W</span>
      </div>
      {rows}
    </div>
  );
  const watts = [...boards.keys()]
    .map((board) => readings.pointed(board, "power"))
    .filter((one) => !Number.isNaN(one));
  const power = `${store.format(mean(watts) * watts.length, "W")}${watts.length > 1 ? ` on ${watts.length} boards` : ""}`;
  const average = readings.text(
    mean(devices.map((device) => readings.pointed(device, metric.name))),
    metric.unit,
  );
  return (
    <div
      class="gw-overview gw-rows"
      data-family={family(store, metric.name)}
      data-few={Boolean(layout.device)}
      data-dense={devices.length >= DENSE_FROM}
      data-wide-values={metric.unit !== "%"}
      data-slices={slices === devices.length ? "all" : slices ? "some" : "none"}
    >
      <NoActivity
        devices={devices.filter((device) => !layout.device || device.noActivity !== layout.device.noActivity)}
      />
      <MetricPicker offered={offered} metric={metric} />
      {layout.device ? (
        list
      ) : (
        <>
          <Plot>
            <SpeedChart readings={readings} />
            {list}
          </Plot>
          <p class="gw-muted">
            Mean {average}
            {watts.length > 0 && ` · ${power}`}
          </p>
          {readings.note && <p class="gw-muted gw-readings-note">{readings.note}</p>}
        </>
      )}
    </div>
  );
}

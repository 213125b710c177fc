// One chart per chosen metric, and the list to choose from.

import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { usePanel } from "../context";
import { chartable, charted, chartedNames, type Source, sourceOf } from "../metrics";
import type { Device } from "../protocol";
import type { Readings } from "../readings";
import type { Series } from "../series";
import { trace } from "../trace";
import { explain, family } from "../wording";
import { Plot } from "./plot";

const BUCKETS = 110;

interface Props {
  readings: Readings;
  device: Device;
}

interface ChartProps {
  name: string;
  family: string;
  label: string;
  value: string;
  scale: string;
  help: string;
  series: Series;
  column: number;
  top: number;
}

function Chart({ name, family, label, value, scale, help, series, column, top }: ChartProps) {
  const { figures, timeline } = usePanel();
  const host = useRef<HTMLDivElement>(null);
  const [figure] = useState(() => figures.take());
  const line = useMemo(
    () => trace(series, column, timeline.range, top, BUCKETS),
    [series, column, top, timeline.revision(BUCKETS)],
  );
  useLayoutEffect(() => {
    host.current?.append(figure.element);
    return () => figures.giveBack(figure);
  }, []);
  useLayoutEffect(() => figure.draw(line));
  return (
    <div class="gw-chart" title={help} data-metric={name} data-family={family}>
      {scale && <span class="gw-scale gw-muted">up to {scale}</span>}
      <div class="gw-side">
        <span class="gw-muted">{label}</span>
        <b class="gw-value">{value}</b>
      </div>
      <div ref={host} class="gw-canvas" />
    </div>
  );
}

export function SpeedChart({ readings }: { readings: Readings }) {
  const { store, timeline } = usePanel();
  const unit = store.status.speedUnit;
  if (unit === null || !store.speed.seen[0]) return null;
  const top = store.speed.ceiling(0, timeline.range);
  const rate = readings.speed;
  return (
    <Chart
      name="speed"
      family="work"
      label="Speed"
      value={`${readings.text(rate, "count")}${Number.isNaN(rate) ? "" : "/s"}`}
      scale={`${store.format(top, "count")} ${unit}/s`}
      help={`Work done by the whole run, in ${unit} per second.`}
      series={store.speed}
      column={0}
      top={top}
    />
  );
}

export function Charts({ readings, device }: Props) {
  const panel = usePanel();
  const { store, compact } = panel;
  const sources = charted(panel, device);
  // A compact panel has room for two: the first metric, and speed or else memory.
  const small = sources.filter(
    ({ metric }, place) => !place || (metric.name === "mem_used" && !store.speed.seen[0]),
  );
  const chart = ({ label, device, metric: { name, unit } }: Source) => {
    const value = readings.pointed(device, name);
    const top = readings.top(device, name);
    return (
      <Chart
        key={name}
        name={name}
        family={family(store, name)}
        label={label}
        value={readings.text(value, unit)}
        scale={unit === "%" ? "" : store.format(top, unit)}
        help={`${label}. ${explain(store, device, name, value)}`}
        series={readings.seriesOf(device)}
        column={store.column(name)}
        top={top}
      />
    );
  };
  return (
    <Plot>
      {device.chosen && <SpeedChart readings={readings} />}
      {(compact ? small : sources).map(chart)}
    </Plot>
  );
}

export function MetricChooser({ readings, device }: Props) {
  const panel = usePanel();
  const { store, choose } = panel;
  const [open, setOpen] = useState(false);
  const names = chartedNames(panel, device);
  const known = (source: Source) => store.has(source.device, source.metric.name);
  const sources = open ? chartable(store).map((metric) => sourceOf(store, device, metric)) : [];
  const choice = (source: Source) => {
    const { name, unit, label } = source.metric;
    const others = names.filter((other) => other !== name);
    return (
      <label key={name} class="gw-choice" title={source.metric.meaning}>
        <input
          type="checkbox"
          checked={known(source) && names.includes(name)}
          disabled={!known(source)}
          onChange={(event) => choose({ charted: event.currentTarget.checked ? [...others, name] : others })}
        />
        <span class="gw-heading">{name === "engine_active" ? label : source.label}</span>
        <span>{readings.text(readings.pointed(source.device, name), unit)}</span>
        {!known(source) && (
          <span class="gw-why gw-muted">
            {source.device.reasons[name] ?? "This device does not report it."}
          </span>
        )}
      </label>
    );
  };
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>Choose metrics</summary>
      {sources.sort((a, b) => Number(known(b)) - Number(known(a))).map(choice)}
    </details>
  );
}

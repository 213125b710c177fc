"""The summary of one run: the whole report, and the few lines that follow a recording."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from gpuwidget.analysis.figures import Figures
from gpuwidget.analysis.figures.memory import JAX_GRAB
from gpuwidget.analysis.figures.tables import breakdown, hotspots, ranks, timings
from gpuwidget.analysis.findings import Finding, find, merge_alike, why_unjudged
from gpuwidget.analysis.forecast import forecast, recommend, recommendation
from gpuwidget.analysis.naming import device_names, fraction, latency, listed, ratio
from gpuwidget.analysis.post_mortem import post_mortem
from gpuwidget.analysis.thresholds import Thresholds
from gpuwidget.analysis.timeline.parts import PARTS
from gpuwidget.errors import Error
from gpuwidget.metrics import METRICS
from gpuwidget.offers import current_site
from gpuwidget.recording import schema
from gpuwidget.recording.blocks import row_count
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import Speed
from gpuwidget.report.charts import SUMMARY_METRICS, over_time
from gpuwidget.report.document import (
    Block,
    Column,
    Document,
    FindingBlock,
    Paragraph,
    Section,
    Share,
    Shares,
    Strong,
    Table,
    item_list,
    paragraphs,
    percentage,
    table_of,
    with_commands,
)
from gpuwidget.report.html import as_page
from gpuwidget.report.provenance import heading, what_ran
from gpuwidget.report.text import as_text
from gpuwidget.units import DASH, quantity
from gpuwidget.units import speed as per_second

_MOST_ROWS = 16
_MOST_HOTSPOTS = 5

_COLUMNS = {
    "busy_mean": ("Busy", "%"),
    "sm_active_mean": ("SM active", "%"),
    "tensor_active_mean": ("Tensor", "%"),
    "dram_active_mean": ("DRAM", "%"),
    "awake_mean": ("Awake", "%"),
    "mem_used_max": ("Peak memory", "B"),
    "mem_needed_max": ("Needed", "B"),
    "power_mean": ("Power", "W"),
    "energy_max": ("Energy", "J"),
    "temperature_max": ("Hottest", "°C"),
}
_MEMORY_LINGERS = "GH200|GB200"
"""Linux manages the memory of these GPUs, and may keep it after a process ends (nvml.h, nvmlDeviceGetMemoryInfo)."""
_ALWAYS_SHOWN = ("busy_mean", "mem_used_max")
_KEY_FIGURES = {
    "sm_active": ("SM active", "%"),
    "busy": ("busy", "%"),
    "peak_memory": ("peak memory", "B"),
    "energy": ("energy", "J"),
}


def summary_text(recording: Recording, *, brief: bool = False, thresholds: Thresholds | None = None) -> str:
    """The summary for a terminal. `brief` gives the few lines that follow a recording."""
    return as_text((brief_document if brief else summary_document)(recording, thresholds))


def summary_page(recording: Recording, extra: Sequence[Section] = ()) -> str:
    """The summary as an HTML page, followed by the `extra` sections and by charts over time."""
    document = summary_document(recording)
    charts = Section("Over time", over_time({recording.label: [recording]}, SUMMARY_METRICS))
    return as_page(replace(document, sections=[*document.sections, *extra, charts]))


def summary_document(recording: Recording, thresholds: Thresholds | None = None) -> Document:
    """The whole summary: the verdict, where the time went, and then the figures. A bad ending comes first."""
    figures = Figures(recording, thresholds)
    findings, last_words = find(figures), post_mortem(recording, thresholds)
    simulated = [Paragraph("Simulated data, not a real GPU.", "warning")] if recording.simulated else []
    merged = merge_alike(findings)
    sections = [
        Section("", simulated),
        Section("How it ended", _first_in_bold(last_words)),
        Section("Verdict", [_finding(merged[0]) if merged else _all_clear(figures)], "verdict"),
        Section("Where the time went", _breakdown(figures)),
        Section("Ranks", _ranks(figures)),
        Section("Further findings", [_finding(one) for one in merged[1:]]),
        Section("Work", _work(figures)),
        Section("Devices", _devices(figures)),
        Section("Spans", _spans(recording)),
        Section("Where Python spent its time", _hotspots(figures)),
        Section("Forecast for MIG slices", _forecast(figures, findings)),
        Section("What ran", paragraphs(what_ran(recording))),
        Section("Notes", item_list(notes(figures, ended=not last_words))),
    ]
    return Document(heading(recording), sections)


def brief_document(recording: Recording, thresholds: Thresholds | None = None) -> Document:
    """How the run ended, its first two findings, where the time went, its key figures and the advice on slices."""
    figures = Figures(recording, thresholds)
    findings, last_words = find(figures), post_mortem(recording, thresholds)
    main_speed = [one for one in figures.timeline.speeds[:1] if one.rate > 0]
    closing = [
        ", ".join([*(per_second(one.rate, one.unit) for one in main_speed), *_key_figures(figures)]),
        *_same_steps_notes(main_speed),
        *(recommendation(figures, findings) or "").splitlines(),
        *notes(figures, ended=not last_words),
    ]
    blocks = [
        *paragraphs(last_words),
        *map(_finding, merge_alike(findings)[:2]),
        *_breakdown(figures),
        *paragraphs(filter(None, closing)),
    ]
    return Document("", [Section(heading(recording), blocks)])


def notes(figures: Figures, *, ended: bool = True) -> list[str]:
    """The caveats of a summary. `ended=False` leaves out how the run ended."""
    recording, said = figures.recording, figures.caveats(ended=ended)
    if recording.time_estimated and not recording.notes:
        said.append("The log has no timestamps, so its times are estimated.")
    return said + ([] if row_count(recording, "samples") else ["It holds no samples."])


def _first_in_bold(sentences: Sequence[str]) -> list[Block]:
    return [Paragraph([Strong(sentences[0])]), *paragraphs(sentences[1:])] if sentences else []


def _finding(finding: Finding) -> FindingBlock:
    source = f"{finding.where}  {finding.text}" if finding.where and finding.text else None
    return FindingBlock(
        f"{finding.code}: {finding.headline}.", finding.evidence, source, with_commands(finding.advice)
    )


def _all_clear(figures: Figures) -> Paragraph:
    until = " until then" if figures.outcome.trouble else ""
    return Paragraph(why_unjudged(figures) or f"Nothing held the GPU back{until}.")


def _breakdown(figures: Figures) -> list[Block]:
    """The bars of where the time went. Without stacks or counted work they would only repeat the GPU's activity."""
    if not figures.timeline.has_reports:
        return []
    shares = [
        Share(str(part), row["share"], "  ".join(filter(None, [quantity(row["seconds"], "s"), row["where"]])))
        for part, row in breakdown(figures.timeline).iterrows()
        if row["share"] >= 0.005
    ]
    return [Shares(shares)] if shares else []


def _ranks(figures: Figures) -> list[Block]:
    """The table of ranks. Of many, it shows those that wait least for their peers, since the others wait for them."""
    table = ranks(figures.timeline)
    if len(table) < 2:
        return []
    names = device_names([device.facts for device in figures.timeline.devices])
    unit = figures.main_speed.unit if figures.main_speed else ""
    columns: list[Column] = [
        ("Rank", lambda row: str(row["rank"])),
        ("Device", lambda row: names.get(row["device"], row["node"] or DASH)),
        (f"{unit}/s", lambda row: quantity(row["speed"], "count")),
        *(_share_column(part) for part in PARTS if table[part].max() >= 0.02),
        ("Waits at", lambda row: row["where"] or ""),
    ]
    shown = table.nsmallest(_MOST_ROWS, "peers").sort_index().reset_index().to_dict("records")
    more = [f"These are the {len(shown)} of {len(table)} ranks that wait least for the others."]
    return [replace(table_of(shown, columns, ("Device", "Waits at")), notes=more * (len(shown) < len(table)))]


def _share_column(part: str) -> Column:
    return part, lambda row: percentage(row[part])


def _key_figures(figures: Figures) -> list[str]:
    if not figures.timeline.devices:
        return []
    return [
        f"{label} {quantity(figures.overall[name], unit)}"
        for name, (label, unit) in _KEY_FIGURES.items()
        if figures.overall[name] is not None or name in ("busy", "peak_memory")
    ]


def _devices(figures: Figures) -> list[Block]:
    recording, memory = figures.recording, figures.memory
    if recording.devices.empty:
        return []
    devices, working, table = recording.devices, recording.working_devices, figures.by_device
    needs = {device: one.needed for device, one in memory.items() if one.framework}
    table = table.assign(mem_needed_max=pd.Series(needs, dtype=float))
    shown = [name for name in _COLUMNS if name in _ALWAYS_SHOWN or table[name].notna().any()]
    lines: list[str] = []
    if len(devices) <= _MOST_ROWS:
        names = device_names(schema.records(devices.reset_index()))
        for device in devices.index.difference(working.index):
            whose = "not used" if devices["mine"][device] else "not mine"
            names[device] += " (shared board)" if device in set(devices["parent"]) else f" ({whose})"
        table = table.rename(index=names)
    else:
        table, lines = _condensed(table.loc[working.index, shown], working)
    rows = [
        [str(name), *(quantity(row[column], _COLUMNS[column][1]) for column in shown)]
        for name, row in table.iterrows()
    ]
    lines += _own_process_notes(recording)
    if needs:
        lines.append(
            "Needed is the framework's peak of allocations plus the context, without its spare reserve."
        )
    if grabbed := [device for device, one in memory.items() if one.grabbed]:
        called = device_names(schema.records(working.reset_index()))
        place = f" on {listed(called[device] for device in grabbed)}" * (len(working) > 1)
        lines.append(
            f"The peak{place} looks like JAX's default grab of {100 * JAX_GRAB:.0f} % of the device, so the program "
            "may need far less. To measure that, record it with gpuwidget, or set XLA_PYTHON_CLIENT_PREALLOCATE=false."
        )
    if working["name"].str.contains(_MEMORY_LINGERS, na=False).any():
        lines.append(
            "On GH200 and GB200, memory can stay allocated after a process ends, so the peak may include "
            "what earlier programs left."
        )
    return [Table([["", *(_COLUMNS[name][0] for name in shown)], *rows], lines)]


def _own_process_notes(recording: Recording) -> list[str]:
    scopes, devices = recording.metrics, recording.devices
    own = scopes[(scopes["scope"] == "process") & scopes["reason"].isna()]
    lines = []
    for metric, ids in own.groupby("metric", sort=False)["device"]:
        models = ", ".join(devices.loc[ids, "name"].fillna("some GPUs").unique())
        where = "" if len(ids) == len(devices) else f" on {models}"
        lines.append(f"{METRICS[str(metric)].label} counts your own processes only{where}.")
    return lines


def _condensed(table: pd.DataFrame, working: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Fit many devices on a screen: give each node one row, and keep the least busy rows if too many remain."""
    lines = []
    if working["node"].nunique() > 1:
        by_node = table.groupby(working["node"], sort=False)
        table = by_node.agg({name: "max" if str(name).endswith("_max") else "mean" for name in table})
        lines.append("A row is a node: the mean of its devices, or the highest for memory, energy and heat.")
    else:
        table = table.rename(index=device_names(schema.records(working.reset_index())))
    if len(table) > _MOST_ROWS:
        lines.append(
            f"These are the {_MOST_ROWS} least busy of {len(table)}; summary() and --json have all devices."
        )
        table = table.sort_values("busy_mean", kind="stable").head(_MOST_ROWS)
    return table, lines


def _work(figures: Figures) -> list[Block]:
    found = figures.timeline.speeds[: _MOST_ROWS // 2]
    if not found:
        return []
    columns = {
        "Amount": [quantity(one.amount, "count") for one in found],
        "Speed": [per_second(one.rate, one.unit) for one in found],
        "Waiting": [quantity(round(100 * one.waiting, 1), "%") for one in found],
        "Energy each": [quantity(figures.joules_per_unit(one), "J/unit") for one in found],
    }
    columns = {title: cells for title, cells in columns.items() if title == "Speed" or set(cells) != {DASH}}
    names = [one.unit + (" (tqdm)" if one.source == "tqdm" else "") for one in found]
    main, lines = found[0], []
    if main.rate > 0:
        start, end = (quantity(max(0, time), "s") for time in (main.start, main.end))
        waits = " Waiting is the share of that time spent on fetching the next item." * ("Waiting" in columns)
        lines.append(f"Speed is the steady rate, from {start} to {end}, without the warm-up.{waits}")
    lines += _same_steps_notes(found)
    return [Table([["", *columns], *zip(names, *columns.values(), strict=True)], lines)]


def _same_steps_notes(found: Sequence[Speed]) -> list[str]:
    """A warning for each unit that several processes seem to have counted together."""
    return [
        f"{one.processes} processes each counted about the same number of {one.unit}, and these add up. If they "
        f"are ranks of one training run, it did {per_second(one.rate / one.processes, one.unit)}."
        for one in found
        if one.same_steps and one.rate > 0
    ]


def _hotspots(figures: Figures) -> list[Block]:
    table = hotspots(figures.timeline)
    table = table[table["share"] >= 0.01].head(_MOST_HOTSPOTS)
    if not (table["where"].notna() | table["inside"].notna()).any():
        return []
    rows = [
        [f"{where or 'unknown line'}{f' in {inside}' if inside else ''}", quantity(100 * share, "%")]
        for where, inside, share in table.itertuples(index=False)
    ]
    return [Table([["", "Share"], *rows], ["A line that waits for a busy GPU is no fault."])]


def _spans(recording: Recording) -> list[Block]:
    spans = recording.spans
    if spans.empty:
        return []
    lengths = timings(spans)
    longest = lengths.nlargest(_MOST_ROWS // 2, "total").index
    shown = lengths[lengths.index.isin(longest)]
    percentiles = {"Median": "p50", "p95": "p95", "p99": "p99"} if shown["count"].max() > 1 else {}
    failures = spans["name"][spans["error"].notna()].value_counts().to_dict()
    rows = [["", "Times", "Total", *percentiles]] + [
        [str(name), _times(row["count"], failures.get(name, 0)), quantity(row["total"], "s")]
        + [latency(row[column]) if row["count"] > 1 else DASH for column in percentiles.values()]
        for name, row in shown.iterrows()
    ]
    more = [f"These are the {len(longest)} longest of {len(lengths)}."] if len(lengths) > len(longest) else []
    failed = spans.dropna(subset="error").drop_duplicates(["name", "error"]).tail(3)
    more += [
        f"“{name}” ended with {error}." for name, error in zip(failed["name"], failed["error"], strict=True)
    ]
    return [Table(rows, more)]


def _times(finished: float, failed: int) -> str:
    if not failed:
        return f"{finished:.0f}"
    return f"{finished:.0f} + {failed} failed" if finished else f"{failed} failed"


def _forecast(figures: Figures, findings: Sequence[Finding]) -> list[Block]:
    try:
        table = forecast(figures, findings)
    except Error as error:
        whole_nvidia = figures.recording.working_devices[["kind", "vendor"]].to_numpy().tolist() == [
            ["gpu", "nvidia"]
        ]
        return paragraphs([str(error)] if whole_nvidia else [])
    advice = recommend(table).splitlines()
    if any(table.attrs[fault] for fault in ("failed", "out_of_memory", "growing", "mend_first")):
        return paragraphs(advice)
    rows = [
        [
            str(profile),
            fraction(row["gpu_share"]),
            ratio(row["slowdown"]),
            f"{row['low']:.1f}–{row['high']:.1f}×",
            ratio(row["cost"]),
            DASH if row["memory"] == "unknown" else row["memory"],
        ]
        for profile, row in table[table["offered"]].iterrows()
    ]
    if not rows:
        return paragraphs(advice)
    method = [note for note in table.attrs["notes"][:-1] if note not in figures.caveats()]
    header = ["", "Share", "Time", "Range", "Cost", "Memory"]
    if (rates := table["rate"][table["offered"]]).notna().any():
        header.append("An hour")
        rows = [[*row, current_site().money(rate)] for row, rate in zip(rows, rates, strict=True)]
    return [Table([header, *rows], [" ".join(method)]), *_first_in_bold(advice)]

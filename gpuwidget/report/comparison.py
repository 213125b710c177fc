"""The report that sets runs side by side: the choice, the picture of time against cost, and the tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from gpuwidget.analysis.compare import ComparedRuns
from gpuwidget.analysis.compare.groups import short_hardware
from gpuwidget.analysis.description import nodes, program, started
from gpuwidget.analysis.findings import find, merge_alike, why_unjudged
from gpuwidget.analysis.naming import fraction, latency, listed, quoted, ratio
from gpuwidget.errors import Error
from gpuwidget.report.charts import COMPARED_METRICS, charted, over_time
from gpuwidget.report.document import (
    Block,
    CodeLine,
    Column,
    Document,
    Paragraph,
    Row,
    Section,
    Strong,
    Table,
    item_list,
    shortened,
    table_of,
    with_commands,
)
from gpuwidget.report.html import as_page
from gpuwidget.report.provenance import moment, what_all_ran
from gpuwidget.report.text import as_text
from gpuwidget.report.trade_off import trade_off
from gpuwidget.report.trade_off_drawing import trade_off_blocks
from gpuwidget.units import DASH, quantity

_FEW = 12
"""With more labels than this, the rows are sorted by cost, and the table of latencies joins the details."""


def comparison_text(
    comparison: ComparedRuns, *, details: bool = False, more: str = "", extra: Sequence[Section] = ()
) -> str:
    """The comparison for a terminal. `more` tells the reader how to get the details, as in "add --details"."""
    text = as_text(comparison_document(comparison, details=details, extra=extra))
    return f"{text}\nFor activity, energy, findings and notes, {more}." if more and not details else text


def comparison_page(comparison: ComparedRuns, extra: Sequence[Section] = ()) -> str:
    """The comparison as an HTML page, with its details and its charts over time folded away."""
    document = comparison_document(comparison, extra=extra)
    charts = over_time(charted(comparison), COMPARED_METRICS, with_progress=True, among=len(comparison.runs))
    return as_page(replace(document, sections=[*document.sections, Section("Over time", charts, "folded")]))


def comparison_document(
    comparison: ComparedRuns, *, details: bool = True, extra: Sequence[Section] = ()
) -> Document:
    """The choice, its warnings, the picture and a row for each label; then the `extra` sections and the details."""
    labels, picture = list(comparison.runs), trade_off(comparison)
    every_run = [run for runs in comparison.runs.values() for run in runs]
    sections = [
        Section("", _verdict(comparison), "verdict"),
        Section("", [Paragraph(with_commands(warning), "warning") for warning in comparison.warnings]),
        Section("", trade_off_blocks(picture) if picture else []),
        *([_grid(comparison)] if comparison.by else []),
        Section("", [_runs(comparison)]),
        *([_latency(comparison)] if 0 < len(comparison.timings) <= _FEW else []),
        *_largest_batches(comparison),
        *extra,
        Section("", [Paragraph(what_all_ran(every_run), "note")]),
        *(_details(comparison) if details else []),
    ]
    title = " against ".join(labels) if len(labels) <= 2 else f"{len(labels)} configurations compared"
    return Document(title, sections, title_in_text=False)


def _verdict(comparison: ComparedRuns) -> list[Block]:
    lead = comparison.lead
    return [
        Paragraph([Strong(lead.headline)]),
        *([Paragraph(lead.aside)] if lead.aside else []),
        *([CodeLine(lead.sbatch)] if lead.sbatch else []),
    ]


def _details(comparison: ComparedRuns) -> list[Section]:
    """The sections that a reader unfolds in HTML, or asks for with --details."""
    sections = [
        Section("Activity and energy", [_activity(comparison)]),
        *([_latency(comparison)] if len(comparison.timings) > _FEW else []),
        Section("Findings", item_list(_findings(comparison))),
        Section("What ran, when and where", [_origins(comparison)]),
        Section("Notes", item_list(comparison.notes)),
    ]
    return [replace(section, style="folded") for section in sections]


def _rows(comparison: ComparedRuns) -> list[Row]:
    table = comparison.table
    baseline = table["slowdown"].first_valid_index()
    if len(table) > _FEW:
        table = table.sort_values(["cost", "slowdown"], kind="stable")
    rows = table.reset_index().to_dict("records")
    return sorted(rows, key=lambda row: row["label"] != baseline) if len(table) > _FEW else rows


def _table(rows: Sequence[Row], columns: Sequence[Column], words: Sequence[str] = ()) -> Table:
    """A table whose first column names the run."""
    return table_of(rows, [("Run", lambda row: row["label"]), *columns], words)


def _amount(column: str, unit: str) -> Callable[[Row], str]:
    return lambda row: quantity(row[column], unit)


def _runs(comparison: ComparedRuns) -> Table:
    rows, names, fastest = (
        _rows(comparison),
        short_hardware(set(comparison.table["hardware"])),
        comparison.fastest,
    )
    by_speed = comparison.basis == "speed"
    starts_slowly = comparison.table["startup"].max() >= 1
    named = all(names[row["hardware"]] in row["label"] for row in rows)

    def remark(row: Row) -> str:
        if pd.notna(row["reason"]):
            return {"finished": "not ranked", "failed": "does not fit" if row["too_small"] else "failed"}.get(
                row["state"], str(row["state"])
            )
        marks = {
            "choice": row["label"] == comparison.choice,
            "fastest": row["label"] == fastest and len(rows) > 1,
            "not offered": not row["offered"],
        }
        return ", ".join(mark for mark, applies in marks.items() if applies) or "unbeaten" * row["unbeaten"]

    def repeats(row: Row) -> str:
        if row["runs"] == 1 or pd.notna(row["reason"]):
            return "" if row["runs"] + row["left_out"] == 1 else str(row["runs"])
        return f"{row['runs']}, ±{50 * row['spread']:.0f} %"

    def meets(row: Row) -> str:
        results = {check.result for check in comparison.checks if check.label == row["label"]}
        return "no" if not row["meets"] else "within noise" if "within noise" in results else "yes"

    columns: list[Column] = [
        *([] if named or len(names) == 1 else [("Hardware", lambda row: names[row["hardware"]])]),
        *([] if by_speed and not _equal_amounts(comparison) else [("Duration", _amount("duration", "s"))]),
        ("Start-up", lambda row: quantity(row["startup"] if starts_slowly else None, "s")),
        (f"{shortened(comparison.unit or '', 14)}/s", _amount("speed", "count")),
        ("Repeats", repeats),
        ("Time", lambda row: ratio(row["slowdown"])),
        ("Cost", lambda row: ratio(row["cost"])),
        _price(comparison),
        ("Peak", _amount("peak_memory", "B")),
        *([("Meets", meets)] if "meets" in comparison.table else []),
        ("", remark),
    ]
    table = _table(rows, columns, ("Hardware", "Meets", ""))
    chosen = [at for at, row in enumerate(rows, 1) if row["label"] == comparison.choice]
    hardware = f" All ran on {rows[0]['hardware']}." if len(names) == 1 and "no GPU" not in names else ""
    return replace(table, notes=[_basis(comparison) + hardware], strong_rows=chosen)


def _equal_amounts(comparison: ComparedRuns) -> bool:
    """Whether every ranked run counted the same amount of work."""
    amounts = comparison.table["work"][comparison.table["reason"].isna()]
    return bool(amounts.notna().all() and amounts.max() <= 1.01 * amounts.min())


def _price(comparison: ComparedRuns) -> Column:
    money = comparison.prices.site.money
    if comparison.paced:
        return "Price/h", lambda row: money(row["rate"])
    if comparison.basis == "duration" or _equal_amounts(comparison):
        return "Price", lambda row: money(row["price"] if pd.isna(row["reason"]) else None)
    each = _priced_amount(comparison)
    return "Price", lambda row: money(row["rate"] / 3600 / row["speed"] * each)


def _priced_amount(comparison: ComparedRuns) -> float:
    """The amount of work that prices are given for: the power of ten nearest to what the fastest does in an hour."""
    hourly = 3600 * comparison.table["speed"].max()
    return 10.0 ** max(0, round(math.log10(hourly))) if hourly > 0 else 1


def _basis(comparison: ComparedRuns) -> str:
    """The note below the table of runs, which says what they are ranked by and what they are relative to."""
    table, unit = comparison.table, comparison.unit
    baseline = table["slowdown"].first_valid_index()
    if comparison.paced:
        return "The work was paced, so cost is that of an hour, relative to the first run."
    if baseline is None and table["reason"].isna().any():
        return "The runs' times do not compare, so there are no relative figures."
    if baseline is None:
        return "A run that was cut short has no relative figures."
    priced = table["cost"].first_valid_index()
    relative = f"Time and cost are relative to {quoted([baseline])}"
    if priced not in (None, baseline):
        relative = f"Time is relative to {quoted([baseline])}, and cost to {quoted([priced])}"
    equal = f"each run counted {quantity(table['work'][baseline], 'count')} {unit}"
    if comparison.basis == "speed":
        if _equal_amounts(comparison):
            return f"Ranked by steady speed, in {unit} per second: {equal}. {relative}."
        price = (
            f" The price is for {_priced_amount(comparison):,.0f} {unit}." if table["rate"].count() else ""
        )
        return f"Ranked by steady speed, in {unit} per second. {relative}, for equal work.{price}"
    work = (
        f"{equal}, but their speed does not cover all of the work"
        if _equal_amounts(comparison)
        else "equal work is assumed"
    )
    idle = ", as if all had idled as little before and after the work" * comparison.idle_left_out
    return f"Ranked by duration{idle}: {work}. {relative}."


def _largest_batches(comparison: ComparedRuns) -> list[Section]:
    """The estimate for each slice, if the runs allow one."""
    try:
        table = comparison.largest_batches()
    except Error:
        return []
    rows = [["Profile", "Memory", "Batch"]]
    for name, row in table.iterrows():
        size = f"about {row['largest_batch']:,}" if row["largest_batch"] else "none"
        rows.append([str(name), quantity(row["memory"], "B"), size])
    return [Section("The largest batch that should fit (an estimate)", [Table(rows, table.attrs["notes"])])]


def _grid(comparison: ComparedRuns) -> Section:
    labels, names = comparison.grid("label"), short_hardware(set(comparison.table["hardware"]))
    rows = {row["label"]: row for row in _rows(comparison)}
    by_speed = comparison.basis == "speed"
    # One unit for all the cells keeps them narrow, and easy to compare.
    unit, size = ("hours", 3600) if comparison.table["duration"].max() >= 10_000 else ("seconds", 1)

    def cell(label: Any) -> str:
        if pd.isna(label):
            return ""
        if pd.notna((row := rows[label])["reason"]):
            return "does not fit" if row["too_small"] else "not ranked"
        figure = quantity(row["speed"] if by_speed else row["duration"] / size, "count")
        cost = f" ({ratio(row['cost'])})" if pd.notna(row["cost"]) else ""
        return f"{'◉ ' * (label == comparison.choice)}{figure}{cost}"

    header = [str(comparison.by), *(names[kind] for kind in labels.columns)]
    body = [[str(value), *map(cell, row)] for value, row in labels.iterrows()]
    shared = (
        ["Where several runs share a cell, it shows the fastest."] if labels.count().sum() < len(rows) else []
    )
    figure = f"{comparison.unit} per second" if by_speed else unit
    return Section(f"By {comparison.by} and hardware: {figure} (cost)", [Table([header, *body], shared)])


def _latency(comparison: ComparedRuns) -> Section:
    rows = comparison.timings.reset_index().to_dict("records")

    def seconds(column: str) -> Callable[[Row], str]:
        return lambda row: latency(row[column])

    columns: list[Column] = [
        ("Span", lambda row: str(row["span"])),
        ("Count", lambda row: f"{row['count']:,}"),
        *((name, seconds(name)) for name in ("p50", "p95", "p99")),
    ]
    return Section("Latency of repeated spans", [_table(rows, columns, ("Span",))])


def _activity(comparison: ComparedRuns) -> Table:
    def sms(row: Row) -> str:
        return DASH if pd.isna(row["active_sms"]) else f"{row['active_sms']:.0f} of {row['sm_count']:.0f}"

    def energy(row: Row) -> str:
        if row["slices"]:
            return f"{DASH} (shared board)"
        if comparison.basis == "speed":
            return f"{quantity(row['energy_each'], 'J/unit')} each" if row["energy_each"] > 0 else DASH
        return quantity(row["energy"], "J")

    columns: list[Column] = [
        ("Share", lambda row: fraction(row["gpu_share"])),
        ("Full board", lambda row: ratio(row["throughput"])),
        ("Busy", _amount("busy", "%")),
        ("SM active", _amount("sm_active", "%")),
        ("SMs", sms),
        ("Tensor", _amount("tensor_active", "%")),
        ("DRAM", _amount("dram_active", "%")),
        (
            "Needs",
            lambda row: quantity(
                row["memory_needed"] if row["memory_needed"] < row["peak_memory"] else None, "B"
            ),
        ),
        ("Energy", energy),
    ]
    return replace(_table(_rows(comparison), columns), notes=["Percentages are of each run's own devices."])


def _findings(comparison: ComparedRuns) -> list[str]:
    """Say each finding once, in the words of the first run that has it, and name the labels that share it."""
    words: dict[object, str] = {}
    holders = defaultdict(list)
    healthy = []
    for label, runs in comparison.runs.items():
        repeats: Counter[object] = Counter()
        for figures in map(comparison.figures.__getitem__, runs):
            found: dict[object, str] = {one.gist: one.message for one in merge_alike(find(figures))}
            if not found and (reason := why_unjudged(figures)):
                found = {"unjudged": reason}
            repeats.update(found.keys())
            words = found | words
        for key, count in repeats.items():
            holders[key].append((label, f" ({count} of {len(runs)} repeats)" if count < len(runs) else ""))
        if not repeats:
            healthy.append(label)
    said = []
    for key, ((label, how_often), *others) in holders.items():
        likewise = listed(f"“{other}”{often}" for other, often in others)
        said.append(f"{label}{how_often}: {words[key]}" + (f" Likewise {likewise}." if others else ""))
    return [*said, f"{listed(healthy)}: None."] if healthy else said


def _origins(comparison: ComparedRuns) -> Table:
    rows = [{"label": label, "run": run} for label, runs in comparison.runs.items() for run in runs]

    def fact(name: str) -> Callable[[Row], str]:
        return lambda row: str(row["run"].info.get(name) or DASH)

    columns: list[Column] = [
        ("File", lambda row: row["run"].path.name if row["run"].path else DASH),
        ("Started, UTC", lambda row: moment(started(row["run"]))),
        ("Duration", lambda row: quantity(comparison.figures[row["run"]].seconds, "s")),
        ("Where", lambda row: nodes(row["run"]) or DASH),
        ("User", fact("user")),
        ("Job", fact("job")),
        ("Tags", lambda row: ", ".join(f"{key}={value}" for key, value in row["run"].tags.items())),
        ("Ending", lambda row: comparison.figures[row["run"]].outcome.trouble or ""),
        ("Program", lambda row: program(row["run"]) or DASH),
    ]
    return _table(rows, columns, [title for title, _ in columns if title != "Duration"])

"""dcgm-exporter's series as files: the JSON of a Prometheus query, and CSV from Grafana or from a script."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gpuwidget.errors import Error
from gpuwidget.logs.columns import Heading, meaning_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log, unread_note
from gpuwidget.logs.series import NAME, OWNERS, ExporterSeries, series_log, series_of_result, spellings
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import Floats, LogText, Strings, joined, matches
from gpuwidget.logs.timestamps import parse_stamps

JSON_HEADER = r'"resultType"\s*:|"metric"\s*:\s*(\{|$)'

_JSON_START = re.compile(r'[\[{]\s*["\[{]')
_GAP = r'[\s"]*[,;\t|][\s"]*'
_VALUE = "value|metric_value|val"
_TELLING = r"metric(_?name)?|__name__|series|field(_?name)?|name|uuid|gpu(_i)?(_?id)?|labels"
_ROW_PER_POINT = (
    rf'(^[\s"]*|{_GAP})({_TELLING}){_GAP}(.*{_GAP})?({_VALUE})[\s"]*($|[,;\t|])'
    rf'|(^[\s"]*|{_GAP})({_VALUE}){_GAP}(.*{_GAP})?({_TELLING})[\s"]*($|[,;\t|])'
)
# A series is named by its labels in braces, or by a legend that is little more than a GPU's number.
_SERIES = r"(\w*\s*\{.*(gpu|uuid|dcgm_fi)\w*=.*\}|([^,;\t|]*\W)?gpu ?\d+)"
_COLUMN_PER_SERIES = (
    rf'(^[\s"]*|{_GAP})time(stamp)?{_GAP}(.*{_GAP})?{_SERIES}[\s"]*($|[,;\t|])'
    rf'|(^[\s"]*|{_GAP}){_SERIES}{_GAP}(.*{_GAP})?time(stamp)?[\s"]*($|[,;\t|])'
)
CSV_HEADER = f"{_ROW_PER_POINT}|{_COLUMN_PER_SERIES}"
_METRIC_KEYS = ("metric", "metricname", "series", "field", "fieldname")
_SERIES_KEYS = (*_METRIC_KEYS, "labels", "labelsraw", "labelsjson")
"""Columns that hold a metric's name, a series' labels as text, or both."""


def read_json(text: LogText, hints: Hints) -> Log:
    """Read one answer of Prometheus or several, whether they follow each other or a script has wrapped them."""
    content, position, found = joined(text.lines), 0, list[ExporterSeries]()
    decoder = json.JSONDecoder()
    while start := _JSON_START.search(content, position):
        try:
            document, position = decoder.raw_decode(content, start.start())
            found += _series_within(document, None)
        except (ValueError, TypeError, RecursionError) as error:
            raise Error(
                f"{text.path} is cut short or is not the JSON of a Prometheus query: {error}."
            ) from None
    if not found:
        raise Error(f"{text.path} is a Prometheus answer with no series; check the query's labels and times.")
    return series_log(found, str(text.path), text.node, hints)


def _series_within(document: Any, name: str | None) -> Iterator[ExporterSeries]:
    """A query such as avg by (gpu) loses the metric's name, which scripts then use as the answer's key."""
    if isinstance(document, list):
        for part in document:
            yield from _series_within(part, name)
    elif isinstance(document, dict):
        if isinstance(document.get("metric"), dict) and {"values", "value"} & document.keys():
            series = series_of_result(document)
            yield series._replace(labels=({NAME: name} if name else {}) | series.labels)
            return
        for key, part in document.items():
            column = meaning_of(Heading.parse(key))
            yield from _series_within(part, key if column and column.unit else name)


def read_csv(text: LogText, hints: Hints) -> Log:
    """Read a table with a row for each point, or with a column for each series."""
    table = LogTable(text, CSV_HEADER)
    found, unread, notes, used = list[ExporterSeries](), list[str](), list[str](), 0
    for header, _, columns in table.sections():
        targets = [column.target if (column := meaning_of(heading)) else "" for heading in header]
        clock = [columns[targets.index(name)] for name in ("date", "time") if name in targets]
        if not clock:
            raise Error(f"{text.path} has no column of times; name it timestamp.")
        stamps = parse_stamps(pc.binary_join_element_wise(*clock, " "))
        times, notes = stamps.seconds(), [*notes, *stamps.notes]
        known = ~np.isnan(times)
        used += int(known.sum())
        others = [
            (heading, cells.filter(known))
            for heading, cells, target in zip(header, columns, targets, strict=True)
            if heading.key and target not in ("date", "time")
        ]
        if any(re.fullmatch(_VALUE, heading.written.lower()) for heading in header):
            found += _series_of_rows(others, times[known], hints, unread)
        else:
            found += _series_of_columns(others, times[known], unread)
    if not used:
        raise table.no_rows()
    if skipped := int(matches(text.lines, r"[\pL\d]").sum()) - len(table.header_lines) - used:
        notes.append(f"{skipped} line(s) of the log are not samples and were skipped.")
    log = series_log(found, str(text.path), text.node, hints)
    log.notes += [*notes, *unread_note(unread)]
    return log


def _series_of_columns(
    columns: list[tuple[Heading, Strings]], times: Floats, unread: list[str]
) -> Iterator[ExporterSeries]:
    """Columns with one legend are different devices, as when "GPU 0" of several hosts is shown."""
    seen = Counter[str]()
    for heading, cells in columns:
        labels = _labels_in(heading.written)
        if not matches(cells, r"^\s*\d").any() or not (
            labels.keys() & {"gpu", "legend"} or "{" in heading.written
        ):
            unread.append(heading.written)
            continue
        seen[heading.written] += 1
        if "legend" in labels:
            labels["legend"] += f" {seen[heading.written]}"
        yield ExporterSeries(labels, times, cells)


def _series_of_rows(
    columns: list[tuple[Heading, Strings]], times: Floats, hints: Hints, unread: list[str]
) -> Iterator[ExporterSeries]:
    """Group the rows by the columns that are labels. The names of the other columns are added to `unread`."""
    wanted = {spelling.lower() for label in (*OWNERS, *hints.label_values) for spelling in spellings(label)}
    labels, values, has_metric = {}, None, any(heading.key in _METRIC_KEYS for heading, _ in columns)
    units: Strings = ""
    for heading, cells in columns:
        column, name = meaning_of(heading), heading.written
        if values is None and re.fullmatch(_VALUE, name.lower()):
            values = cells
        elif heading.key in ("unit", "units"):
            units = cells
        elif heading.key in _SERIES_KEYS or name == NAME or (heading.key == "name" and not has_metric):
            labels[f"{NAME}{name}"] = cells
        elif (column and not column.unit) or name.lower() in (*wanted, "instance"):
            labels[name] = cells
        else:
            unread.append(name)
    values = pc.binary_join_element_wise(values, units, " ")
    frame = pd.DataFrame(
        {
            name: pc.utf8_trim_whitespace(cells).dictionary_encode().to_pandas()
            for name, cells in labels.items()
        }
    )
    for rows in (
        frame.groupby(list(labels), observed=True, sort=False).indices.values()
        if labels
        else [np.arange(len(times))]
    ):
        own: dict[str, str] = {}
        for name in labels:
            if cell := frame[name].iloc[rows[0]]:
                own = (_labels_in(cell) if name.startswith(NAME) else {name: cell}) | own
        yield ExporterSeries(own, times[rows], values.take(rows))


def _labels_in(text: str) -> dict[str, str]:
    """The name and labels in NAME{gpu="0"} or in a dictionary. Other text is a legend, such as "GPU 0"."""
    labels = dict(re.findall(r"""(\w+)["']?\s*(?:=|["']:)\s*["']?([^"',}]*)""", text))
    name = re.search(r"(?i)dcgm_fi_\w+|^(?!gpu\d)[a-z][\w.:]*(?=\s*(\{|$))", text)
    legend = "" if labels else text.replace(name[0], "") if name else text
    if number := re.search(r"(?i)\bgpu ?(\d+)\b", legend):
        labels["gpu"] = number[1]
    return ({NAME: name[0]} if name else {}) | ({"legend": legend} if legend else {}) | labels

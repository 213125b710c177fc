"""Fetches dcgm-exporter's series from a Prometheus server.

It asks for the stored samples themselves, a page at a time. `query_range` would instead evaluate the series at
steps of our choosing: that refuses over 11,000 steps, and repeats a job's last sample for five minutes.
"""

import base64
import json
import math
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from http.client import HTTPException
from itertools import pairwise
from numbers import Real
from typing import Any, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import unquote, urlencode, urlsplit
from urllib.request import Request, urlopen

import numpy as np
import pandas as pd

from gpuwidget.errors import Error, cause_of
from gpuwidget.logs.hints import Hints, Moment
from gpuwidget.logs.log import Log, unread_note
from gpuwidget.logs.series import (
    NAME,
    ExporterSeries,
    column_of,
    no_such_label,
    series_log,
    series_of_result,
    spellings,
)
from gpuwidget.logs.timestamps import DAY, HOUR
from gpuwidget.units import MIB

TOKEN_VARIABLE = "GPUWIDGET_PROMETHEUS_TOKEN"
TIMEOUT = 60.0
"""The seconds that one request may take."""
MAX_POINTS = 20_000_000

_USUAL_RETENTION = 15 * DAY
_BETWEEN_RUNS = 600
"""A pod that has no samples for this many seconds is taken to have ended."""
_PAGE_SERIES_SECONDS = 100 * DAY
"""A page holds a day of 100 series, or a shorter time of more. That is 288,000 points at the usual interval."""
_SECONDS = {"s": 1, "m": 60, "h": HOUR, "d": DAY, "w": 7 * DAY}
_ANY_METRIC = f'{NAME}=~"DCGM_FI_.+"'
_Parsed = TypeVar("_Parsed")


def fetch_log(url: str, hints: Hints) -> Log:
    """The series with the wanted labels between `hints.start` and `hints.end`."""
    server, labels, now = _Server(url), hints.label_values, time.time()
    if not labels and hints.start is None:
        raise Error(
            "Say which run to fetch, with labels= (--labels pod=train-0, or job=1234), start= (--start -2h), or both."
        )
    end = now if hints.end is None else _seconds(hints.end, "end", now)
    start = end - _USUAL_RETENTION if hints.start is None else _seconds(hints.start, "start", now)
    if start >= min(end, now):
        raise Error(f"start= ({_written(start)}) must be in the past, and before end= ({_written(end)}).")
    end = min(end, now)
    matchers, listed = _find_series(server, labels, start, end)
    names = {one[NAME] for one in listed}
    wanted = sorted(name for name in names if column_of(name))
    selector = _selector([f'{NAME}=~"{"|".join(wanted or names)}"', *matchers])
    found = _fetch_samples(
        server, selector, start, end, min(DAY, math.ceil(_PAGE_SERIES_SECONDS / len(listed)))
    )
    if not found:
        raise _no_samples(server, start, end)
    log = series_log(found, server.address, "prometheus", replace(hints, labels=None))
    if hints.start is None and log.from_kubernetes:
        _refuse_several_runs(log)
    log.notes += unread_note(sorted(names.difference(wanted)), "metrics")
    log.notes += [f"The server warned: {warning}" for warning in server.warnings]
    if hints.start is None and log.rows["time"].min() < start + 300:
        log.notes.append("Only the last 15 days were fetched, and the series may begin earlier; give start=.")
    return log


def _refuse_several_runs(log: Log) -> None:
    """A pod's name can be used again. Its runs together would have one false duration and a mean of them all."""
    times = log.rows["time"]
    if len(later := times[times.diff() > _BETWEEN_RUNS]):
        raise Error(
            f"These labels match {len(later) + 1} runs, of which the last began at {_written(later.iloc[-1])}. "
            f"For that one, give start={math.floor(later.iloc[-1])} (--start)."
        )


class _Server:
    """A server's API. Its credentials go to that server only, and appear in no message."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
            if "@" in parts.path + parts.fragment + parts.query or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise Error(
                "The address must look like http://prometheus:9090. "
                "In a password, write / as %2F, ? as %3F and # as %23."
            ) from None
        # People copy the address from their browser, where it names one of the server's pages.
        path = re.sub(r"/(graph|query|api/v1(/\w*)?)?/?$", "", parts.path)
        self.address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self._api = f"{self.address}{path}/api/v1"
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self.warnings: list[str] = []
        """What the server said beside its data, such as that a part of its storage did not answer."""
        self._authorization = ""
        self._secrets = [token, unquote(parts.password or "")]
        if parts.username is not None:
            pair = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            self._authorization = f"Basic {pair}"
            self._secrets.insert(0, pair)
        elif token:
            if not re.fullmatch("[!-~]+", token):
                raise Error(f"{TOKEN_VARIABLE} must hold the token alone, with no spaces or line breaks.")
            self._authorization = f"Bearer {token}"

    def ask(self, endpoint: str, parameters: dict[str, Any], parse: Callable[[Any], _Parsed]) -> _Parsed:
        """The `data` of the server's answer, as `parse` reads it."""
        request = Request(f"{self._api}/{endpoint}?{urlencode(parameters)}")
        if self._authorization:
            request.add_unredirected_header("Authorization", self._authorization)
        try:
            status, reached, body = self._send(request)
        except (OSError, HTTPException, ValueError) as error:
            cause = (
                error.reason if isinstance(error, URLError) and isinstance(error.reason, OSError) else error
            )
            if isinstance(cause, TimeoutError):
                raise Error(f"{self.address} did not answer in {TIMEOUT:g} s; try a shorter time.") from None
            raise Error(f"Cannot reach {self.address}: {self._quoted(cause_of(cause))}.") from None
        try:
            answer = dict(json.loads(body))
        except (ValueError, TypeError):
            answer = {}
        if answer.get("status") == "success":
            self.warnings += map(self._quoted, answer.get("warnings") or ())
            with suppress(KeyError, TypeError, ValueError, AttributeError):
                return parse(answer["data"])
        if reached != request.full_url:
            raise Error(
                f"{self.address} redirects to {self._quoted(urlsplit(reached).hostname)}, which gave no data. "
                "Credentials do not follow a redirect: give the final address, or, if that is a login page, "
                f"set {TOKEN_VARIABLE}."
            )
        if status in (401, 403):
            remedy = (
                "check that the credentials are current"
                if self._authorization
                else f"set {TOKEN_VARIABLE} to a bearer token"
            )
            raise Error(f"{self.address} refused access (HTTP {status}); {remedy}.")
        if "error" in answer:
            raise Error(f"{self.address} refused the query: {self._quoted(answer['error'])}.")
        if status >= 429:
            raise Error(f"{self.address} is overloaded or failing (HTTP {status}); try again later.")
        raise Error(
            f"{self.address} does not answer as Prometheus does (HTTP {status}). Give the address under which "
            "/api/v1 lies, not that of a Grafana dashboard or of the exporter itself."
        )

    def series(self, matchers: list[str], start: float, end: float) -> list[dict[str, str]]:
        """The labels of dcgm-exporter's series that match, and that may have samples at that time."""
        asked = {"match[]": _selector([_ANY_METRIC, *matchers]), "start": start, "end": end}
        return self.ask("series", asked, lambda data: [one for one in data or () if one[NAME]])

    def samples(self, selector: str, seconds: int, until: float) -> list[ExporterSeries]:
        """The stored samples of the last `seconds` before `until`."""
        asked = {"query": f"{selector}[{seconds}s]", "time": until}
        return self.ask("query", asked, lambda data: list(map(series_of_result, data["result"])))

    def _send(self, request: Request) -> tuple[int, str, bytes]:
        """The answer's status, the address that gave it, and its body."""
        deadline, body = time.monotonic() + TIMEOUT, bytearray()
        try:
            response = urlopen(request, timeout=TIMEOUT)
        except HTTPError as refusal:
            response = refusal
        with response:
            while part := response.read1(MIB):
                body += part
                if time.monotonic() > deadline:
                    raise TimeoutError
        return response.status, response.url, bytes(body)

    def _quoted(self, words: object) -> str:
        """Another program's words, without our credentials, which a proxy may repeat."""
        text = " ".join(str(words).split())
        for secret in filter(None, self._secrets):
            text = text.replace(secret, "***")
        return text[:300]


def _find_series(
    server: _Server, labels: dict[str, str], start: float, end: float
) -> tuple[list[str], list[dict[str, str]]]:
    """A matcher for each label, in the spelling that this server uses, and the labels of the series that match."""
    matchers: list[str] = []
    listed = [] if labels else server.series([], start, end)
    for label, value in labels.items():
        test = (
            f"=~{json.dumps(value[1:], ensure_ascii=False)}"
            if value.startswith("~")
            else f"={json.dumps(value, ensure_ascii=False)}"
        )
        for name in spellings(label):
            if listed := server.series([*matchers, name + test], start, end):
                matchers.append(name + test)
                break
        else:
            if any(server.series([*matchers, name + test], 0, time.time()) for name in spellings(label)):
                raise _no_samples(server, start, end)
            if others := server.series(matchers, start, end):
                raise no_such_label(server.address, label, value, others)
            break
    if listed:
        return matchers, listed
    raise Error(
        f"{server.address} has no DCGM_FI_ series from {_written(start)} to {_written(end)}. "
        "It may not collect from dcgm-exporter, or may not keep data for so long."
    )


def _fetch_samples(
    server: _Server, selector: str, start: float, end: float, page: int
) -> list[ExporterSeries]:
    """Each series once for each page of `page` seconds in which it has samples."""
    found, count = [], 0
    # Prometheus counts in milliseconds. Whether a range includes its start depends on the release, so each page
    # asks for a little more than it keeps.
    edges = np.unique(np.r_[np.arange(start - 0.001, end, page), end].round(3))
    for after, until in pairwise(edges.tolist()):
        for series in server.samples(selector, math.ceil(until - after) + 1, until):
            if (kept := series.times > after).any():
                found.append(ExporterSeries(series.labels, series.times[kept], series.cells.filter(kept)))
                count += int(kept.sum())
        if count > MAX_POINTS:
            raise Error(f"The series have over {MAX_POINTS:,} points; give more labels= or a later start=.")
    return found


def _selector(matchers: list[str]) -> str:
    return "{" + ",".join(matchers) + "}"


def _no_samples(server: _Server, start: float, end: float) -> Error:
    return Error(
        f"{server.address} has such series, but no samples from {_written(start)} to {_written(end)}; "
        "change start= or end=."
    )


def _seconds(moment: Moment, name: str, now: float) -> float:
    """The Unix time of a moment as users give it. A time without a zone is local, as in the output of sacct."""
    if isinstance(moment, timedelta):
        return now - abs(moment.total_seconds())
    if isinstance(moment, datetime):
        return pd.Timestamp(moment).to_pydatetime(warn=False).timestamp()
    text = f"{float(moment):f}" if isinstance(moment, Real) else str(moment).strip()
    if re.fullmatch(r"now|(now)?-?(\d{1,5}(\.\d+)?[smhdw])+", text):
        return max(
            0, now - sum(float(count) * _SECONDS[unit] for count, unit in re.findall(r"([\d.]+)(\w)", text))
        )
    if re.fullmatch(r"[1-3]\d{9}(\d{3})?(\.\d+)?", text):
        return float(text) / (1000 if float(text) > 1e12 else 1)  # Grafana's addresses have milliseconds.
    if re.match(r"20\d\d-\d\d-\d\d", text):
        with suppress(ValueError):
            return _seconds(pd.Timestamp(text), name, now)
    raise Error(f"{name}= must be a time such as '-2h', '2026-03-14 09:00' or a Unix time, not {moment!r}.")


def _written(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(seconds))

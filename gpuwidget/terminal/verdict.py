"""The upper part of a frame: what is shown, what is wrong, what holds the run back, and where its time goes."""

from typing import Any

from rich.text import Text

from gpuwidget.live.diagnosis import SHORTEST_CELL
from gpuwidget.terminal.charts import bar, chart, time_axis
from gpuwidget.terminal.devices import describe_devices
from gpuwidget.terminal.lines import aligned, cut, plain, shortened, spread, wrapped
from gpuwidget.terminal.store import Store
from gpuwidget.units import quantity, speed

_STATES = {
    "live": ("live", "green"),
    "finished": ("finished", "bold"),
    "failed": ("failed", "bold red"),
    "interrupted": ("interrupted", "bold yellow"),
    "running": ("a copy, saved in mid-run", "bold"),
    "waiting": ("no GPU", "yellow"),
}
_PARTS = {
    "compute": ("compute", "green"),
    "evaluate": ("evaluation", "cyan"),
    "checkpoint": ("checkpoints", "yellow"),
    "python": ("Python", "yellow"),
    "io": ("I/O", "yellow"),
    "gpu_call": ("kernel launches", "yellow"),
    "peers": ("other ranks", "magenta"),
    "startup": ("start-up", "blue"),
    "unknown": ("unknown", "dim"),
}
_SMALLEST_SHARE = 0.02
_FEWEST_BARS = 4
_LABEL_WIDTH = len("Speed  ")


def heading(store: Store, width: int) -> Text:
    """The run's name and devices on the left, and how it stands on the right."""
    status = store.status
    names = [status["label"], describe_devices(store), status["job"] and f"job {status['job']}"]
    if store.stale_seconds:
        state = plain(f" STALE: no sample for {_duration(store.stale_seconds)} ", "bold reverse yellow")
    else:
        state = plain(*_STATES.get(status["state"], (status["state"], "yellow")))
        state += plain(f" {'after' if store.over else 'for'} {_duration(store.now)}" * (store.now >= 1))
    return spread(plain(" · ".join(filter(None, names)), "bold"), state, width)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else quantity(seconds, "s")


def alerts(store: Store, width: int, room: int) -> list[Text]:
    """What must be said before any figure: that it is simulated, how the run died, and any trouble."""
    status = store.status
    lines = [plain("Simulated data, not a real GPU", "magenta")] if status["simulated"] else []
    if ending := status["ending"]:
        lines += wrapped(ending[0], width, "bold red") + wrapped(" ".join(ending[1:]), width, "red")
    unmeasured = (unit["noActivity"] for unit in store.units if not store.activity(unit))
    notices = list(status["notices"])
    notices += [why for why in dict.fromkeys(unmeasured) if why and not any(why in one for one in notices)]
    return shortened(lines + [line for one in notices for line in wrapped(one, width, "yellow")], room, width)


def findings(store: Store, width: int, room: int) -> list[Text]:
    """The findings, the most important first, and the forecast. Short of room, each finding keeps its headline."""
    diagnosis = store.status["diagnosis"]
    if not diagnosis or not store.units or room < 1:
        return []
    if store.only_others_work:
        return shortened(wrapped("No process of yours is on these devices.", width), room, width)
    found = diagnosis["findings"]
    forecast = wrapped(diagnosis["forecast"] or "", width, "dim")
    if not found:
        return shortened(_no_finding(store, diagnosis["subject"], width) + forecast, room, width)
    heads = [_headline(one, width) for one in found]
    heads[0] = _with_subject(heads[0], diagnosis["subject"], width)
    spare, lines = room - sum(map(len, heads)), []
    for head, one in zip(heads, found, strict=True):
        reasons = wrapped(f"{one['evidence']} {one['advice']}".strip(), width, indent="  ")
        if len(reasons) > spare:  # What to do matters more than how it is known.
            reasons = shortened(wrapped(one["advice"], width, indent="  "), spare, width)
        lines += head + reasons
        spare -= len(reasons)
    return shortened(lines + (forecast if len(forecast) <= spare else []), room, width)


def _no_finding(store: Store, subject: str, width: int) -> list[Text]:
    """Where little could be judged, to say that nothing was found would read as all being well."""
    if not subject or store.now < SHORTEST_CELL:
        return [] if store.over else wrapped("Too early for findings.", width, "dim")
    measured = all(store.activity(unit) and not unit["trouble"] for unit in store.units if unit["working"])
    return _with_subject([plain("No finding.")], subject, width) if measured else []


def _with_subject(lines: list[Text], subject: str, width: int) -> list[Text]:
    """Name the time that these lines are about, beside the first that has room."""
    words = plain(subject, "dim")
    for place, line in enumerate(lines):
        if line.cell_len + words.cell_len + 2 <= width:
            return [*lines[:place], spread(line, words, width), *lines[place + 1 :]]
    return [*lines, spread(Text(), words, width)]


def _headline(finding: dict[str, Any], width: int) -> list[Text]:
    lines = wrapped(finding["headline"], width, "bold yellow")
    if finding["where"] and finding["text"]:
        lines.append(cut(plain(f"  {finding['where']}  ", "cyan") + plain(finding["text"], "bold"), width))
    return lines


def work(store: Store, width: int, room: int, *, whole_run: bool) -> list[Text]:
    """The speed with its history, and where the time goes."""
    lines = _speed(store, width, whole_run=whole_run)
    if time := (store.status["diagnosis"] or {}).get("time"):
        lines += _time(time, width, room - len(lines))
    if not lines and store.status["mode"] == "remote" and not store.over and not store.only_others_work:
        lines = [plain("The speed and the slow line show only for a run under gpuwidget record.", "dim")]
    return lines[:room]


def _speed(store: Store, width: int, *, whole_run: bool) -> list[Text]:
    rate, unit = store.speed
    if unit is None:
        return []
    label = plain("Speed".ljust(_LABEL_WIDTH), "dim") + cut(plain(speed(rate, unit).ljust(22), "bold"), 30)
    axis = time_axis(store, width - label.cell_len - len("  last 120 s"), whole_run=whole_run)
    history = chart(store.speeds.levels("speed", axis.edges), None, "cyan")[0]
    return [spread(label + history, plain(axis.words, "dim"), width)]


def _time(time: dict[str, Any], width: int, room: int) -> list[Text]:
    """A bar for each of the largest parts, or short of room their shares on one line."""
    parts = [part for part in time["parts"] if part["share"] >= _SMALLEST_SHARE]
    words = [_PARTS.get(part["part"], (part["part"], "yellow")) for part in parts]
    shares = [quantity(round(100 * part["share"]), "%") for part in parts]
    label, subject = plain("Time".ljust(_LABEL_WIDTH), "dim"), plain(time["subject"].lower(), "dim")
    if room < min(len(parts), _FEWEST_BARS):
        named = (plain(f"{name} {share}", style) for (name, style), share in zip(words, shares, strict=True))
        return [spread(label + plain(" · ").join(named), subject, width)]
    rows = [
        [
            plain(name.ljust(14)),
            plain(share.rjust(4)),
            bar(part["share"], width // 5, style),
            plain(part["where"] or "", "cyan"),
        ]
        for part, (name, style), share in zip(parts, words, shares, strict=True)
    ]
    lines = aligned(rows, numbers=[1]) if rows else []
    for line in lines:
        line.rstrip()
    return [
        plain(" " * _LABEL_WIDTH) + line if place else spread(label + line, subject, width)
        for place, line in enumerate(lines)
    ]

"""The lower part of a frame: the devices as a table or a grid, the processes on them, and larger charts."""

import math
from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from gpuwidget.metrics import METRICS
from gpuwidget.terminal.charts import chart, time_axis
from gpuwidget.terminal.lines import GAP, aligned, column_widths, counted, cut, plain, spread
from gpuwidget.terminal.store import Device, Store
from gpuwidget.units import DASH, quantity

_TAGS = {"straggler": "lags", "awaited": "others wait", "no_sampler": "no sampler"}
"""The words for those codes of a trouble or a flag that are no words themselves."""
_OPTIONAL_COLUMNS = ("power", "tensor_active", "temperature", "dram_active")
"""As many of these as leave room for the history are shown."""
_NARROWEST_HISTORY, _ROOMY_HISTORY = 10, 20
_LONGEST_NAME = 24
_MOST_CHARTED = 2
_TALLEST_CHART = 8
_SHORTEST_CHARTED_SECONDS = 5.0


def describe_devices(store: Store) -> str:
    """Such as "H100 80GB", "56 slices of A100 40GB" or "3 nodes · 6 × H100 80GB"."""
    units = store.units
    kinds = {(unit["kind"], store.board(unit)["model"]) for unit in units}
    nodes = len({unit["node"] for unit in units})
    if not units:
        return ""
    if len(kinds) > 1:
        what = counted(len(units), "device")
    elif units[0]["kind"] == "slice":
        what = f"{counted(len(units), 'slice')} of {store.board(units[0])['model']}"
    else:
        what = f"{len(units)} × " * (len(units) > 1) + units[0]["model"]
    node = store.status["mode"] != "saved" and units[0]["node"]  # A log's node has a made-up name.
    return " · ".join(filter(None, [f"{nodes} nodes" if nodes > 1 else node, what]))


def _names(units: Sequence[Device]) -> dict[str, str]:
    """By id, such as "GPU 0", "0/1 1g.10gb" or "node7 GPU 0"."""
    several_nodes = len({unit["node"] for unit in units}) > 1

    def name(unit: Device) -> str:
        own = (
            f"{_index(unit)} {unit['profile'] or 'slice'}"
            if unit["kind"] == "slice"
            else f"GPU {_index(unit)}"
        )
        return f"{unit['node']} {own}" if several_nodes else own

    return {unit["id"]: name(unit) for unit in units}


def _index(device: Device) -> str:
    return str(device["number"] if device["index"] is None else device["index"])


def _tag(store: Store, device: Device) -> Text:
    """The word for what is wrong with a device, if anything is."""
    trouble = device["trouble"] or store.board(device)["trouble"]
    flag = (store.status["diagnosis"] or {}).get("flagged", {}).get(device["id"])
    code = trouble or (flag if flag and not store.only_others_work else "")
    return plain(_TAGS.get(code, code), "red" if trouble else "yellow")


def _has_my_process(device: Device) -> bool:
    return any(process["mine"] for process in device["processes"] or ())


def _drawn_metric(store: Store, device: Device) -> str:
    """A slice of an A100 tells nothing of its activity, so its memory is drawn."""
    return store.activity(device) or "mem_used"


def _label(metric: str) -> str:
    return METRICS["gpu_util" if metric == "engine_active" else metric].label


def _drawn_label(store: Store, units: Sequence[Device]) -> str:
    """A name for what the histories of these devices show."""
    return " or ".join(dict.fromkeys(_label(_drawn_metric(store, unit)) for unit in units))


def _top(device: Device, metric: str) -> float | None:
    top = METRICS[metric].top
    return device[top] if isinstance(top, str) else top


def _history(
    store: Store, device: Device, metric: str, size: tuple[int, int], *, whole_run: bool
) -> list[Text]:
    """`size` is the chart's width and height."""
    levels = store.series(device).levels(metric, time_axis(store, size[0], whole_run=whole_run).edges)
    return chart(levels, _top(device, metric), "blue" if metric == "mem_used" else "green", size[1])


def _reading(store: Store, device: Device, metric: str | None) -> str:
    value, unit = store.value(device, metric), METRICS[metric or "gpu_util"].unit
    return "<1 %" if unit == "%" and 0 < value < 1 else quantity(value, unit)


def _memory(store: Store, device: Device) -> str:
    used, total = _reading(store, device, "mem_used"), quantity(device["mem_total"], "B")
    if DASH in (used, total):
        return used
    return f"{used.removesuffix(total[-4:])}/{total}"


def devices(store: Store, width: int, room: int, *, whole_run: bool) -> list[Text]:
    """A row for each device, or a grid if they are too many. Those that matter least are left out of a long grid."""
    units = store.units
    if not units or room < 2:
        return []
    if len(units) < room or len(units) == 1:
        lines = _table(store, units, width, whole_run=whole_run)
        if store.over:
            note = (
                "Means of the whole run, and peak memory."
                if store.shows_means
                else "The last values before the end."
            )
            lines.append(plain(note, "dim"))
        return lines[:room]
    return _grid(store, units, width, room, whole_run=whole_run)


def _table(store: Store, units: Sequence[Device], width: int, *, whole_run: bool) -> list[Text]:
    names, sliced = _names(units), any(unit["kind"] == "slice" for unit in units)

    def column(title: str, cells: Sequence[str], narrowest: int = 5) -> list[Text]:
        return [plain(title.rjust(narrowest), "dim"), *map(plain, cells)]

    def of_metric(metric: str) -> list[Text]:
        short = {"temperature": "Temp", "power": "Board power" if sliced else "Power"}.get(
            metric, _label(metric)
        )
        return column(short, [_reading(store, unit, metric) for unit in units])

    def is_measured(metric: str) -> bool:
        return any(metric in store.series(one).seen for unit in units for one in (unit, store.board(unit)))

    first = [plain("Device", "dim")]
    first += [cut(plain(names[unit["id"]], "bold" * _has_my_process(unit)), _LONGEST_NAME) for unit in units]
    tags = [Text(), *(_tag(store, unit) for unit in units)]
    numbers = [
        of_metric("awake" if is_measured("awake") and not is_measured("sm_active") else "sm_active"),
        column("Busy", [_reading(store, unit, store.busy(unit)) for unit in units]),
        column("Memory", [_memory(store, unit) for unit in units], len("00.0/00.0 GiB")),
    ]

    def left_over(*more: list[Text]) -> int:
        widths = column_widths(list(zip(first, *numbers, *more, tags, strict=True)))
        return width - sum(one + len(GAP) for one in widths if one)

    for metric in filter(is_measured, _OPTIONAL_COLUMNS):
        if left_over(added := of_metric(metric)) < (
            _NARROWEST_HISTORY if metric == "power" else _ROOMY_HISTORY
        ):
            break
        numbers.append(added)
    history = [Text()] * len(first)
    if (columns := left_over()) >= _NARROWEST_HISTORY:
        words = time_axis(store, columns, whole_run=whole_run).words
        title = f"{_drawn_label(store, units)}, {words}"
        history = [plain(title if len(title) <= columns else words, "dim")]
        for unit in units:
            history += _history(store, unit, _drawn_metric(store, unit), (columns, 1), whole_run=whole_run)
    rows = list(zip(first, history, *numbers, tags, strict=True))
    return aligned(rows, numbers=range(2, 2 + len(numbers)))


def _grid(store: Store, units: Sequence[Device], width: int, room: int, *, whole_run: bool) -> list[Text]:
    """A line for the slices of each board, and for the whole GPUs of each node."""
    several_nodes = len({unit["node"] for unit in units}) > 1
    groups: dict[str, list[Device]] = {}
    for unit in units:
        board = (
            f"GPU {_index(store.board(unit))}" if unit["kind"] == "slice" else "" if several_nodes else "GPUs"
        )
        groups.setdefault(f"{unit['node'] if several_nodes else ''} {board}".strip(), []).append(unit)
    labels = {name: cut(plain(name), _LONGEST_NAME) for name in groups}
    inner = width - max(label.cell_len for label in labels.values()) - 1
    in_line = max(1, min(max(map(len, groups.values())), inner // len("█100! ")))
    rows = [
        (name, group[at : at + in_line])
        for name, group in groups.items()
        for at in range(0, len(group), in_line)
    ]

    def concern(row: int) -> tuple[bool, bool]:
        return any(_tag(store, unit) for unit in rows[row][1]), any(map(_has_my_process, rows[row][1]))

    kept = len(rows) if len(rows) < room else room - 2
    shown = [rows[row] for row in sorted(sorted(range(len(rows)), key=concern, reverse=True)[:kept])]
    columns = max(1, inner // in_line - len("100! "))

    def cell(unit: Device) -> Text:
        metric = _drawn_metric(store, unit)
        percent = 100 * store.value(unit, metric) / (_top(unit, metric) or math.nan)
        tag, history = _tag(store, unit), _history(store, unit, metric, (columns, 1), whole_run=whole_run)[0]
        number = DASH if math.isnan(percent) else "<1" if 0 < percent < 1 else f"{percent:.0f}"
        style = "bold" * _has_my_process(unit)
        return Text.assemble(
            history, plain(number.rjust(3), style), plain("!" if tag else " ", "bold yellow"), " "
        )

    words = time_axis(store, columns, whole_run=whole_run).words
    tags = dict.fromkeys(tag.plain for unit in units if (tag := _tag(store, unit)))
    title = f"{_drawn_label(store, units)}: {words}, and {'overall' if store.shows_means else 'latest'} in %"
    lines = [spread(plain(title, "dim"), plain(f"! {', '.join(tags)}" * bool(tags), "yellow"), width)]
    for name, row in shown:
        margin = " " * (width - inner - labels[name].cell_len)
        lines.append(Text.assemble(labels[name], margin, *map(cell, row)))
    if hidden := len(units) - sum(len(row) for _, row in shown):
        lines.append(plain(f"and {counted(hidden, 'more device')}", "dim"))
    return lines


def processes(store: Store, room: int) -> list[Text]:
    """A row for each process, mine first. Those that find no room are counted."""
    units, names = store.units, _names(store.units)
    listed = [(unit, process) for unit in units for process in unit["processes"] or ()]
    if not listed:
        unknown = any(unit["processes"] is None for unit in units)
        return [plain(f"Processes  {DASH if unknown else 'none'}", "dim")][: room if units else 0]
    whose = {True: "mine", None: "owner unknown", False: "other"}
    listed.sort(key=lambda pair: (list(whose).index(pair[1]["mine"]), -(pair[1]["memory"] or 0)))
    shown = listed if len(listed) < room else listed[: max(0, room - 2)]
    rows = [[plain(title, "dim") for title in ("Process", "PID", "Device", "Memory", "")]] if shown else []
    for unit, process in shown:
        cells = process["name"] or DASH, process["pid"], names[unit["id"]], quantity(process["memory"], "B")
        style = "" if process["mine"] else "dim"
        rows.append([cut(plain(cell, style), _LONGEST_NAME) for cell in (*cells, whose[process["mine"]])])
    lines = aligned(rows, numbers=[1, 3]) if rows else []
    if rest := Counter(whose[process["mine"]] for _, process in listed[len(shown) :]):
        counts = ", ".join(f"{count} {word}" for word, count in rest.items())
        lines.append(plain(f"{'More processes' if shown else 'Processes'}: {counts}", "dim"))
    return lines[:room]


def large_charts(store: Store, width: int, room: int, *, whole_run: bool) -> list[Text]:
    """Fills spare room with the activity and the memory of one device, or the activity of two."""
    units = [unit for unit in store.units if unit["working"]]
    if not 0 < len(units) <= _MOST_CHARTED:
        return []
    drawn = [(unit, _drawn_metric(store, unit)) for unit in units]
    drawn += [(units[0], "mem_used")] if len(units) == 1 and drawn[0][1] != "mem_used" else []
    height, columns = min(_TALLEST_CHART, room - 1), (width + len(GAP)) // len(drawn) - len(GAP) - 1
    if height < 3 or columns < _ROOMY_HISTORY or store.now < _SHORTEST_CHARTED_SECONDS:
        return []
    words, names = time_axis(store, columns, whole_run=whole_run).words, _names(store.units)
    charts = []
    for unit, metric in drawn:
        top = _top(unit, metric)
        scale = f" of {quantity(top, 'B')}" if top and metric == "mem_used" else ""
        title = f"{names[unit['id']]} " * (len(store.units) > 1) + f"{_label(metric)}{scale}, {words}"
        lines = _history(store, unit, metric, (columns, height), whole_run=whole_run)
        charts.append([cut(plain(title, "dim"), columns + 1), *(line + plain("│", "dim") for line in lines)])
    return aligned(list(zip(*charts, strict=True)))

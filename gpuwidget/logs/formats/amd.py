"""AMD's two tools: `amd-smi monitor` or `metric` with `--csv`, and `rocm-smi --csv`, also as LUMI's script saves it."""

import numpy as np
import pyarrow.compute as pc

from gpuwidget.logs.columns import Heading, columns_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.identity import later_parts
from gpuwidget.logs.log import Log, tabular_log
from gpuwidget.logs.numbers import parse_numbers
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import LogText, matches
from gpuwidget.units import MIB

_GPU = r'(^|[,;\t|])[\s"]*gpu[\s"]*([,;\t|]|$)'
_AMD_MEASURE = (
    r"\b(gfx(_activity|_usage|_0_clk)?|power_usage|(\w+_)?socket_power|hotspot(_temperature)?"
    r"|vram_used|used_vram|fb_used)\b"
)
AMD_SMI_HEADER = rf"{_GPU}.*{_AMD_MEASURE}|{_AMD_MEASURE}.*{_GPU}"

_DEVICE = r'\bdevice[\s"]*([,;\t|]|$)'
_ROCM_MEASURE = (
    r"(gpu[ _](memory |mem_)?use\b|gpu_use_|gpu memory|\(sensor |package power|vram[ _]|power_watts"
    r"|sclk clock)"
)
ROCM_SMI_HEADER = rf"{_DEVICE}.*{_ROCM_MEASURE}|{_ROCM_MEASURE}.*{_DEVICE}"

_LUMI_INTERVAL = 30.0
_SECOND_DIE = "No power reading: on an MI250, the first die reports for both."


def read_amd_smi(text: LogText, hints: Hints) -> Log:
    """Read amd-smi's GPUs, whether each has its own row or they share one."""
    # Old releases do not quote their lists, whose commas would shift the columns after them.
    text = text.replacing(r"\[[^\[\]]*\]", "list").without(r"^.*'CTRL' \+ 'C'.*")
    table = LogTable(text, AMD_SMI_HEADER)
    keys = {heading.key for heading in table.layouts[0]}
    if "hotspot" in keys:  # `mem` is activity in `monitor`, but in `metric` it is the memory's temperature.
        table.layouts = [
            [h._replace(unit="c") if h.key == "mem" else h for h in layout] for layout in table.layouts
        ]
    rows = table.read(columns_of("amd-smi"))
    # Later releases of `monitor` print GiB. No GPU has as little as 500 MiB, and none as much as 500 GiB.
    if {"mem_used", "mem_total"} <= {*rows} and "vramtotal" in keys and rows["mem_total"].max() < 500 * MIB:
        rows[["mem_used", "mem_total"]] *= 1024
    doubled = later_parts(rows)
    interval = text.echoed_number(r"amd-smi\b.*\s(?:-w|--watch)")
    log = tabular_log(table, rows, "amd-smi", "amd", interval=interval, doubled=doubled)
    if doubled.any():
        log.notes.append(
            "Only the first partition (xcp) of each GPU was read, so that no board counts twice."
        )
    _drop_unmetered_power(log)
    return log


def read_rocm_smi(text: LogText, hints: Hints) -> Log:
    """Read rocm-smi's cards, under its own header or LUMI's."""
    text = text.replacing(r"\((\d+mhz)\)", r"\1")  # Clocks are printed in brackets.
    table = LogTable(text, ROCM_SMI_HEADER)
    from_lumi = _name_lumi_columns(table)
    log = tabular_log(table, table.read(columns_of("rocm-smi")), "rocm-smi", "amd")
    _drop_unmetered_power(log)
    if from_lumi:
        log.usual_interval = _LUMI_INTERVAL
        if not (hints.interval or hints.duration):
            log.notes.append(
                "In a job on several nodes, LUMI's script writes each sample more than once; give duration=."
            )
    return log


def _drop_unmetered_power(log: Log) -> None:
    """The second die of an MI250 prints 0 W or N/A however hard it works, so its power is unknown."""
    if "power" not in log.rows:
        return
    peaks = log.rows.groupby("device")["power"].max()
    unmetered = peaks.index[~(peaks > 0)]
    log.rows = log.rows.assign(power=log.rows["power"].mask(log.rows["device"].isin(unmetered)))
    log.reasons |= {(log.devices[n].id, name): _SECOND_DIE for n in unmetered for name in ("power", "energy")}
    if 0 < len(unmetered) < len(peaks):
        log.notes.append("Some devices report no power. On an MI250, the first die's power is that of both.")


def _name_lumi_columns(table: LogTable) -> bool:
    """Complete the header if LUMI's job script wrote the table, and say whether it did.

    That script takes its header from --showuse alone, and its rows from --showuse --showmemuse.
    """
    header = [heading for heading in table.layouts[0] if heading.key]
    if [heading.key for heading in header] not in (["device", "gpuuse"], ["device", "gpuuse", "gfxactivity"]):
        return False
    cards = table.split(table.text.lines.filter(matches(table.text.lines, r'^[\s"]*card\d')))
    widths = np.diff(cards.offsets.to_numpy())
    width = int(np.bincount(widths, minlength=1).argmax())
    beyond = [pc.list_element(cards.filter(widths == width), n) for n in range(len(header), min(width, 12))]
    extra = sum(bool(matches(cells, r"\S").any()) for cells in beyond)
    if not 0 < extra <= 4:
        return False
    # From ROCm 6.1.2, the first added column is the memory's fullness and the second is its activity.
    # Before that, the first is the activity and the second is a counter, which passes 100.
    newer = extra == 4
    if extra == 3:
        second, third = (parse_numbers(cells, "B", "").values for cells in beyond[1:3])
        newer = bool((second <= 100).any() and not (second > 100).any() and third.any())
    added = [f"column {len(header) + n + 1}" for n in range(extra)]
    added[newer] = "GPU memory use"
    table.layouts = [[*header, *map(Heading.parse, added)] for _ in table.layouts]
    return True

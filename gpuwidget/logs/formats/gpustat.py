"""The text that `gpustat` prints, once or in a loop."""

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuwidget.errors import Error
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Layout, Log, tabular_log
from gpuwidget.logs.text import LogText, extract
from gpuwidget.units import MIB

_NUMBER = r"\d{1,9}|\?\??"
HEADER = rf"\[\d+\][^|]*\|?\s*({_NUMBER})\s*[^\w\s|]{{1,2}}C,.*%.*\|"
"""gpustat has no header that names its columns, so a GPU's row identifies the format."""

# The parts that options add are optional: the fan (-F), the codecs (-e) and the power (-P).
_ROW = (
    rf"\[(?P<index>\d{{1,4}})\]\s*(?:(?P<name>[^|]*?)\s*\|)?\s*(?P<temperature>{_NUMBER})\s*[^\w\s|]{{1,2}}C,"
    rf"\s*(?P<fan>(?:{_NUMBER})\s*%,)??\s*(?P<gpu_util>{_NUMBER})\s*%\s*(?P<codecs>\([^()]*\))?"
    rf"(?:,\s*(?P<power>{_NUMBER})\s*(?:/\s*(?P<power_limit>{_NUMBER}))?\s*W?)?\s*"
    rf"\|\s*(?P<mem_used>{_NUMBER})\s*/\s*(?P<mem_total>{_NUMBER})\s*Mi?B[\s|]*(?P<processes>\w?)"
)
_TITLE = r'^[\s"]*(?P<node>[\w.-]+)\s{2,}(?P<time>\S.*?\d:\d\d:\d\d.*?)(?:\s+(?:\d{3}\.[\d.]+|N/A))?[\s",;]*$'
_SCALES = {"gpu_util": 1, "temperature": 1, "power": 1, "power_limit": 1, "mem_used": MIB, "mem_total": MIB}


def read(text: LogText, hints: Hints) -> Log:
    """Read each GPU's row, with the host and the time from the title above its round."""
    found, titles = extract(text.lines, _ROW), extract(text.lines, _TITLE)
    if found.empty:
        raise Error(f"{text.path} looks like gpustat's output but has no whole row for a GPU.")
    rows = (
        found[["line", "index", "name"]].mask(found == "").astype({"index": "category", "name": "category"})
    )
    for name, scale in _SCALES.items():
        if (found[name] != "").any():
            rows[name] = scale * pd.to_numeric(found[name], errors="coerce").astype(float)
    if len(titles):
        above = titles.iloc[(np.searchsorted(titles["line"], rows["line"]) - 1).clip(0)]
        rows["node"] = pd.Categorical(above["node"])
        rows["time"] = pd.arrays.ArrowExtensionArray(pa.array(list(above["time"]), pa.string()))
    unread = [name for name in ("fan", "codecs", "processes") if (found[name] != "").any()]
    interval = text.echoed_number(r"gpustat\b.*\s(?:-i|--interval|--watch)")
    layout = Layout(text, titles["line"].to_numpy(), unread=unread)
    return tabular_log(layout, rows, "gpustat", "nvidia", interval=interval)

"""`xpu-smi dump`."""

import pandas as pd

from gpuwidget.logs.columns import columns_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.log import Log, tabular_log
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import LogText

_MEASURE = r"(gpu [a-z ]+\(|all gpu engines|engine[a-z\d ]*\(%\))"
HEADER = rf"\bdevice ?id\b.*{_MEASURE}|{_MEASURE}.*\bdevice ?id\b"


def read(text: LogText, hints: Hints) -> Log:
    """Read its cards, or their tiles."""
    table = LogTable(text, HEADER)
    rows = table.read(columns_of("xpu-smi"))
    tiled = rows["part"].notna() if "part" in rows else pd.Series(False, index=rows.index)
    # Each tile is a device of its own, unless the log also has the whole card's rows.
    doubled = tiled & rows["index"].isin(rows["index"][~tiled])
    if tiled.any():
        card = rows["index"].astype(object)
        rows["index"] = card.mask(tiled, card + "-tile" + rows["part"].astype(object)).astype("category")
    return tabular_log(table, rows, "xpu-smi", "intel", doubled=doubled)

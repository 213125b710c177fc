"""`nvidia-smi dmon`."""

from gpuwidget.logs.columns import columns_of
from gpuwidget.logs.hints import Hints
from gpuwidget.logs.identity import later_parts
from gpuwidget.logs.log import Log, tabular_log
from gpuwidget.logs.table import LogTable
from gpuwidget.logs.text import LogText

TOOL = "nvidia-smi dmon"
_GAP = r'[\s,;|"]+'
_START = rf'^[\s,;"]*#?[\s,;"]*((date|time){_GAP})*gpu{_GAP}'
_SLICE_COLUMNS = rf"((vgpu|mig|mig_?id|[gc]i|[gc]i_?id){_GAP})*"
HEADER = rf"{_START}{_SLICE_COLUMNS}(pwr|[gm]?temp|sm{_GAP}mem|mclk|pviol|fb|sbecc|rxpci|gract|smutil)\b"
PMON_HEADER = rf"{_START}pid{_GAP}type\b"
_UNITS_LINE = rf'^[\s,;"]*#?[\s,;"]*((yyyymmdd|hh:mm:ss){_GAP})*idx\b.*'


def read(text: LogText, hints: Hints) -> Log:
    """Read its columns, with a slice for each GPU instance that it lists."""
    table = LogTable(text.without(_UNITS_LINE), HEADER, spaced=True)
    rows = table.read(columns_of(TOOL))
    doubled = later_parts(rows) if "part" in rows else None  # Each compute instance repeats its GPU instance.
    interval = text.echoed_number(r"dmon\b.*\s(?:-d|--delay)")
    return tabular_log(table, rows, TOOL, "nvidia", interval=interval, doubled=doubled)

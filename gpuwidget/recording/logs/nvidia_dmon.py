"""`nvidia-smi dmon`."""

from gpuwidget.recording.logs.hints import Hints
from gpuwidget.recording.logs.log import WRAPPER_FIELDS, Log, tabular_log
from gpuwidget.recording.logs.table import Field, Table
from gpuwidget.recording.logs.text import Text

_GAP = r'[\s,;|"]+'
_START = rf'^[\s,;"]*#?[\s,;"]*((date|time){_GAP})*gpu{_GAP}'
HEADER = rf"{_START}(pwr|[gm]?temp|sm{_GAP}mem|mclk|pviol|fb|sbecc|rxpci|gract|smutil)\b"
PMON_HEADER = rf"{_START}pid{_GAP}type\b"
_UNITS_LINE = rf'^[\s,;"]*#?[\s,;"]*((yyyymmdd|hh:mm:ss){_GAP})*idx\b.*'

_FIELDS = (
    *WRAPPER_FIELDS,
    Field("index", "gpu", pattern=r"^\d+$"),
    Field("power", "pwr", "w"),
    Field("temperature", "gtemp temp", "c"),
    Field("gpu_util", "sm", "%"),  # plain utilization, despite its name
    Field("mem_util", "mem", "%"),
    Field("sm_clock", "pclk", "mhz"),
    Field("mem_used", "fb", "mib"),
    # The columns of --gpm-metrics.
    Field("engine_active", "gract", "%"),
    Field("sm_active", "smutil", "%"),
    Field("sm_occupancy", "smocc", "%"),
    Field("tensor_active", "mmaact", "%"),
    Field("dram_active", "dram", "%"),
    Field("fp64_active", "fp64", "%"),
    Field("fp32_active", "fp32", "%"),
    Field("fp16_active", "fp16", "%"),
    Field("pcie_tx", "pcitx", "mib/s"),
    Field("pcie_rx", "pcirx", "mib/s"),
    Field("nvlink_tx", "nvltx", "mib/s"),
    Field("nvlink_rx", "nvlrx", "mib/s"),
    # -s t, which measures for only 20 ms, yields to those.
    Field("pcie_tx", "txpci", "mb/s"),
    Field("pcie_rx", "rxpci", "mb/s"),
)


def read(text: Text, hints: Hints) -> Log:
    table = Table(text.without(_UNITS_LINE), HEADER, spaced=True)
    log = tabular_log(table, table.read(_FIELDS), "nvidia-smi dmon", "nvidia")
    log.usual_interval = text.echoed_number(r"dmon\b.*\s(?:-d|--delay)") or log.usual_interval
    return log

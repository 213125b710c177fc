"""The names that logs give their columns, and what each one measures. Every reader looks names up here."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gpuwidget.logs.numbers import UNITS
from gpuwidget.metrics import METRICS
from gpuwidget.sources.dcgm import fields as dcgm

DEVICE_NUMBER = r"^(card|gpu[ _-]?|cuda:|nvidia)?\d{1,9}([.,]0+)?(e\+00)?$"
"""The ways in which tools, scripts and spreadsheets write a device's number."""
LINE_TARGETS = ("time", "date", "elapsed", "node")
"""These describe a whole line, even one on which several devices stand side by side."""
RATIOS = tuple(field.metric for field in dcgm.FIELDS if field.scale == 100)
"""The metrics that DCGM gives from 0 to 1."""
THROTTLE_FLAGS = {
    "swpowercap": 0x4,
    "hwslowdown": 0x8,
    "swthermalslowdown": 0x20,
    "hwthermalslowdown": 0x40,
    "hwpowerbrakeslowdown": 0x80,
}
"""nvidia-smi can give each bit of `throttle` a column of its own."""


class Heading(NamedTuple):
    """A column's name, in a form that does not depend on its spelling.

    "memory.used [MiB]" and "Memory_Used_MiB" both have the key "memoryused" and the unit "mib".
    """

    key: str
    unit: str | None = None
    device: str | None = None
    """The number in a name such as gpu2_util."""
    written: str = ""

    @classmethod
    def parse(cls, cell: str) -> "Heading":
        """Split a header's cell into its name, and the unit and the device's number if it has them."""
        name = re.sub(r"^dcgm_fi_(dev|prof)_|(?<=[tr]x)_bytes$", "", cell.strip().lower())
        number = re.search(r"(?<![a-z])gpu[ _.-]?(\d{1,2})(?![a-z\d])", name)
        name = name.replace(number[0], "gpu", 1) if number else name
        suffix = re.search(r"[\[(]([^\[\]()]*)[\])]$|[\s_.]([a-z]+)$|(%)$", name)
        unit = suffix[suffix.lastindex or 0].replace(" ", "") if suffix else None
        name, unit = (name[: suffix.start()], unit) if suffix and unit in UNITS else (name, None)
        key = re.sub(r"[\W_]", "", name)
        if number and key == "gpu":  # "GPU 0" says whose column it is, but not what it measures.
            key += number[1]
        return cls(key, unit, number and number[1], cell.strip())


class Column(NamedTuple):
    """A column that a log may have. Where several give one target, the first that has a value counts."""

    target: str
    """The metric, or the fact about the device or the line, that it gives. Empty for a column to leave unread."""
    keys: str
    """The `Heading.key` of each name that it goes by, separated by spaces."""
    unit: str | None = None
    """The unit of a number whose heading and cell name none. None for text."""
    pattern: str = ""
    """What its text must look like. A line with other text is not a row."""

    def positions(self, header: Sequence[Heading]) -> list[tuple[int, float]]:
        """Where it is in a header, each time with the factor that turns its numbers into the metric's unit.

        The unit must fit too: "Memory used (%)" is not the "memory used" that is measured in bytes.
        """
        dimensions = {UNITS[self.unit][0]} if self.unit else {None, "s"}
        keys = self.keys.split()
        # Where a header has both gpu_power and power, the second is something else's.
        with_gpu = [spelling for key in keys for spelling in (f"gpu{key}", f"{key}gpu")] if self.unit else []
        present = {heading.key for heading in header}
        for key in filter(present.__contains__, (*with_gpu, *keys)):
            units = {
                n: UNITS.get(heading.unit or self.unit or "", (None, 1.0))
                for n, heading in enumerate(header)
                if heading.key == key
            }
            if found := [(n, scale) for n, (dimension, scale) in units.items() if dimension in dimensions]:
                return found
        return []


# A measure is also known with "gpu" before or after its name, so "util" covers gpu_util and util.gpu.
_COMMON = (
    Column("time", "timestamp time datetime ts epoch unixtime timestamputc timeutc timestampiso walltime"),
    Column("time", "unixts tsunix timeunix timestampunix tunix epochtime tsutc datetimeutc isotime t"),
    Column("date", "date"),
    Column("elapsed", "elapsed elapsedtime", "s"),
    Column("node", "hostname host nodename node"),
    Column("index", "index gpuindex gpuidx gpuid idx", pattern=rf"{DEVICE_NUMBER}|^gpu-[\da-f-]{{8,}}$"),
    # A column with one of these names may also hold a model's name, or even the utilization.
    Column("possible_index", "gpu entityid entity deviceid deviceindex gpunum gpunumber card device"),
    Column("uuid", "uuid gpuuuid", pattern=r"^\S+$"),
    Column("pci_bus", "pcibusid gpubusid busid pcibus", pattern=r"^[\da-fx:.]+$"),
    Column("serial", "serial gpuserial"),
    Column("name", "gpuname gpumodel modelname devicename name"),
    Column("instance", "gpuiid giid gi gpuinstanceid gpuinstance"),
    Column("profile", "gpuiprofile migprofile profile"),
    Column("mig_mode", "migmodecurrent"),
    Column("mem_total", "memorytotal memtotal totalmemory fbtotal vramtotal totalvram fbttl", "mib"),
    Column("mem_free", "memoryfree memfree fbfree fbfre", "mib"),
    Column("mem_reserved", "memoryreserved fbreserved", "mib"),
    Column("power_limit", "enforcedpowerlimit", "w"),
    Column("power_limit", "powerlimit powercap powermgmtlimit", "w"),
    Column("gpu_util", "utilization util utilisation gpuusage gpuload gputl smutil smutilization", "%"),
    Column("mem_util", "memcopyutil mcutl", "%"),
    Column("mem_util", "utilizationmemory utilizationmem utilmemory utilmem", "%"),
    Column("mem_util", "memoryutilization memoryutil memutil", "%"),
    Column("mem_used", "memoryused memused usedmemory fbused fbusd vramused usedvram", "mib"),
    Column("engine_active", "grengineactive engineactive gractive gract", "%"),
    Column("sm_active", "smactive smactivity smact", "%"),
    Column("sm_occupancy", "smoccupancy smocc", "%"),
    Column("tensor_active", "pipetensoractive tensoractive tensoractivity tenso", "%"),
    Column("dram_active", "dramactive dramactivity drama", "%"),
    Column("fp64_active", "pipefp64active fp64active fp64a", "%"),
    Column("fp32_active", "pipefp32active fp32active fp32a", "%"),
    Column("fp16_active", "pipefp16active fp16active fp16a", "%"),
    Column("pcie_tx", "pcietx pcitx", "b/s"),
    Column("pcie_rx", "pcierx pcirx", "b/s"),
    Column("nvlink_tx", "nvlinktx nvltx", "b/s"),
    Column("nvlink_rx", "nvlinkrx nvlrx", "b/s"),
    Column("power", "powerdraw powerusage power", "w"),
    Column("power", "powerdrawaverage", "w"),
    Column("power", "powerdrawinstant", "w"),
    Column("energy", "totalenergyconsumption totec", "mj"),
    Column("temperature", "temperature temp tmptr", "c"),
    Column("sm_clock", "clockscurrentsm clockssm smclock clocksm smclk", "mhz"),
    Column("sm_clock", "clockscurrentgraphics clocksgr clocksgraphics", "mhz"),
    Column("throttle", "clockseventreasonsactive clocksthrottlereasonsactive"),
    Column("throttle", "clockseventreasons clockthrottlereasons dvcctr"),
    *(Column(flag, f"clockseventreasons{flag} clocksthrottlereasons{flag}") for flag in THROTTLE_FLAGS),
)


def _dcgmi_column(field: dcgm.Field) -> Column:
    dimension = METRICS[field.metric].unit if field.metric in METRICS else "B"
    unit = next((word for word, meaning in UNITS.items() if meaning == (dimension, field.scale)), None)
    return Column(field.metric, f"{field.header.lower()} {field.id}", unit)


# These names have their meaning or their unit only in one tool's output.
_BY_TOOL = {
    "nvidia-smi dmon": (
        Column("index", "gpu", pattern=DEVICE_NUMBER),
        Column("part", "ciid ci"),
        Column("power", "pwr", "w"),
        Column("temperature", "gtemp", "c"),
        Column("gpu_util", "sm", "%"),  # This is plain utilization, despite its name.
        Column("mem_util", "mem", "%"),
        Column("sm_clock", "pclk", "mhz"),
        Column("mem_used", "fb", "mib"),
        # --gpm-metrics adds these.
        Column("sm_active", "smutil", "%"),
        Column("tensor_active", "mmaact", "%"),
        Column("dram_active", "dram", "%"),
        Column("fp64_active", "fp64", "%"),
        Column("fp32_active", "fp32", "%"),
        Column("fp16_active", "fp16", "%"),
        Column("pcie_tx", "pcitx", "mib/s"),
        Column("pcie_rx", "pcirx", "mib/s"),
        Column("nvlink_tx", "nvltx", "mib/s"),
        Column("nvlink_rx", "nvlrx", "mib/s"),
        # -s t adds these. They measure for only 20 ms, so the ones above are preferred.
        Column("pcie_tx", "txpci", "mb/s"),
        Column("pcie_rx", "rxpci", "mb/s"),
    ),
    "dcgmi dmon": (
        Column("index", "entity entityid gpu", pattern=r"^(gpu(-c?i)?)?\d{1,9}$"),
        *map(_dcgmi_column, dcgm.FIELDS),
    ),
    "rocm-smi": (
        Column("index", "device", pattern=DEVICE_NUMBER),
        Column("uuid", "uniqueid"),
        Column("name", "cardseries devicename"),
        Column("mem_total", "vramtotalmemory vramtotal", "b"),
        Column("power_limit", "maxgraphicspackagepower", "w"),
        Column("gpu_util", "gpuuse", "%"),
        # In old releases, "memory use" is activity and not fullness.
        Column("mem_util", "gpumemoryreadwriteactivity gpumemoryuse", "%"),
        Column("mem_used", "vramtotalusedmemory vramused", "b"),
        Column("power", "averagegraphicspackagepower", "w"),
        Column("power", "currentsocketgraphicspackagepower", "w"),
        Column("energy", "accumulatedenergy", "uj"),
        Column("temperature", "temperaturesensoredge", "c"),
        Column("temperature", "temperaturesensorjunction", "c"),
        Column("sm_clock", "sclkclockspeed", "mhz"),
    ),
    "amd-smi": (
        Column("index", "gpu", pattern=DEVICE_NUMBER),
        Column("part", "xcp"),
        Column("power_limit", "maxpower", "w"),
        Column("gpu_util", "gfxactivity gfxusage gfx", "%"),
        Column("mem_util", "umcactivity memusage mem", "%"),
        Column("power", "powerusage socketpower currentsocketpower", "w"),
        Column("power", "averagesocketpower", "w"),
        Column("energy", "totalenergyconsumption", "j"),
        Column("temperature", "edge edgetemperature", "c"),
        Column("temperature", "hotspot hotspottemperature", "c"),
        Column("sm_clock", "gfxclock gfxclk gfx0clk gfxcurclk", "mhz"),
    ),
    "xpu-smi": (
        Column("index", "deviceid", pattern=DEVICE_NUMBER),
        Column("part", "tileid"),
        Column("gpu_util", "averageutilizationofallgpuengines", "%"),
        Column("mem_util", "gpumemorybandwidthutilization", "%"),
        Column("", "memoryutilization"),  # xpu-smi means fullness by this.
        Column("energy", "gpuenergyconsumed", "j"),
        Column("temperature", "gpucoretemperature", "c"),
        Column("sm_clock", "gpufrequency", "mhz"),
    ),
    "intel_gpu_top": (
        Column("sm_clock", "freqmhzact", "mhz"),
        Column("power", "powerwgpu", "w"),
        Column("asleep", "rc6", "%"),
    ),
}


@cache
def columns_of(tool: str | None = None) -> tuple[Column, ...]:
    """The columns that a tool's log may have: the tool's own, and then the common ones that those leave free."""
    own = _BY_TOOL.get(tool or "", ())
    taken = {key for column in own for key in column.keys.split()}
    # rocm-smi's "GPU ID" is a product code, so a tool that names its devices in its own way gets no other way.
    left_out = {column.target for column in own if column.unit is None}
    # What these names mean depends on who wrote them, which only the readers of NVIDIA's logs weigh.
    if tool in ("rocm-smi", "amd-smi", "xpu-smi", "intel_gpu_top"):
        left_out |= {"mem_util", *RATIOS}
    common = (
        column._replace(keys=" ".join(key for key in column.keys.split() if key not in taken))
        for column in _COMMON
        if column.target.removeprefix("possible_") not in left_out
    )
    return tuple(column for column in (*own, *common) if column.target)


@lru_cache(4096)
def meaning_of(heading: Heading, tool: str | None = None) -> Column | None:
    """The column that a heading names, or None if the name is not known."""
    return next((column for column in columns_of(tool) if column.positions([heading])), None)


def measures(header: Sequence[Heading], tool: str | None = None) -> set[str]:
    """The metrics that a header names."""
    return {column.target for column in columns_of(tool) if column.positions(header)} & METRICS.keys()

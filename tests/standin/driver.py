"""Builds and scripts the stand-in NVIDIA driver, which the real pynvml loads in place of the real one."""

import ctypes
import mmap
import subprocess
import uuid
from pathlib import Path

GIB = 1 << 30
UNITS = 80
KEYS = """present parent mig gpm slot gi ci slices sms capability counter_start fast_clock process_count mem_total
    mem_reserved power_limit gpu_util mem_util engine_active sm_active sm_occupancy tensor_active dram_active
    fp64_active fp32_active fp16_active mem_used pcie_tx pcie_rx nvlink_tx nvlink_rx power temperature sm_clock
    throttle lists_profiles per_process pid_offset""".split()  # noqa: SIM905
CALLS = """Init Shutdown Count Handle MigHandle Name Uuid Pci Capability PowerLimit MigMode Instance Utilization
    Memory MemoryV2 Power Energy Temperature TemperatureV Clock EventReasons ThrottleReasons Pcie Fields Processes
    ProcessesV2 OtherProcesses GpmSupport GpmAlloc GpmFree GpmGet GpmMetrics Profiles ProcessBusy""".split()  # noqa: SIM905

NOT_SUPPORTED, NO_PERMISSION, NOT_LOADED, NO_FUNCTION, LOST, MISMATCH, UNKNOWN = 3, 4, 9, 13, 15, 18, 999
HANG, CRASH, CRASH_ONCE = -1, -2, -3
MEASURED_DELAYS = {
    "MemoryV2": 10e-6,
    "Temperature": 0.2e-3,
    "TemperatureV": 0.2e-3,
    "Clock": 1.5e-3,
    "Power": 3.6e-3,
}
"""Seconds for a call, as the README of pathcosmos/mig-gpu-mon reports for an H100 PCIe with driver 535."""

LOAD = {
    "gpu_util": 82, "mem_util": 39, "engine_active": 78, "sm_active": 56.25, "sm_occupancy": 23, "tensor_active": 14,
    "dram_active": 30, "fp64_active": 1, "fp32_active": 9, "fp16_active": 2, "mem_used": 2 * GIB,
    "pcie_tx": 3.072e7, "pcie_rx": 1.024e8, "nvlink_tx": 2e9, "nvlink_rx": 3e9, "power": 204, "temperature": 61,
    "sm_clock": 1980, "throttle": 4,
}  # fmt: skip
H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    "capability": 9,
    "sms": 132,
    "gpm": 1,
    "mem_total": 81559 << 20,
    "power_limit": 700,
}
A100 = {
    "name": "NVIDIA A100-SXM4-40GB",
    "capability": 8,
    "sms": 108,
    "gpm": 0,
    "mem_total": 40 * GIB,
    "power_limit": 400,
}


def build(folder):
    """Compile the library into `folder`, which is then fit for LD_LIBRARY_PATH."""
    lists = [f"-DKEYS={','.join(KEYS)}", f"-DCALLS={','.join(CALLS)}", f"-DUNITS={UNITS}"]
    source, library = Path(__file__).with_suffix(".c"), folder / "libnvidia-ml.so.1"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-O1", "-Wall", "-Werror", *lists, source, "-o", library], check=True
    )
    return folder


class Unit(ctypes.Structure):
    """A board, a slice, or the driver itself."""

    _fields_ = (
        ("name", ctypes.c_char * 96),
        ("raw_uuid", ctypes.c_char * 96),
        ("value", ctypes.c_double * len(KEYS)),
        ("fault", ctypes.c_int64 * len(CALLS)),
        ("count", ctypes.c_int64 * len(CALLS)),
        ("delay", ctypes.c_double * len(CALLS)),
        ("pids", ctypes.c_uint64 * 8),
        ("process_bytes", ctypes.c_uint64 * 8),
        ("process_busy", ctypes.c_uint64 * 8),
    )

    @property
    def uuid(self):
        return self.raw_uuid.decode()

    def set(self, **values):
        for key, value in values.items():
            self.value[KEYS.index(key)] = value
        return self

    def fail(self, effect, *calls):
        """Give the named calls, or all, an NVML error code, HANG, CRASH or CRASH_ONCE. 0 mends them."""
        for call in calls or CALLS:
            self.fault[CALLS.index(call)] = effect
        return self

    def slow(self, **seconds):
        """Make the named calls spin for so long."""
        for call, delay in seconds.items():
            self.delay[CALLS.index(call)] = delay
        return self

    def calls(self, *names):
        return sum(self.count[CALLS.index(name)] for name in names or CALLS)

    def run(self, *processes):
        """List (pid, bytes) pairs as running here; None bytes are unavailable."""
        for place, (pid, size) in enumerate(processes):
            self.pids[place], self.process_bytes[place] = pid, 2**64 - 1 if size is None else size
        return self.set(process_count=len(processes))

    def busy_by_process(self, *percentages):
        """Report how busy each process of `run` keeps the GPU. `pid_offset` gives them another namespace's pids."""
        self.process_busy[:] = [*percentages, *[0] * (8 - len(percentages))]
        return self.set(per_process=1)


class Driver:
    def __init__(self, library_folder, state_file):
        state_file.write_bytes(bytes(ctypes.sizeof(Unit) * UNITS))
        with state_file.open("r+b") as file:
            self._units = (Unit * UNITS).from_buffer(mmap.mmap(file.fileno(), 0))
        self._used = 1
        self.system = self._units[0]
        self.library = library_folder / "libnvidia-ml.so.1"
        self.environment = {"LD_LIBRARY_PATH": str(library_folder), "STANDIN_NVML": str(state_file)}

    def gpu(self, model=H100, **values):
        return self._add("GPU", **LOAD | {"mem_reserved": 480 << 20, "counter_start": 1e6} | model | values)

    def slice(self, board, profile, *, slot, gi, sms=16, **values):
        gigabytes = int(profile.rpartition(".")[2].removesuffix("gb"))
        parent = (ctypes.addressof(board) - ctypes.addressof(self.system)) // ctypes.sizeof(Unit)
        shape = {
            "parent": parent,
            "slot": slot,
            "gi": gi,
            "sms": sms,
            "mem_total": (gigabytes * 1024 - 256) << 20,
        }
        board.set(mig=1)
        return self._add("MIG", name=f"{board.name.decode()} MIG {profile}", **LOAD | shape | values)

    def _add(self, prefix, name, **values):
        unit = self._units[self._used]
        unit.name = name if isinstance(name, bytes) else name.encode()
        unit.raw_uuid = f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, str(self._used))}".encode()
        self._used += 1
        return unit.set(**values).set(present=1)

    def clear(self):
        ctypes.memset(self._units, 0, ctypes.sizeof(self._units))
        self._used = 1

    def calls(self):
        return sum(unit.calls() for unit in self._units)

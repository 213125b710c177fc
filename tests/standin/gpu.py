"""A stand-in GPU for a real torch program on the CPU. The program imports it, and needs the stand-in driver.

As on CUDA, work is queued and the call returns at once, a full queue blocks the next call, and reading a result
blocks until the queue is empty. The driver's figures follow the queue. Rank N uses the driver's Nth device that has
no slices.

    model = gpu.Model(seconds=0.02)  # eight numbers in and one out; a forward and a backward pass take 20 ms
    loss = model(batch).mean()
    loss.backward()
    gpu.all_reduce()  # the wait for the other ranks shows at the next read, with the GPU looking busy
    loss.item()
"""

import atexit
import ctypes
import mmap
import os
import threading
from collections import deque
from time import monotonic
from time import sleep as _wait

import torch

from tests.standin.driver import GIB, KEYS, UNITS, Unit

__name__ = "torch.cuda.standin"  # On a stack, these frames must look like torch's own.

QUEUE_SECONDS = 0.1
WINDOW = 0.5
"""The driver's figures are means over this many seconds."""
_READS = {"item", "tolist", "cpu", "numpy", "__float__", "__bool__"}


def _own_unit():
    with open(os.environ["STANDIN_NVML"], "r+b") as file:  # noqa: PTH123
        units = (Unit * UNITS).from_buffer(mmap.mmap(file.fileno(), ctypes.sizeof(Unit) * UNITS))
    usable = [unit for unit in units if _value(unit, "present") and not _value(unit, "mig")]
    return usable[int(os.environ.get("LOCAL_RANK", "0"))]


def _value(unit, key):
    return unit.value[KEYS.index(key)]


class _Device:
    def __init__(self):
        self.unit, self.bytes, self.free_at = _own_unit(), 0, 0.0
        self.kernels, self.spins = deque(maxlen=2000), deque(maxlen=2000)
        self.collective = False
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._report, daemon=True)
        self._thread.start()
        atexit.register(self._close)

    def _report(self):
        while not self._closed.wait(0.05):
            now = monotonic()
            self._show(_share(self.kernels, now), _share(self.spins, now))
            self.unit.set(mem_used=self.bytes).run((os.getpid(), self.bytes))

    def _show(self, working, spinning):
        busy = 100 * min(1, working + spinning)
        self.unit.set(gpu_util=busy, engine_active=busy, sm_active=85 * working + 5 * spinning)
        self.unit.set(sm_occupancy=40 * working, tensor_active=45 * working, dram_active=30 * working)
        self.unit.set(mem_util=40 * working, power=80 + 300 * working + 30 * spinning)

    def _close(self):
        self._closed.set()
        self._thread.join()
        self._show(0, 0)
        self.unit.set(mem_used=0).run()


def _share(stretches, now):
    return sum(max(0, min(end, now) - max(start, now - WINDOW)) for start, end in list(stretches)) / WINDOW


_devices = []


def _device():
    """Like a CUDA context, it is made at its first use, and so never in a loader's spawned worker."""
    if not _devices:
        _devices.append(_Device())
    return _devices[0]


def launch(seconds):
    """Queue a kernel."""
    device = _device()
    _wait(max(0, device.free_at - QUEUE_SECONDS - monotonic()))
    start = max(device.free_at, monotonic())
    device.free_at = start + seconds
    device.kernels.append((start, device.free_at))


def all_reduce():
    """Queue a collective of torch's default process group."""
    _device().collective = True


def synchronize():
    """Wait for all that is queued."""
    device = _device()
    _wait(max(0, device.free_at - monotonic()))
    if device.collective:
        device.collective, spin = False, [monotonic(), float("inf")]
        device.spins.append(spin)
        finish = torch.distributed.barrier(async_op=True).wait
        finish()
        spin[1] = monotonic()


def allocate(size):
    """Hold this many more bytes of the device's memory, or fewer if it is negative."""
    device = _device()
    if device.bytes + size > _value(device.unit, "mem_total") - _value(device.unit, "mem_reserved"):
        raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size / GIB:.2f} GiB.")
    device.bytes += size


class OnDevice(torch.Tensor):
    """A result of the GPU's, and all that is computed from one."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        if getattr(function, "__name__", "") in _READS:
            synchronize()
        return super().__torch_function__(function, types, arguments, keywords)


class Model(torch.nn.Linear):
    """The forward pass takes a third of `seconds` on the GPU, and the backward pass the rest."""

    def __init__(self, seconds, memory=4 * GIB):
        super().__init__(8, 1)
        self.seconds = seconds
        allocate(memory)

    def forward(self, inputs):
        launch(self.seconds / 3)
        outputs = super().forward(inputs)
        if outputs.requires_grad:
            outputs.register_hook(lambda _: launch(self.seconds * 2 / 3))
        return outputs.as_subclass(OnDevice)

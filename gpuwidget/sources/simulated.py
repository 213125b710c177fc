"""Made-up H100s under a believable training load, for demos. Used only when asked for, and always marked."""

import math
import os
import random
import zlib
from dataclasses import replace

from gpuwidget.devices import Device, Process
from gpuwidget.metrics import BOARD_METRICS
from gpuwidget.profiles import MODELS, gpu_share
from gpuwidget.sources.base import Reading, SourceContext
from gpuwidget.sources.reasons import NOT_UNDER_MIG, OF_THE_BOARD, SEE_SLICES
from gpuwidget.units import GIB

_SOURCE = "simulated"
_NAME = "Simulated H100 80GB"
_MODEL = next(model for model in MODELS if model.name == "H100 80GB")
_EPOCH_SECONDS = 24.0
_STRAGGLER = "5"


class SimulatedSource:
    """A `DeviceSource` that makes its values up, and marks its devices as simulated."""

    name = _SOURCE
    driver: str | None = None

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._scene = context.options.simulate
        self._noise = random.Random(0)
        self._started: float | None = None
        whole = {"slice": 0, "node": 8}.get(self._scene or "", 1)
        devices = [self._board(index, mine=True) for index in range(whole)]
        if self._scene in ("slice", "both"):
            board = self._board(whole, mine=False)
            cuts = enumerate(("3g.40gb", "2g.20gb", "1g.10gb"))
            devices += [board, *(self._slice(board, slot, profile, whole) for slot, profile in cuts)]
        if (mask := os.environ.get("CUDA_VISIBLE_DEVICES")) in {device.uuid for device in devices}:
            devices = [
                replace(d, mine=d.uuid == mask, ordinal=0 if d.uuid == mask else None) for d in devices
            ]
        self._sliced = {device.parent for device in devices}
        self._readings = context.choose([Reading(device) for device in devices])

    def _board(self, index: int, *, mine: bool) -> Device:
        return Device(
            name=_NAME,
            uuid=f"GPU-simulated-{index}",
            vendor="nvidia",
            node=self._context.node,
            sm_count=_MODEL.sm_count,
            mem_total=_MODEL.mem_total,
            power_limit=700.0,
            mine=mine,
            simulated=True,
            index=str(index),
            ordinal=index if mine else None,
            why=_SOURCE,
        )

    def _slice(self, board: Device, slot: int, name: str, ordinal: int) -> Device:
        profile = next(profile for profile in _MODEL.profiles if profile.name == name)
        return Device(
            kind="slice",
            name=f"{_NAME} MIG {name}",
            uuid=f"MIG-simulated-{slot}",
            vendor="nvidia",
            node=board.node,
            parent=board.id,
            profile=name,
            gpu_instance=slot + 2,
            gpu_share=gpu_share(name, _NAME),
            sm_count=profile.sm_count,
            mem_total=profile.mem_total,
            mine=slot == 0,
            simulated=True,
            index=f"{board.index}/{slot}",
            ordinal=ordinal if slot == 0 else None,
            why=_SOURCE,
        )

    def read(self, now: float) -> list[Reading]:
        """As `DeviceSource.read`."""
        self._started = self._started or now
        elapsed = now - self._started
        for reading in self._readings:
            device = reading.device
            load = self._load(device, elapsed)
            if device.id in self._sliced:
                reading.miss("sm_active", SEE_SLICES, _SOURCE)
            else:
                self._set_activity(reading, load, elapsed)
            if device.kind == "slice":
                reading.miss(BOARD_METRICS, OF_THE_BOARD, _SOURCE, "board")
            else:
                reading.set("power", 85 + 330 * load, _SOURCE)
                reading.set("temperature", round(63 - 24 * math.exp(-elapsed / 30)), _SOURCE)
                reading.set("sm_clock", 1980, _SOURCE)
                reading.set("throttle", 0, _SOURCE)
        return self._readings

    def _load(self, device: Device, elapsed: float) -> float:
        """About 1 while training, with a warm-up, and a validation pass at the end of each epoch."""
        level = min(1.0, 0.4 + elapsed / 2)
        if self._scene == "stalls" and elapsed % 4 > 2.5:
            level = 0.05
        elif elapsed % _EPOCH_SECONDS > _EPOCH_SECONDS - 2.5:
            level = 0.55
        if self._scene == "node" and device.index == _STRAGGLER:
            level *= 0.42
        if device.kind == "slice" and not device.mine:
            level *= 0.3 if device.profile == "2g.20gb" else 0
        return level * self._noise.gauss(1, 0.025)

    def _set_activity(self, reading: Reading, load: float, elapsed: float) -> None:
        device = reading.device
        sliced = device.kind == "slice"
        denser = 1.3 if sliced else 1  # the same work fills more of a smaller device
        levels = {
            "sm_active": 58,
            "sm_occupancy": 24,
            "tensor_active": 21,
            "dram_active": 30,
            "fp32_active": 8,
        }
        for metric, level in levels.items():
            reading.set(metric, level * denser * load, _SOURCE)
        reading.set("engine_active", min(100, (96 if sliced else 88) * load), _SOURCE)
        if sliced:
            reading.miss(("gpu_util", "mem_util"), NOT_UNDER_MIG, _SOURCE)
        else:
            reading.set("gpu_util", min(100, round(91 * load)), _SOURCE)
            reading.set("mem_util", round(38 * load), _SOURCE)
        reading.set("pcie_rx", 9e8 * load, _SOURCE)
        reading.set("pcie_tx", 4e7 * load, _SOURCE)
        if self._scene == "node":
            reading.set("nvlink_tx", 2e10 * load, _SOURCE)
            reading.set("nvlink_rx", 2e10 * load, _SOURCE)
        memory = int(GIB * (min(14.5, 4 + 4 * elapsed) if device.mine else 8 if load else 0.01))
        memory = min(memory, int(device.mem_total or memory))
        reading.set("mem_used", memory, _SOURCE)
        pid = 1000 + zlib.crc32(device.id.encode()) % 9000
        reading.processes = [Process(pid, "simulated training", memory, device.mine)] if load else []

    def close(self) -> None:
        """There is nothing to let go of."""

"""An Intel card's figures for all its users, from sysfs: clock, time awake, power and temperature."""

import time
from dataclasses import replace

from gpuwidget.pacing import Every
from gpuwidget.sources.base import Reading
from gpuwidget.sources.drm import sysfs
from gpuwidget.sources.drm.cards import Card
from gpuwidget.sources.reasons import NOT_REPORTED, WARMING_UP, Reason

SENSED = ("awake", "power", "energy", "temperature", "sm_clock")
_INTEGRATED = Reason("unsupported", "An integrated GPU has no sensor of its own for it.")
_ERRATIC = Reason("error", "The energy counter stood still or jumped, so it gives no rate.")
_MOST_WATTS = 2000


def is_integrated(card: Card) -> bool:
    """Whether the card is part of the CPU."""
    return card.bus == "0000:00:02.0"  # where Intel's processors have always had theirs


class CardSensors:
    """The figures of the whole card, for all its users."""

    def __init__(self, card: Card) -> None:
        self._source = card.driver
        self._hwmon = card.sensors()
        self._no_hwmon = _INTEGRATED if is_integrated(card) else NOT_REPORTED
        self._tiles = _xe_tiles(card) if card.driver == "xe" else _i915_tiles(card)
        self.tile_count = max(1, len(self._tiles))
        self._counters: dict[str, tuple[float, int]] = {}
        self._pace = Every(1.0)

    def reset(self) -> None:
        """Forget the counters, so that no rate spans a gap."""
        self._counters.clear()
        self._pace.reset()

    def read(self, now: float, reading: Reading) -> None:
        """Update what is due."""
        self._read_awake(reading)
        self._read_energy(reading)
        if not self._pace.due(now):
            return
        clocks = [clock for paths, _ in self._tiles if (clock := sysfs.number(*paths)) is not None]
        self._put(reading, "sm_clock", max(clocks, default=None), NOT_REPORTED)
        heat = sysfs.number(f"{self._hwmon}/temp1_input", f"{self._hwmon}/temp2_input")
        self._put(reading, "temperature", None if heat is None else heat / 1000, self._no_hwmon)
        if reading.device.power_limit is None:
            limits = (f"{self._hwmon}/power{n}_{kind}" for n in (1, 2) for kind in ("max", "cap"))
            if limit := next(filter(None, map(sysfs.number, limits)), None):
                reading.describe(replace(reading.device, power_limit=limit / 1e6))

    def _read_awake(self, reading: Reading) -> None:
        shares, reason = [], NOT_REPORTED
        for _, paths in self._tiles:
            if (slept := sysfs.number(*paths)) is not None:
                reason = WARMING_UP
                milliseconds, seconds = self._step(paths[0], slept)
                if seconds and milliseconds >= 0:
                    shares.append(max(0.0, 100 - milliseconds / seconds / 10))
        self._put(reading, "awake", max(shares, default=None), reason)

    def _read_energy(self, reading: Reading) -> None:
        reason = self._no_hwmon
        # The card's counter, else the chip's: some have only that, or leave the card's at 0.
        for path in (f"{self._hwmon}/energy1_input", f"{self._hwmon}/energy2_input"):
            if total := sysfs.number(path):
                microjoules, seconds = self._step(path, total)
                joules = microjoules / 1e6
                if 0 < joules <= _MOST_WATTS * seconds:
                    reading.set("power", joules / seconds, self._source)
                    reading.set("energy", joules, self._source)
                    return
                reason = _ERRATIC if seconds else WARMING_UP
                break
            self._counters.pop(path, None)
        reading.miss(("power", "energy"), reason, self._source)

    def _step(self, key: str, count: int) -> tuple[int, float]:
        """A counter's growth and the seconds that it took; no seconds the first time."""
        now = time.monotonic()  # not the tick's time, from which a slow card read earlier may have drifted
        then, before = self._counters.get(key, (now, count))
        self._counters[key] = now, count
        return count - before, now - then

    def _put(self, reading: Reading, metric: str, value: float | None, reason: Reason) -> None:
        if value is None:
            reading.miss(metric, reason, self._source)
        else:
            reading.set(metric, value, self._source)


_Tile = tuple[list[str], list[str]]
"""The files that may hold a tile's clock, and those that may hold its time asleep."""


def _xe_tiles(card: Card) -> list[_Tile]:
    units = [
        f"{card.device}/{tile}/{unit}"
        for tile in sysfs.names(card.device, r"tile\d+")
        for unit in sysfs.names(f"{card.device}/{tile}", r"gt\d+")
    ]
    return [
        ([f"{unit}/freq0/act_freq"], [f"{unit}/gtidle/idle_residency_ms"])
        for unit in units
        if not (sysfs.text(f"{unit}/gtidle/name") or "").endswith("-mc")  # the media engines
    ]


def _i915_tiles(card: Card) -> list[_Tile]:
    folder = card.device.removesuffix("/device")
    # On an integrated GPU, a second GT holds the media engines and is no tile.
    further = [] if is_integrated(card) else sysfs.names(f"{folder}/gt", r"gt[1-9]")
    tiles = [
        ([f"{folder}/gt/{unit}/rps_act_freq_mhz"], [f"{folder}/gt/{unit}/rc6_residency_ms"])
        for unit in ("gt0", *further)
    ]
    tiles[0][0].append(f"{folder}/gt_act_freq_mhz")  # where older kernels have them
    tiles[0][1].append(f"{folder}/power/rc6_residency_ms")
    return tiles

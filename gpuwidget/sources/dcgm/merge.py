"""Adds DCGM's activity counters to the devices that NVML found."""

from collections.abc import Sequence
from contextlib import suppress

from gpuwidget.sources.base import Reading, SourceContext, StuckError
from gpuwidget.sources.dcgm import advice
from gpuwidget.sources.dcgm.parsing import DeviceAddress
from gpuwidget.sources.dcgm.stream import MAIN_FIELDS, PIPE_FIELDS, DmonStream
from gpuwidget.sources.reasons import WARMING_UP, Reason

START_TIMEOUT = 5.0
_METRICS = tuple(field.metric for field in MAIN_FIELDS + PIPE_FIELDS)
_NO_VALUE = Reason("unsupported", "DCGM gives no value for it on this device.")
_TOO_FAST = Reason(
    "too_fast",
    "DCGM reads the FP pipes in turns with the other counters.",
    "Pass interval=1 or more to get them.",
)


class Dcgm:
    """Runs one stream for the devices that need it, and starts another when those change."""

    def __init__(self, context: SourceContext) -> None:
        self._context = context
        self._period = min(context.options.interval, 1.0)
        self._fast = self._period < 1  # too fast to take turns: a counter that missed its turn could read 0
        self._stream: DmonStream | None = None
        self._watched: set[tuple[DeviceAddress, str | None]] = set()
        self._first = True

    def merge(self, now: float, devices: Sequence[tuple[DeviceAddress, Reading]]) -> None:
        """`devices` are those that GPM does not serve. Profiling is never started on a neighbour."""
        chosen = [(place, reading) for place, reading in devices if reading.chosen]
        for _, reading in devices:
            if not reading.chosen:
                reading.miss(_METRICS, advice.ONLY_CHOSEN, "dcgm")
        self._watch({(place, reading.device.uuid) for place, reading in chosen})
        trouble = None
        if stream := self._stream:
            taken = {place: stream.take(place, now) for place in {place for place, _ in chosen}}
            for place, reading in chosen:
                values = taken[place]
                if isinstance(values, Reason):
                    reading.miss(_METRICS, values, "dcgm")
                    trouble = trouble if values is WARMING_UP else values
                else:
                    self._fill(reading, values, {field.metric for field in stream.fields})
        self._context.notify("dcgm", trouble)

    def _watch(self, watched: set[tuple[DeviceAddress, str | None]]) -> None:
        first, self._first = self._first, False
        if watched == self._watched:
            return
        self.close()
        self._watched = watched
        if not watched:
            return
        fields = MAIN_FIELDS if self._fast else MAIN_FIELDS + PIPE_FIELDS
        self._stream = DmonStream(sorted({place for place, _ in watched}, key=str), self._period, fields)
        if first:  # sampling has not begun, so a recording can start with values, or with the reason
            with suppress(StuckError), self._context.guard("dcgm start", 2 * START_TIMEOUT):
                self._stream.settled.wait(START_TIMEOUT)

    def _fill(self, reading: Reading, values: dict[str, float], asked: set[str]) -> None:
        for metric in _METRICS:
            if metric in values:
                reading.set(metric, values[metric], "dcgm")
            elif metric in asked:
                reading.miss(metric, _NO_VALUE, "dcgm")
            else:
                reading.miss(metric, _TOO_FAST if self._fast else advice.TOO_MANY_FIELDS, "dcgm")

    def close(self) -> None:
        """End the stream, which frees the counters."""
        if self._stream:
            self._stream.close()
            self._stream = None

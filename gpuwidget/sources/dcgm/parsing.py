"""Reads what `dcgmi discovery` and `dcgmi dmon` print."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuwidget.sources.dcgm.fields import Field


class DeviceAddress(NamedTuple):
    """A device in terms that NVML and DCGM agree on. Their numbers for it differ."""

    board_uuid: str
    gpu_instance: int | None


class Entity(NamedTuple):
    """A device by DCGM's own numbering."""

    label: str
    """"GPU" or "GPU-I", as rows are labelled."""
    number: int

    @property
    def argument(self) -> str:
        """As `dcgmi dmon -i` takes it."""
        return f"i:{self.number}" if self.label == "GPU-I" else str(self.number)


def whole_gpus(lines: Iterable[str]) -> dict[DeviceAddress, Entity]:
    """Read the output of `discovery -l`, where a GPU's number is on the first of its rows only."""
    found, number = {}, None
    for line in lines:
        if first := re.match(r"\|\s*(\d+)\s*\|", line):
            number = int(first[1])
        if (uuid := re.search(r"Device UUID:\s*([\w-]+)", line)) and number is not None:
            found[DeviceAddress(uuid[1], None)] = Entity("GPU", number)
    return found


def gpu_instances(lines: Iterable[str]) -> dict[DeviceAddress, Entity]:
    """Read the output of `discovery -c`, where each board is followed by its instances."""
    found, board = {}, None
    for line in lines:
        if heading := re.match(r"\|\s*GPU \d+\s*\|\s*GPU (\S+)", line):
            board = heading[1]
        elif (instance := re.search(r"-> I \d+/(\d+)\s*\|.*EntityID: (\d+)", line)) and board:
            found[DeviceAddress(board, int(instance[1]))] = Entity("GPU-I", int(instance[2]))
    return found


def rows(lines: Iterable[str], fields: Sequence[Field]) -> Iterator[tuple[Entity, dict[str, float]]]:
    """Read the output of `dmon`, whose columns are the fields in the order asked for. N/A is left out."""
    starts: list[int] = []
    for line in lines:
        if header := re.match(r"#\s*Entity", line):
            starts = [word.start() for word in re.compile(r"\S+").finditer(line, header.end())]
        elif row := re.match(r"\s*(GPU|GPU-I) (\d+)\s", line):
            cells = line[row.end() :].split()
            if len(cells) != len(fields):  # DCGM 4 leaves a cell blank, so go by the header's columns
                cells = [line[start:].partition(" ")[0] for start in starts]
            values = {}
            for field, cell in zip(fields, cells, strict=False):
                with suppress(ValueError):
                    if math.isfinite(value := float(cell)):
                        values[field.metric] = value * field.scale
            yield Entity(row[1], int(row[2])), values

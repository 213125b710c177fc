"""What the user says about a log that the log does not."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from numbers import Integral, Real

from gpuwidget.errors import Error
from gpuwidget.profiles import PROFILE

Labels = Mapping[str, str | int] | str
Moment = str | float | datetime | timedelta


@dataclass(frozen=True, kw_only=True)
class Hints:
    """The keywords of `load` that describe a log, checked."""

    interval: float | None = None
    duration: float | None = None
    columns: str | Sequence[str] | None = None
    gpu: str | None = None
    profile: str | None = None
    labels: Labels | None = None
    start: Moment | None = None
    end: Moment | None = None

    def __post_init__(self) -> None:
        for name, seconds in (("interval", self.interval), ("duration", self.duration)):
            if seconds is not None and not _is_seconds(seconds):
                raise Error(f"{name}= must be a number of seconds above 0, not {seconds!r}.")
        if self.interval and self.duration:
            raise Error("Give interval= or duration=, not both: each one fixes the other.")
        if self.gpu is not None and not (isinstance(self.gpu, str) and self.gpu.strip()):
            raise Error(f"gpu= must be a model's name, such as 'A100 40GB', not {self.gpu!r}.")
        if self.profile is not None and not PROFILE.fullmatch(str(self.profile)):
            raise Error(f"profile= must be a MIG profile, such as '3g.20gb', not {self.profile!r}.")
        if self.columns is not None and not (
            isinstance(self.columns, Sequence)
            and self.columns
            and all(isinstance(c, str) for c in self.columns)
        ):
            raise Error(
                f"columns= must be the --query-gpu string, such as 'index,utilization.gpu', not {self.columns!r}."
            )

    @property
    def label_values(self) -> dict[str, str]:
        """`labels` as a dictionary, whether it was given as one or as text such as "pod=train-0,namespace=ml"."""
        given = self.labels or {}
        if isinstance(given, str):
            pairs = (pair.partition("=") for pair in re.split(r",(?=\s*\w+=)", given))
            given = {name.strip(): value.strip().strip("\"'") for name, _, value in pairs}
        if not isinstance(given, Mapping) or not all(
            re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII)
            and isinstance(value, str | Integral)
            and value != ""
            for name, value in given.items()
        ):
            raise Error(
                f"labels= must give each label a value, as in {{'pod': 'train-0'}} or --labels pod=train-0, "
                f"not {self.labels!r}."
            )
        return {name: str(value) for name, value in given.items()}


def _is_seconds(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < math.inf

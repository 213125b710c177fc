"""`Recording`: the one model behind live samples, saved runs and imported logs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from gpuwidget.devices import Device
from gpuwidget.masking import mask_code, mask_message, shown_command
from gpuwidget.recording import schema
from gpuwidget.recording.info import RunInfo
from gpuwidget.recording.metric_notes import Gaps, complete_notes
from gpuwidget.recording.working import devices_used_by, working_devices
from gpuwidget.text import valid_text
from gpuwidget.units import quantity

if TYPE_CHECKING:
    from gpuwidget.analysis.figures import Figures
    from gpuwidget.analysis.findings import Finding
    from gpuwidget.analysis.thresholds import Thresholds

SpanChoice = str | int | None
"""A span's name, a cell's execution count, or None for the whole run."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recording:
    """A run's samples and all that is known about them, as `load`, `Recorder.stop` and `Panel.recording` give them.

    The tables are pandas DataFrames, whose columns docs/format.md lists. A sample covers the `dt` seconds that end at
    its `elapsed`. Time that no sample covers is a gap, and a value that is unknown is NaN.

    Each method that takes a `span` is of the whole run by default. Give it the name of a `gw.span`, or the number of
    a cell, to judge that part alone.

    Example:
        >>> run = gw.load("run.parquet")
        >>> run.samples.plot(x="elapsed", y="gpu_util")
        >>> run.speed(span="train")
        400.0
    """

    samples: pd.DataFrame
    """A row for each device and tick, with a column for each metric."""
    devices: pd.DataFrame
    """A row for each GPU and slice, indexed by the id that the other tables use."""
    metrics: pd.DataFrame
    """A row for each device and metric: where its values come from, and why any are missing."""
    spans: pd.DataFrame
    """A row for each cell and each `gw.span` block, with its start and end."""
    host: pd.DataFrame
    """The CPU and the memory that the program used: a row for each node and tick."""
    processes: pd.DataFrame
    """A row whenever a process appears on a device, changes, or leaves (`running` is then False)."""
    events: pd.DataFrame
    """What went wrong while recording, such as a crashed sampler or a lost GPU."""
    work: pd.DataFrame = field(default_factory=lambda: schema.conform(None, schema.WORK))
    """What the program counted: a row per process, unit and tick."""
    stacks: pd.DataFrame = field(default_factory=lambda: schema.conform(None, schema.STACKS))
    """Where Python spent `seconds` of the `dt` that end at `elapsed`: a row per process and place."""
    allocator: pd.DataFrame = field(default_factory=lambda: schema.conform(None, schema.ALLOCATOR))
    """The GPU memory that torch or JAX reports: a row at first sight, and whenever it changes."""
    label: str
    """The run's name. In a comparison, runs with one label are repeats."""
    duration: float
    """The seconds from the start of sampling to its end."""
    tags: dict[str, Any] = field(default_factory=dict)
    """The user's own notes, such as {"batch": 64}."""
    interrupted: bool = False
    """Whether the recording has no proper end: the program was killed, the disk filled, or it is still growing."""
    running: bool = False
    """Whether the file was still being written when it was read. A saved copy is merely `interrupted`."""
    time_estimated: bool = False
    """Whether the log had no timestamps and no hint, so that `elapsed` and `duration` rest on an assumed interval."""
    notes: tuple[str, ...] = ()
    """Caveats that a reader of the figures should know."""
    info: RunInfo = field(default_factory=RunInfo)
    """Facts such as `host`, `user`, `job`, `command` and `exit_status`, where known. `RunInfo` lists them."""
    path: Path | None = None
    """The file that it was loaded from, if it was a single one."""

    @classmethod
    def build(
        cls,
        samples: Any,
        devices: Sequence[Device] | Sequence[Mapping[str, Any]],
        *,
        metrics: Sequence[Mapping[str, Any]] = (),
        spans: Any = None,
        host: Any = None,
        processes: Any = None,
        events: Any = None,
        work: Any = None,
        stacks: Any = None,
        allocator: Any = None,
        label: str = "run",
        duration: float | None = None,
        **facts: Any,
    ) -> "Recording":
        """Make a recording from partial tables (frames or lists of dicts). What they leave out is unknown.

        Messages and notes can quote another program, so they are masked here, whatever they were read from.
        """
        described = [{"device": d.id, **vars(d)} if isinstance(d, Device) else d for d in devices]
        device_table = schema.conform(described, schema.DEVICES).set_index("device")
        rows = schema.conform(samples, schema.SAMPLES, categories=list(device_table.index))
        if notes := facts.get("notes"):
            facts["notes"] = type(notes)(map(mask_message, notes))
        if duration is None:
            duration = float(rows["elapsed"].max()) if len(rows) else 0.0
        return cls(
            samples=rows,
            devices=device_table,
            metrics=complete_notes(
                metrics, Gaps().add(rows), device_table, facts.get("info", {}).get("origin")
            ),
            spans=schema.conform(spans, schema.SPANS),
            host=schema.conform(host, schema.HOST),
            processes=schema.conform(processes, schema.PROCESSES),
            events=schema.with_changed_text(schema.conform(events, schema.EVENTS), "message", mask_message),
            work=schema.conform(work, schema.WORK),
            stacks=schema.conform(stacks, schema.STACKS),
            allocator=schema.conform(allocator, schema.ALLOCATOR),
            label=valid_text(str(label)),
            duration=duration,
            **facts,
        )

    def masked(self) -> "Recording":
        """A copy without the strings and argument values that an older release stored in cell lines and the command.

        `gw.load` gives such a file whole, and whatever shows, saves or exports it masks it like this.

        Example:
            >>> gw.load("old.parquet").masked().info["command"]
            ['train.py', '--api-key', '***']
        """
        from gpuwidget.recording.blocks import Blocks, changed, mapped

        def masked_spans(parts: Blocks) -> Blocks:
            return (schema.with_changed_text(rows, "text", mask_code) for rows in parts)

        command = shown_command(self.info)
        return changed(
            self,
            spans=mapped(self, "spans", masked_spans, []),
            info=self.info | RunInfo(command=command, command_masked=True) if command else self.info,
        )

    @property
    def simulated(self) -> bool:
        """Whether any of its devices is made up, as with `simulate=True`.

        Example:
            >>> real = [run for run in runs if not run.simulated]
        """
        return bool(self.devices["simulated"].any())

    @property
    def failure(self) -> str | None:
        """How the recorded program failed: an exception's type, or its exit status. It is None if it did not fail.

        Example:
            >>> gw.load("crashed.parquet").failure
            'exit status 1'
        """
        return self.info.get("failure")

    @property
    def working_devices(self) -> pd.DataFrame:
        """The rows of `devices` that the run computed on or asked for. A sliced board is left out for its slices.

        Example:
            >>> run.working_devices["gpu_share"].sum()  # how many GPUs the run pays for
            0.5
        """
        return working_devices(self.devices, *devices_used_by(self.processes))

    def during(self, span: SpanChoice) -> "Recording":
        """The part inside a named span or a cell, as a recording of its own. Spans of one name are joined end to end.

        Example:
            >>> run.during("train").duration
            41.2
        """
        from gpuwidget.recording.excerpt import excerpt

        return self if span is None else excerpt(self, valid_text(span) if isinstance(span, str) else span)

    def _figures(self, span: SpanChoice) -> "Figures":
        from gpuwidget.analysis.figures import Figures

        return Figures(self.during(span))

    def summary(self, span: SpanChoice = None) -> pd.DataFrame:
        """A row for each device, with `<metric>_mean` and `<metric>_max`. Its caveats are in `attrs["notes"]`.

        Means are weighted by time and skip gaps. `energy_max` is the total, in joules.

        Example:
            >>> run.summary()[["gpu_util_mean", "mem_used_max"]]
        """
        figures = self._figures(span)
        figures.summary.attrs["notes"] = figures.caveats()
        return figures.summary

    def findings(self, span: SpanChoice = None, *, thresholds: "Thresholds | None" = None) -> "list[Finding]":
        """What holds this run back. The finding with the largest gain comes first.

        Example:
            >>> for finding in run.findings():
            ...     print(finding.headline)
            GPU 0 waits for data 60 % of the time at train.py:21
        """
        from gpuwidget.analysis.findings import find

        return find(self._figures(span), thresholds)

    def breakdown(self, span: SpanChoice = None) -> pd.DataFrame:
        """Where the time went: a row for each part, largest first, with `seconds`, `share` and the line `where`.

        The parts are `compute` (the GPU works), `evaluate`, `startup`, `data`, `checkpoint`, `python`, `io`,
        `gpu_call`, `peers` (waiting for other ranks) and `unknown`. The shares add up to 1. With several ranks,
        it is their mean.

        Example:
            >>> run.breakdown().loc["data", ["share", "where"]].tolist()
            [0.54, 'train.py:21']
        """
        from gpuwidget.analysis.figures.tables import breakdown

        return breakdown(self._figures(span).timeline)

    def ranks(self, span: SpanChoice = None) -> pd.DataFrame:
        """A row for each rank: `node`, `device`, `speed`, its share of each part of `breakdown`, and `where`.

        `where` is the line that the rank's GPU waited for most. A run that is not distributed has only rank 0.

        Example:
            >>> run.ranks()["peers"].idxmin()  # the rank that the others wait for
            1
        """
        from gpuwidget.analysis.figures.tables import ranks

        return ranks(self._figures(span).timeline)

    def forecast(self, span: SpanChoice = None) -> pd.DataFrame:
        """The expected slowdown, cost and memory fit of this run on each MIG profile of its GPU.

        The columns are:

        - `slowdown`, `low`, `high`: The profile's time relative to the baseline, and its range.
        - `cost`: `slowdown` × the price or share, relative to the baseline.
        - `memory`: `fits`, `may fit`, `unlikely` or `unknown`.
        - `gpu_share`, `offered`, `rate`: Its share of a GPU, whether the site offers it, and its price for an hour.
        - `measured`: In a comparison: this row was timed.

        Its `attrs` has:

        - `baseline`: `"whole"`, or the largest profile that ran.
        - `recommendation`, `notes`: The advice, and the caveats.
        - `choice`, `measure_next`: The profile to move to, and the one to measure. Either may be None.
        - `saturated`: The run's slice was 90 % busy with half of its SMs active; None if unknown.
        - `extrapolated`, `doubtful`: The GPU is not the calibrated one; the run failed, has under eight samples, or
          is `untimed` or `shared`.
        - `untimed`, `shared`: A compared log has no times; other processes worked on the GPU.
        - `mend_first`, `growing`: The cause of a wait to mend before you choose; the memory still grows.
        - `failed`, `out_of_memory`, `grabbed`: The run failed; it ran out of GPU memory; its memory looks like
          JAX's default grab.

        Example:
            >>> run.forecast().loc["3g.40gb", ["slowdown", "memory"]].tolist()
            [1.4, 'fits']
        """
        from gpuwidget.analysis.forecast import forecast

        return forecast(self._figures(span))

    def speed(self, unit: str | None = None, span: SpanChoice = None) -> float:
        """The training's work per second once it has warmed up, in `unit` or the main one. NaN if none was counted.

        Steps that ranks take together count once, and their samples add up.

        Example:
            >>> run.speed("steps"), run.speed("samples")
            (25.0, 400.0)
        """
        return self._figures(span).rate(unit)

    def scalars(self, span: SpanChoice = None) -> dict[str, float]:
        """The headline numbers as a flat dict, for `wandb.log` or `mlflow.log_metrics`. Unknown ones are left out.

        On a shared GPU they are your program's part. The keys are:

        - `duration`, `gpu_hours`: Seconds, without suspensions and the pauses between cells; and the hours for
          which the GPU was held, times its share.
        - `speed`, `speed_UNIT`: Work per second in the main unit, and in each unit, such as `speed_samples`.
        - `busy`, `sm_active`, `tensor_active`, `dram_active`: The mean of the working devices, in percent.
        - `peak_memory`: The bytes on the fullest device.
        - `energy`, `energy_per_UNIT`: Joules in all, and for one unit of the steady work.
        - `share_PART`: Each part of where the time went, from 0 to 1, such as `share_data`.

        Example:
            >>> run.scalars()
            {'duration': 41.2, 'gpu_hours': 0.0114, 'speed': 400.0, 'busy': 82.0, ...}
        """
        from gpuwidget.analysis.figures.scalars import scalars

        return scalars(self._figures(span))

    def hotspots(self, span: SpanChoice = None) -> pd.DataFrame:
        """Your lines that took the time, largest first: `where`, the library call `inside`, and `share` (0-1).

        Example:
            >>> run.hotspots().iloc[0].tolist()
            ['train.py:21', 'PIL.Image.open', 0.54]
        """
        from gpuwidget.analysis.figures.tables import hotspots

        return hotspots(self._figures(span).timeline)

    def timings(self, span: SpanChoice = None) -> pd.DataFrame:
        """By span name: how often it ran, and the `total`, `mean`, `p50`, `p95` and `p99` of its seconds.

        A span that ended in an error counts only towards `total`.

        Example:
            >>> run.timings().loc["request", "p99"]
            0.051
        """
        from gpuwidget.analysis.figures.tables import timings

        return timings(self.during(span).spans)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the recording as one Parquet file. An older recording at `path` is moved aside.

        The file is `masked`, so that a copy of an older release's recording does not pass its secrets on.

        Raises:
            Error: The file cannot be written, or something other than a recording has its name.

        Example:
            >>> gw.load("dmon.log", interval=1).save("run.parquet")
        """
        from gpuwidget.recording.storage import save

        save(self.masked(), path)

    def _ipython_display_(self) -> None:
        from gpuwidget.jupyter.watch import watch

        watch(self, dock=False)

    def _display_(self) -> object:
        """What marimo shows for it."""
        from gpuwidget.jupyter.watch import watch

        return watch(self, dock=False)

    def __repr__(self) -> str:
        from gpuwidget.recording.blocks import row_count

        marks = [mark for mark in ("simulated", "interrupted") if getattr(self, mark)]
        facts = [
            quantity(self.duration, "s"),
            f"{len(self.devices)} device(s)",
            f"{row_count(self, 'samples')} samples",
        ]
        return f"<Recording {self.label!r}: {', '.join(facts + marks)}>"

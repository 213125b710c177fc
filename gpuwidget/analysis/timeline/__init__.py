"""The one model of a run's time: when it counts, how fast the work went, and what each rank's time went to."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gpuwidget.analysis.description import working_facts
from gpuwidget.analysis.timeline.devices import SampledDevice
from gpuwidget.analysis.timeline.parts import Lane, split_time
from gpuwidget.analysis.timeline.samples import Columns, Samples
from gpuwidget.analysis.timeline.stacks import Stacks
from gpuwidget.analysis.timeline.work import work_by_unit
from gpuwidget.recording import speed
from gpuwidget.recording.blocks import distinct, gathered, row_count
from gpuwidget.recording.clock import Flags, Floats, SpanClock
from gpuwidget.recording.model import Recording
from gpuwidget.recording.speed import WORK_ROW, Speed, WorkRows
from gpuwidget.recording.suspension import suspensions

_SPINNING = 0.75
"""A rank whose SMs are active under this fraction of the most active rank's, while it is as busy, is waiting."""


class Timeline:
    """A recording's time, as every figure and finding sees it. Each part is worked out on first use."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.samples = Samples(recording)

    @property
    def has_reports(self) -> bool:
        """Whether the program reported any stacks or work. Otherwise nothing is known of what Python did."""
        return bool(row_count(self.recording, "stacks") or row_count(self.recording, "work"))

    @property
    def trains(self) -> bool:
        """Whether some of the counted work is known to be training."""
        return any(rows["training"].any() for rows in self._work.values())

    @property
    def evaluates(self) -> bool:
        """Whether some of the counted work is known to be evaluation."""
        return any(rows["evaluating"].any() for rows in self._work.values())

    @cached_property
    def devices(self) -> list[SampledDevice]:
        """The devices that the run is judged by."""
        return [SampledDevice(facts, self.samples) for facts in working_facts(self.recording)]

    @cached_property
    def stacks(self) -> Stacks:
        """The samples of Python's stack."""
        return Stacks(
            self.recording,
            [pid for _, pid, _ in self._counters],
            trains=not self._training["evaluating"].any(),
        )

    @cached_property
    def suspended(self) -> SpanClock:
        """The time in which the program stood still, as after Ctrl-Z."""
        return SpanClock(suspensions(self.recording).spans.clip(0, self.recording.duration))

    @cached_property
    def gpu_in_use(self) -> SpanClock:
        """The time in which some working device may have been at work."""
        return self._time_of_samples(
            ["busy", "mem_used"], lambda block: speed.in_use(block["busy"], block["mem_used"])
        )

    @cached_property
    def gpu_busy(self) -> SpanClock:
        """The time in which some working device reported activity."""
        return self._time_of_samples(["busy"], lambda block: block["busy"] >= 1)

    def _time_of_samples(self, metrics: list[str], chosen: Callable[[Columns], Flags]) -> SpanClock:
        """The time that the working devices' samples cover, of those that are `chosen` by these metrics."""
        working = [device.number for device in self.devices]
        found = ((block, block.of(working) & chosen(block)) for block in self.samples.blocks(metrics))
        return SpanClock.covering_all((block["elapsed"][rows], block["dt"][rows]) for block, rows in found)

    @cached_property
    def counting(self) -> SpanClock:
        """The time in which the program counted work of any unit, in training or in evaluation."""
        return speed.covered_by(np.concatenate([np.zeros(0, WORK_ROW), *self._work.values()]))

    @cached_property
    def cells(self) -> Floats:
        """A row of start and end for each cell of a notebook."""
        cells = gathered(
            self.recording, "spans", ["kind", "start", "end"], lambda rows: rows["kind"] == "cell"
        )
        return np.column_stack([cells["start"], cells["end"]]) if len(cells) else np.empty((0, 2))

    @cached_property
    def between_cells(self) -> SpanClock:
        """The pauses of a notebook: time in which no cell ran and nothing went on in the background."""
        recording, cells = self.recording, self.cells
        # A kernel that watches other nodes has no part in what runs there.
        if not len(cells) or recording.info.get("nodes"):
            return SpanClock(np.empty((0, 2)))
        pauses = SpanClock(cells).gaps(0, recording.duration)
        # The samples at the edges of a pause also cover the cells beside it.
        margin = 1.5 * (recording.info.get("interval") or 1)
        middles = pauses.mean(axis=1)
        inner = np.column_stack(
            [np.minimum(pauses[:, 0] + margin, middles), np.maximum(pauses[:, 1] - margin, middles)]
        )
        signs = [self.gpu_busy, *map(speed.covered_by, self._work.values())]
        background = np.max([np.diff(sign(inner))[:, 0] for sign in signs], axis=0)
        return SpanClock(pauses[background <= 0.2 * np.diff(inner)[:, 0]])

    @cached_property
    def counted(self) -> SpanClock:
        """The time that is the run's own: all of it but suspensions and the pauses between cells."""
        left_out = SpanClock(np.concatenate([self.suspended.spans, self.between_cells.spans]))
        return SpanClock(left_out.gaps(0, self.recording.duration))

    @cached_property
    def speeds(self) -> list[Speed]:
        """The training's speed in each unit, the main one first. It is empty if the run counted no work."""
        return speed.speeds(self._work, self.suspended, self.gpu_in_use) if self._work else []

    @cached_property
    def ranks_in_step(self) -> bool:
        """Whether the run has several ranks that took their steps together, and so wait for each other."""
        ranked = [rows[~np.isnan(rows["rank"]) & ~rows["evaluating"]] for rows in self._work.values()]
        return any(speed.in_step(rows, "rank") for rows in ranked if len(rows))

    @cached_property
    def lanes(self) -> list[Lane]:
        """Where the time went: a lane for each rank, or for each device if the run has no ranks."""
        lanes = list(self._lanes_of_ranks()) or list(self._lanes_of_devices())
        split_time(lanes, self.stacks, self.counted, self._evaluating)
        if self.ranks_in_step:
            _find_waits_for_peers(lanes)
        return lanes

    @cached_property
    def _work(self) -> dict[str, WorkRows]:
        return work_by_unit(self.recording, lambda: self.suspended)

    @cached_property
    def _counters(self) -> list[tuple[str | None, int, float | None]]:
        """The node, pid and rank of each process that counted work."""
        return distinct(self.recording, "work", ["node", "pid", "rank"])

    @cached_property
    def _reporters(self) -> list[tuple[str | None, int, float | None]]:
        """The same, of each process that sent stacks or work."""
        return list(dict.fromkeys([*self.stacks.reporters, *self._counters]))

    @property
    def _training(self) -> WorkRows:
        return self.speeds[0].rows if self.speeds else np.zeros(0, WORK_ROW)

    def _evaluating(self, lane: Lane) -> SpanClock:
        """The time in which a lane evaluated. A run that only evaluates has none, since that is then its work."""
        rows = np.concatenate(
            [self._training[:0], *(rows[rows["evaluating"]] for rows in self._work.values())]
        )
        rows = rows[:0] if self._training["evaluating"].any() else rows
        return speed.covered_by(rows if lane.rank is None else rows[rows["rank"] == lane.rank])

    def _lanes_of_ranks(self) -> Iterator[Lane]:
        stacks, training = self.stacks.rows, self._training
        ranks = np.unique(np.concatenate([stacks["rank"], training["rank"]]))
        ranks = ranks[~np.isnan(ranks)]
        if len(ranks) < 2:
            return
        members = defaultdict(list)
        for node, pid, rank in self._reporters:
            if rank is not None:
                members[rank].append((node, pid))
        for rank, own in sorted(members.items()):
            node = own[0][0]
            # A process learns its rank only some time after it starts.
            processes = [speed.process_key(*process) for process in own]
            yield Lane(
                self._device_of(node, [pid for _, pid in own]),
                int(rank),
                node,
                stacks[np.isin(stacks["process"], processes)],
                training[training["rank"] == rank],
            )

    def _device_of(self, node: str | None, pids: list[int]) -> SampledDevice | None:
        """The device on which a rank holds the most memory. A rank often has a small context on the first GPU too."""
        near = {device.id: device for device in self.devices if self._same_node(device, node)}
        listed = self.recording.processes
        listed = listed[listed["pid"].isin(pids) & listed["device"].isin(near)]
        if len(listed):
            return near[listed["device"].iloc[listed["memory"].fillna(0).argmax()]]
        return next(iter(near.values())) if len(near) == 1 else None

    def _same_node(self, device: SampledDevice, node: str | None) -> bool:
        """Whether a device is on that node. On one machine it is, though the sampler may know it by another name."""
        return self._one_machine or device.facts["node"] == node

    @cached_property
    def _one_machine(self) -> bool:
        reporting = (self.stacks.reporters, self._counters)
        return self.recording.devices["node"].nunique() <= 1 and all(
            len({node for node, _, _ in processes} - {None}) <= 1 for processes in reporting
        )

    def _lanes_of_devices(self) -> Iterator[Lane]:
        stacks, training = self.stacks.rows, self._training
        if not self.devices:
            yield Lane(None, None, None, stacks, training)
        for device in self.devices:
            own = self._processes_feeding(device) if len(stacks) or len(training) else []
            rows = stacks[np.isin(stacks["process"], own)], training[np.isin(training["process"], own)]
            yield Lane(device, None, device.facts["node"], *rows)

    def _processes_feeding(self, device: SampledDevice) -> list[int]:
        """The processes that the driver listed on a device, or if none of those reported, all on its node."""
        near = {pid: node for node, pid, _ in self._reporters if self._same_node(device, node)}
        seen = near.keys() & self._listed_pids.get(device.id, ())
        return [speed.process_key(near[pid], pid) for pid in seen or near]

    @cached_property
    def _listed_pids(self) -> dict[Any, set[int]]:
        listed, pids = self.recording.processes, defaultdict(set)
        for device, pid in zip(listed["device"].tolist(), listed["pid"].tolist(), strict=True):
            pids[device].add(pid)
        return pids


def _find_waits_for_peers(lanes: list[Lane]) -> None:
    """Move the time that ranks spent waiting for each other from `compute` to `peers`.

    A rank that waits inside a collective keeps its GPU busy. Ranks in step do equal work, so whatever one computes
    beyond the least is such waiting. If instead one GPU is slow, all are equally busy, and the waiting ones have
    fewer SMs active.
    """
    # A rank may have computed throughout the time in which it was observed less than the others.
    usual = min(lane.unobserved for lane in lanes)
    least = min(lane.seconds["compute"] + lane.unobserved - usual for lane in lanes)
    activity = [lane.device.series("sm_active").mean if lane.device else np.nan for lane in lanes]
    models = {(lane.device.facts["name"], lane.device.facts["profile"]) for lane in lanes if lane.device}
    most = np.max(activity) if len(models) == 1 else np.nan
    for lane, active in zip(lanes, activity, strict=True):
        equally_busy = least >= 0.9 * lane.seconds["compute"]
        working = least * active / most if equally_busy and active < _SPINNING * most else least
        waiting = max(0.0, lane.seconds["compute"] - working)
        lane.seconds["peers"] += waiting
        lane.seconds["compute"] -= waiting

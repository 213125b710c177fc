"""Keeps one sampler running on every node, and passes their lines to the buffer."""

import math
import selectors
import time
from collections.abc import Iterable

from gpuwidget.journal import protocol
from gpuwidget.sampling.edges import EDGE_ORDER, Edges
from gpuwidget.sampling.launcher import Launcher, NothingToSampleError, SamplerExit
from gpuwidget.sampling.supervisor.journal_buffer import JournalBuffer
from gpuwidget.sampling.supervisor.node import Node
from gpuwidget.sampling.supervisor.sampler_link import SamplerLink

LATE_NODE_TIMEOUT = 10.0
HANG_UP_TIMEOUT = 2.0
STALL = 5.0


class SamplerPool:
    """The samplers of all nodes. A node's lines count only from its present link, so two samplers never mix."""

    def __init__(self, launcher: Launcher, selector: selectors.BaseSelector, buffer: JournalBuffer) -> None:
        self._launcher = launcher
        self._selector = selector
        self._buffer = buffer
        self._nodes: dict[bytes, Node] = {}
        self._links: list[SamplerLink] = []
        self._edges = Edges(launcher.interval)
        self._waiting: set[SamplerLink] = set()
        self._tended_at = self._beat_at = time.monotonic()
        self._stalled = self._stopping = False
        self._unseen = 0

    @property
    def running(self) -> bool:
        """Whether any sampler's command has yet to end."""
        return bool(self._links)

    @property
    def calm(self) -> bool:
        """Whether no sampler is starting, ending or waiting for a restart, so that the loop may sleep long."""
        return (
            self._buffer.started
            and not any(link.closing or link.hung_up_at for link in self._links)
            and all(
                node.link or (node.start_at == math.inf and not node.unreported)
                for node in self._nodes.values()
            )
        )

    def tend(self, now: float) -> None:
        """Start, restart and collect samplers. Raises `NothingToSampleError` when no node is left."""
        self._reap(now)
        if self._stopping or not (self._nodes or self._find_nodes()):
            return
        self._check_silence(now)
        self._report_losses()
        self._start_samplers(now)
        self._settle(now)
        self._count_unseen()
        in_use = {node.link for node in self._nodes.values()}
        for link in self._links:
            if link not in in_use:
                link.hang_up(now)
        if self._launcher.remote and now - self._beat_at >= protocol.BEAT_SECONDS:
            self._beat_at = now
            for link in self._links:
                link.tell(b"")

    def _find_nodes(self) -> bool:
        names, remote = self._launcher.nodes(), self._launcher.remote
        self._nodes = {name.encode(): Node(name, self._buffer, remote=remote) for name in names}
        if names and remote:
            self._buffer.say("info", nodes=list(names), **self._launcher.facts())
        return bool(names)

    def _reap(self, now: float) -> None:
        for link in self._links.copy():
            if link.hung_up_at and now - link.hung_up_at > HANG_UP_TIMEOUT:
                link.kill()
            if (status := link.reap()) is not None:
                self._links.remove(link)
                self._waiting.discard(link)
                for node in self._nodes.values():
                    if node.link is link:
                        node.lose(self._launcher.explain_link(status, link.last_words()), now)

    def _check_silence(self, now: float) -> None:
        was_stalled, self._tended_at = now - self._tended_at > STALL, now
        for node in self._nodes.values():
            if was_stalled:  # we were suspended or held up by the disk, so the silence is our own
                node.heard_at = now
            elif node.is_silent(now):
                node.lose(SamplerExit("The sampler does not answer."), now)

    def _report_losses(self) -> None:
        """Samplers also end when their job does, which is no trouble, so ask about the job first."""
        for node in self._nodes.values():
            if node.unreported and self._launcher.outlived(node.lost_at):
                node.report(self._launcher.obstacle(node.name))
        if all(node.start_at == math.inf and not node.unreported for node in self._nodes.values()):
            raise NothingToSampleError(None, interrupted=True)

    def _start_samplers(self, now: float) -> None:
        due = {n.name: n for n in self._nodes.values() if not (n.link or n.unreported) and n.start_at <= now}
        for names in self._launcher.groups(list(due)):
            suspects = {name: found for name in names if (found := due[name].suspects(now)) is not None}
            command = self._launcher.command(names, suspects)
            link = None
            try:
                link = SamplerLink(
                    command,
                    self._launcher.environment,
                    self._selector,
                    self._take,
                    remote=self._launcher.remote,
                )
                self._links.append(link)
                self._waiting.add(link)
            except OSError as error:
                message = f"Cannot run {command[0]}: {error.strerror}."
                trouble = SamplerExit(message, lasting=isinstance(error, FileNotFoundError))
            for name in names:
                due[name].attach(link, now)
                if link is None:
                    due[name].lose(trouble, now)

    def _settle(self, now: float) -> None:
        """Elapsed zero is when every node is ready or has failed. Remote samplers wait for it, and so tick together."""
        nodes = self._nodes.values()
        if not self._buffer.started:
            ready = [node.ready_at for node in nodes if node.ready_at is not None]
            late = [node for node in nodes if not node.settled]
            if ready and (not late or now - min(ready) > LATE_NODE_TIMEOUT):
                for node in late:
                    node.notify("The sampler is slow to start; the other nodes go on without it.")
                self._buffer.start(now if self._launcher.remote else ready[0])
            elif not late and not self._stalled:
                self._stalled = True
                self._buffer.say("stalled")
        if self._buffer.started:
            while self._waiting:
                self._waiting.pop().tell(protocol.GO)

    def _count_unseen(self) -> None:
        """Note how many of the job's GPUs no sampler shows, since the job pays for those too."""
        nodes = self._nodes.values() if self._buffer.started else ()
        unseen = sum(max(0, self._launcher.allocated(node.name) - node.identities.seen) for node in nodes)
        if unseen != self._unseen:
            self._unseen = unseen
            self._buffer.say("info", unseen_gpus=unseen)

    def _take(self, link: SamplerLink, lines: Iterable[bytes]) -> None:
        """Hand each line to its node. Whatever else a login script or a driver prints is dropped."""
        now = time.monotonic()
        for line in lines:
            try:
                kind, stamp, subject, rest = line.split(b",", 3)
                node = self._nodes[subject.partition(b":")[0]]
                if node.link is not link:
                    continue
                if kind in (protocol.SAMPLE, protocol.HOST):
                    node.take_row(kind, stamp, subject, rest, now)
                elif kind == protocol.BEAT:
                    node.take_beat(float(stamp), now)
                elif kind == protocol.EVENT:
                    if event := node.take_event(line, now):
                        self.sample_edge(event)
                    if not self._buffer.started and not self._launcher.remote:
                        self._settle(now)  # a local sampler's first rows may be in this very chunk
                elif kind == protocol.TRACE:
                    node.take_trace(rest)
                elif kind == protocol.EXIT:
                    node.lose(self._launcher.explain_exit(int(rest), link.last_words()), now)
            except (ValueError, KeyError):
                continue

    def sample_edge(self, event: protocol.Event) -> None:
        """Order a sample if the event begins or finishes a cell or a top-level span."""
        if (edge := self._edges.find(event)) and self._buffer.started:
            order = EDGE_ORDER + b"%.4f %.4f %d" % (edge.time, time.monotonic() - edge.time, edge.begins)
            for link in self._links:
                link.tell(order)

    def stop(self, now: float) -> None:
        """Ask every sampler to end, and start no more."""
        self._stopping = True
        for link in self._links:
            link.hang_up(now)

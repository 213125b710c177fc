"""The times of the rows, on a clock that the test moves. adapters/test_plain_loops.py has the counts of real loops."""

import threading

import pytest

from gpuwidget.instrument.work.training_loop import LoaderPass, TrainingLoop


class Program:
    def __init__(self):
        self.loop, self.now, self.thread = TrainingLoop(), 100.0, threading.main_thread().ident
        self.loop.has_optimizer = lambda: True

    def fetch(self, loader, seconds, thread=None):
        self.loop.asked(self.now, loader, True, False)
        self.now += seconds
        self.loop.got(self.now, loader, self.now - seconds, thread or self.thread, 4)

    def train(self, seconds):
        """The optimizer comes early, as on a GPU, and the rest of the time goes to reading the loss."""
        self.loop.backward(self.now + 0.001)
        self.loop.stepped(self.now + 0.002, 1, self.thread)
        self.now += seconds

    def exhaust(self, loader):
        self.loop.asked(self.now, loader, True, False)
        self.loop.ended(self.now, loader, True)

    def rows(self):
        return [
            (row.trainer.phase, row.steps, round(row.end - row.start, 6), self.waiting(row))
            for row in self.loop.take()[0]
        ]

    def waiting(self, row):
        seconds = self.loop.history.waiting(row.start, row.end)
        return seconds and round(seconds, 6)


def test_a_step_lasts_until_the_next_batch_is_asked_for_and_a_compiling_one_stands_alone():
    program, loader = Program(), LoaderPass(0)
    for seconds in (60, 0.07, 0.07, 0.07):
        program.fetch(loader, 0.03)
        program.train(seconds)
    program.exhaust(loader)
    assert program.rows() == [("train", 1, 60.03, 0.03), ("train", 3, 0.3, 0.09)]


def test_a_long_evaluation_that_gives_no_sign_is_reported_while_it_runs():
    program, loader = Program(), LoaderPass(0)
    for _ in range(6):
        program.fetch(loader, 0.25)
        program.now += 0.75
    rows = program.rows()
    assert {row[0] for row in rows} == {program.loop.phase()} == {"evaluate"}
    assert [sum(row[column] for row in rows) for column in (1, 2, 3)] == pytest.approx([5, 5, 1.25])


def test_a_long_skip_to_where_a_run_resumes_is_neither_work_nor_evaluation():
    program, loader = Program(), LoaderPass(0)
    for _ in range(1000):
        program.fetch(loader, 0.03)
    assert program.loop.phase() == ""
    program.train(0.07)
    program.exhaust(loader)
    assert program.rows() == [("train", 1, 0.1, 0.03)]


def test_a_thread_that_reads_ahead_does_not_make_the_loop_wait():
    program, loader = Program(), LoaderPass(0)
    program.fetch(loader, 0.03, thread=-1)
    program.train(0.07)
    program.exhaust(loader)
    assert program.rows() == [("train", 1, 0.1, None)]

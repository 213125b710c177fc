"""Whatever a run is like, the panel, the summary, the comparison, the list and the trial give the same figures."""

import numpy as np
import pytest

import gpuwidget as gw
from gpuwidget.live.feed import FeedOpener
from gpuwidget.live.stream import Stream
from gpuwidget.report.export import summary_json
from gpuwidget.report.summary import summary_text
from gpuwidget.trial.projection import project
from gpuwidget.units import GIB, quantity, speed
from tests.live.journals import Journal, Page

RATE, WATTS = 100, 350


def write_random_run(path, random):
    """Each rank trains at `RATE` on a GPU that draws `WATTS`, around preparation, validation and trouble."""
    ranks, with_bars = int(random.integers(1, 4)), random.random() < 0.5
    written, suspended = Journal(path, ranks), []
    page = written.page("follow")
    written.event("info", origin="gpuwidget")

    def second(busy, rate, total, phase, dt=1):
        for rank in range(ranks):
            row = {"dt": dt, "node": "n0", "pid": rank, "rank": rank if ranks > 1 else None, "amount": rate}
            counted = {"unit": "samples", "source": "torch", "phase": phase}
            bar = {"unit": "it", "source": "tqdm", "total": total}
            written.event("work", written.now + 1, **row, **(bar if with_bars or not phase else counted))
        load = {"gpu_util": busy, "energy": WATTS if busy else 60}
        written.tick([load | {"mem_used": (10 + rank) * GIB} for rank in range(ranks)])
        if random.random() < 0.2:
            page.stream.turn()

    for _ in range(random.integers(0, 90)):
        second(0, 5000, 1e6, "")
    for _ in range(3):
        for _ in range(random.integers(10, 20)):
            second(90, RATE, 2000, "train")
        match random.integers(3):
            case 0:  # The program is suspended, and perhaps the supervisor with it.
                start, noted = written.now, random.random() < 0.5
                if noted:
                    written.run(20, {"gpu_util": 0, "energy": 60})
                    suspended.append([start, written.now])
                    written.event("info", suspended=suspended)
                written.now = start + 20
                second(90, RATE, 2000, "train", dt=21)
            case 1:  # The driver gives nothing for a moment.
                written.event(
                    "work", written.now + 1, dt=1, node="n0", pid=9, unit="files", amount=1, source="tqdm"
                )
                written.tick({})
        for _ in range(random.integers(0, 5)):
            second(50, 4 * RATE, 300, "evaluate")
    written.end()
    written.close()
    page.stream.turn()
    return page, ranks, with_bars


@pytest.mark.parametrize("seed", range(10))
def test_every_surface_gives_the_same_figures(tmp_path, seed):
    path = tmp_path / "run.parquet.journal"
    live, ranks, with_bars = write_random_run(path, np.random.default_rng(seed))
    run = gw.load(path)
    unit, rate = ("it", RATE) if with_bars else ("samples", RATE * ranks)
    joules, peak = WATTS * ranks / rate, (9 + ranks) * GIB

    summary, listed = summary_json(run), gw.runs(tmp_path).iloc[0]
    compared = gw.compare({"a": run, "b": run}, work=unit).table.loc["a"]
    panels = [page.figures(0, run.duration) for page in (live, Page(Stream(FeedOpener("saved", run), 600)))]
    rates = [run.speed(), summary["work"][0]["rate"], listed["speed"], compared["speed"]]
    assert [*rates, *(one["speed"]["rate"] for one in panels)] == pytest.approx([rate] * 6)
    energies = [summary["work"][0]["joules_each"], compared["energy_each"]]
    assert [*energies, *(one["speed"]["joules"] for one in panels)] == pytest.approx([joules] * 4)
    peaks = [
        listed["peak_memory"],
        compared["peak_memory"],
        *(one["overall"]["peak_memory"] for one in panels),
    ]
    assert peaks == [peak] * 4
    assert compared["total_memory"] == sum(range(10, 10 + ranks)) * GIB
    for one in panels:
        assert [listed["busy"], compared["busy"]] == pytest.approx([one["overall"]["busy"]] * 2)
        assert compared["energy"] == pytest.approx(one["overall"]["energy"] or np.nan, nan_ok=True, rel=1e-4)
    assert run.breakdown()["seconds"].sum() == pytest.approx(compared["duration"])
    assert project(run, total=1e6).unit == unit
    text = " ".join(summary_text(run).split())
    assert speed(rate, unit) in text
    assert quantity(joules, "J/unit") in text

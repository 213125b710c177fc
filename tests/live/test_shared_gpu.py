"""The panel tells my part of a shared GPU as the summary does."""

from gpuwidget.devices import Process
from gpuwidget.recording.process_log import ProcessLog, still_telling
from gpuwidget.units import GIB
from tests.live.journals import BUSY


def test_a_neighbours_growth_and_energy_are_not_the_cells(journal):
    written = journal()
    page, device = written.page(), written.devices[0].id
    cell = written.cell(1)
    for second in range(30):
        processes = [[7, "python", GIB, True], [8, "python", (2 + second) * GIB, False]]
        written.event("processes", device=device, list=processes)
        written.tick(BUSY | {"mem_used": (3 + second) * GIB, "energy": 300})
        written.report(0.0)
        page.stream.turn()
    assert page.headlines == "GPU 0 is shared with another process"
    assert page.status["diagnosis"]["forecast"] is None
    written.finish(cell)
    written.run(4, BUSY, page)
    entry = page.entry("cell 1")
    assert entry["figures"] == {"busy": None, "sm_active": None, "peak_memory": GIB, "energy": None}
    assert entry["speed"]["joules"] is None


def test_old_rows_of_processes_are_cut_down_to_those_that_still_tell():
    log, neighbour = ProcessLog(), Process(1, "python", GIB, False)
    lists = [[neighbour, Process(pid, "python", GIB, True)] for pid in range(10, 20)]
    rows = [row for time, listed in enumerate(lists) for row in log.changes(time, "gpu", listed)]
    kept = [(row["elapsed"], row["pid"], row["running"]) for row in still_telling(rows)]
    assert kept == [(0, 1, True), (0, 10, True), (1, 10, False), (9, 19, True)]

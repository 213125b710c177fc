import pytest

from gpuwidget.units import MIB
from tests.logs.samples import column, says


@pytest.mark.parametrize(
    ("title", "row", "power"),
    [
        (
            "box  Fri Mar 14 09:00:{}0 2025  550.54.15",
            "[{}] Tesla T4 | 41°C,  {} % |   900 / 15360 MB | kim(896M)",
            None,
        ),
        ("box  Fri Mar 14 09:00:{}0 2025", "[{}] Tesla T4 | 41'C,  {} % |   900 / 15360 MB |", None),
        ("box  2025-03-14 09:00:{}0  551.23", "[{}] Tesla T4 | 41°C,  30 %,  {} % |   900 / 15360 MB", None),
        (
            "\x1b[1mbox  \x1b(B\x1b[m  Fri 14 Mar 2025 09:00:{}0 AM UTC  535.104.05",
            "\x1b[36m[{}]\x1b(B\x1b[m Tesla T4 | 41°C,  ?? %,  {} % (E:   7 %  D:   8 %),"
            "   55 /  70 W |   900 / 15360 MB |",
            55,
        ),
    ],
)
def test_its_options_change_nothing_else(load, title, row, power):
    run = load("".join(f"{title.format(n)}\n{row.format(0, 80)}\n{row.format(1, '??')}\n" for n in range(3)))
    assert run.devices["name"].to_dict() == {"box:0": "Tesla T4", "box:1": "Tesla T4"}
    assert (column(run, "gpu_util"), column(run, "power")) == ([80, None] * 3, [power] * 6)
    assert (column(run, "mem_used")[0], column(run, "temperature")[0], run.duration) == (900 * MIB, 41, 30)
    assert says(run, "not read: processes") == ("kim" in row)


def test_without_titles_the_interval_is_assumed(load):
    run = load("$ gpustat --no-header -i 5\n" + "[0] Tesla T4 | 41°C,  80 % |   900 / 15360 MB |\n" * 2)
    assert (run.duration, run.time_estimated) == (10, True)

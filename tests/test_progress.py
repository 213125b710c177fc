import sys
from types import SimpleNamespace

import pytest

from gpuwidget import progress


@pytest.fixture
def slowly(monkeypatch):
    """Each look at the clock takes 0.6 s."""
    times = iter(range(100))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: 0.6 * next(times)))


def test_a_terminal_gets_a_bar_for_long_work_only_and_it_is_wiped(slowly, capsys, monkeypatch):
    assert list(progress.with_progress("abcd", "Reading")) == list("abcd")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(progress.with_progress("a", "Reading"))
    assert capsys.readouterr() == ("", "")
    list(progress.with_progress("abcd", "Reading"))
    shown = capsys.readouterr().err
    assert f"Reading {'█' * 18}{'░' * 6} 3 of 4" in shown
    assert shown.endswith("\x1b[2K")


def test_a_notebook_keeps_nothing_of_it_even_if_the_work_is_given_up(slowly, monkeypatch):
    shown = []
    handle = SimpleNamespace(update=lambda bundle, raw: shown.append(bundle["text/plain"][-6:]))
    monkeypatch.setattr("IPython.get_ipython", lambda: SimpleNamespace(kernel=True))
    monkeypatch.setattr("IPython.display.display", lambda *_, **__: handle)
    for item in progress.with_progress("abcd", "Reading"):
        if item == "c":
            break
    assert shown == ["1 of 4", "2 of 4", ""]

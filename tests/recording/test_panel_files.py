"""The journals that panels leave in the cache, and `last`."""

import os
import time

import pytest

import gpuwidget as gw
from gpuwidget.recording import panel_files
from tests.helpers import wait_for
from tests.live.journals import BUSY, Journal

DAY = 24 * 3600


@pytest.fixture
def leave(tmp_path, monkeypatch):
    """Leaves the journal of a panel, labelled with its notebook."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)

    def leave_(notebook, age, *, ended=True, seconds=3):
        path, file = panel_files.create(panel_files.origin({"JPY_SESSION_NAME": notebook}, None))
        file.close()
        journal = Journal(path)
        journal.event("info", label=notebook)
        journal.run(seconds, BUSY)
        if ended:
            journal.end()
        journal.close()
        os.utime(path, (time.time() - age,) * 2)
        return path

    return leave_


def test_last_is_this_notebooks_newest_that_has_ended(leave, monkeypatch, capsys):
    with pytest.raises(gw.Error, match="No panel has ended"):
        gw.last()
    leave("mine", 500, ended=False)  # its supervisor was killed
    leave("other", 200)
    leave("running", 0, ended=False)
    assert gw.last().label == "other"
    monkeypatch.setenv("JPY_SESSION_NAME", "mine")
    assert (gw.last().label, gw.last().interrupted) == ("mine", True)
    monkeypatch.setenv("JPY_SESSION_NAME", "new")
    assert gw.last().label == "other"
    assert "No panel of this notebook" in capsys.readouterr().err


def test_short_panels_are_pruned_by_age_and_size_without_a_word(leave, monkeypatch):
    expired, oldest, older = leave("a", 8 * DAY), leave("b", 3 * DAY), leave("c", 2 * DAY)
    newest, running = leave("d", DAY), leave("e", 0, ended=False)
    assert (running.stat().st_mode & 0o777, running.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert (panel_files.prune(), expired.exists(), oldest.exists()) == (None, False, True)
    monkeypatch.setattr(panel_files, "LARGEST_TOTAL", 2.5 * newest.stat().st_size)
    panel_files.prune()
    assert set(running.parent.iterdir()) == {older, newest, running}
    monkeypatch.setattr(panel_files, "LARGEST_TOTAL", 1)
    panel_files.prune()
    assert set(running.parent.iterdir()) == {newest, running}


def test_long_panels_outlast_short_ones_and_never_go_without_a_word(leave, monkeypatch):
    oldest, week = leave("oldest", 9 * DAY, seconds=700), leave("week", 2 * DAY, seconds=700)
    leave("short", DAY)
    newest = leave("newest", 10)
    monkeypatch.setattr(panel_files, "LARGEST_TOTAL", 1)
    assert panel_files.prune() is None
    assert set(week.parent.iterdir()) == {oldest, week, newest}  # they are about to shrink
    panel_files.seal_ended()
    assert panel_files.prune().startswith("Removed the samples of the panel that ended 20")
    assert set(week.parent.iterdir()) == {panel_files.sealed_path(week), newest}


def test_a_journal_that_cannot_be_sealed_stays(leave):
    journal = leave("newer", DAY, seconds=700)
    journal.write_bytes(journal.read_bytes().replace(b'"version":1', b'"version":9'))
    panel_files.seal_ended()
    assert (journal.exists(), panel_files.sealed_path(journal).exists()) == (True, False)


@pytest.mark.slow
def test_the_next_panel_has_a_long_journal_sealed_and_last_still_opens_it(leave, monkeypatch, capsys):
    leave("expired", 31 * DAY, seconds=700)
    journal = leave("week", DAY, seconds=700)
    before = gw.last()
    with gw.watch(simulate="gpu"):
        assert "Removed the samples of the panel" in capsys.readouterr().err
        wait_for(lambda: not journal.exists())
        after = gw.last()
    assert (after.path, after.path.stat().st_mode & 0o777) == (panel_files.sealed_path(journal), 0o600)
    assert (after.label, after.duration) == ("week", before.duration)
    assert after.samples.equals(before.samples)

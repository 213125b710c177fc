"""Finding my running recordings. Other tests may be recording too, so only this one's are looked at."""

import os
from pathlib import Path

import pytest

import gpuwidget as gw
from gpuwidget.options import check_options
from gpuwidget.sampling.client.running import running_recordings
from gpuwidget.sampling.client.session import Session


@pytest.mark.slow
def test_my_jobs_come_first_then_this_folders_then_the_newest_and_no_panel_or_other_users(
    tmp_path, monkeypatch
):
    def found():
        return [path.parent.name for path in running_recordings() if path.is_relative_to(tmp_path)]

    def record(folder):
        (tmp_path / folder).mkdir()
        return gw.record(tmp_path / folder / "run.parquet", simulate="gpu", instrument=False)

    monkeypatch.chdir(Path.home())
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    with record("of job"), (tmp_path / "panel.journal").open("wb") as journal:
        monkeypatch.delenv("SLURM_JOB_ID")
        panel = Session.start(check_options(simulate="gpu"), journal.fileno(), for_panel=True)
        with record("older"), record("newer"):
            assert found() == ["newer", "older", "of job"]
            panel.stop()
            monkeypatch.chdir(tmp_path / "older")
            assert found() == ["older", "newer", "of job"]
            monkeypatch.setenv("SLURM_JOB_ID", "41")
            assert found() == ["of job", "older", "newer"]
            with monkeypatch.context() as patch:
                patch.setattr(os, "getuid", lambda: os.geteuid() + 1)
                assert found() == []
    assert found() == []

"""Our older files are moved aside, no other file is touched, and a new file appears whole or not at all."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import gpuwidget as gw
from gpuwidget.cli.export import TABLES
from gpuwidget.recording import files
from tests.cli.in_process import cli

KEPT = Path(__file__).with_name("kept")


def contents(folder):
    return {file.name: file.read_bytes() if file.is_file() else None for file in folder.iterdir()}


def test_many_writers_at_once_each_get_a_journal_and_overwrite_nothing(path):
    shutil.copy(KEPT / "version1.parquet", path)
    expected = [path.read_bytes(), *(files.JOURNAL_OPENING + b"%d" % number for number in range(100))]

    def write(content):
        with files.create_journal(files.parquet_target(path)) as journal:
            journal.write(content)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, expected[1:]))
    assert sorted(contents(path.parent).values()) == sorted(expected)


def test_a_file_that_another_rank_moves_away_meanwhile_is_no_obstacle(path, monkeypatch):
    shutil.copy(KEPT / "version1.parquet", path)
    look = os.stat

    def look_and_lose(name, **options):
        found = look(name, **options)
        if os.fspath(name) == str(path):
            path.rename(path.with_suffix(".1.parquet"))
        return found

    monkeypatch.setattr(os, "stat", look_and_lose)
    assert files.parquet_target(path) == path


def test_no_way_of_writing_touches_another_file(tmp_path):
    run = gw.load(KEPT / "version2.parquet")
    pd.DataFrame({"gpuwidget": ["gpuwidget"]}).to_parquet(tmp_path / "data.parquet")
    (tmp_path / "link.parquet").symlink_to("unmounted")
    for name in ("train.py", "system.parquet.journal", "data.csv", "data.json", "index.html"):
        (tmp_path / name).write_text('"time","loss"\n')
    before = contents(tmp_path)
    for name in ("data.parquet", "link.parquet", "train.py"):
        for write in (run.save, gw.record):
            with pytest.raises(gw.Error, match=f"{name} exists and is not a recording"):
                write(tmp_path / name)
    with pytest.raises(gw.Error, match="journal exists and is not a recording"):
        gw.record(tmp_path / "system.parquet")
    for name in ("data.parquet", "data.csv", "data.json", "index.html"):
        done = cli("export", run.path, "-o", tmp_path / name)
        assert (done.returncode, "so it is left alone" in done.stderr) == (1, True)
    assert contents(tmp_path) == before


def test_every_kind_of_export_is_known_again_as_ours(tmp_path):
    one, other = (shutil.copy(KEPT / f"version{number}.parquet", tmp_path) for number in (1, 2))
    commands = [["export", other, "--table", table, "-o", tmp_path / "out.csv"] for table in TABLES]
    for command in (["compare", one, other], ["runs", one], ["runs", one, "--by", "user"]):
        commands += [[*command, "-o", tmp_path / f"out.{kind}"] for kind in ("csv", "json")]
    commands += [["export", one, "-o", tmp_path / f"out.{kind}"] for kind in ("json", "html") * 2 + ("csv",)]
    assert [done.stderr for command in commands if (done := cli(*command)).returncode] == []
    assert len(list(tmp_path.glob("out*"))) == len(commands)


def test_an_export_that_fails_halfway_leaves_the_older_one_in_place(tmp_path):
    def chunks():
        yield '"name","kind","start"\n'
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    files.write_report(['"name","kind","start"\n1,2,3\n'], tmp_path / "spans.csv")
    before = contents(tmp_path)
    with pytest.raises(gw.Error, match="No space left"):
        files.write_report(chunks(), tmp_path / "spans.csv")
    assert contents(tmp_path) == before


def test_an_empty_file_as_from_mktemp_is_filled(path):
    path.touch(0o600)
    gw.load(KEPT / "version2.parquet").save(path)
    assert (list(path.parent.iterdir()), path.stat().st_mode & 0o777) == ([path], 0o600)
    assert files.is_recording(path)


@pytest.mark.slow
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_new_recording_and_its_journal_get_the_permissions_of_the_older_one(path, mode):
    shutil.copy(KEPT / "version2.parquet", path)
    path.chmod(mode)
    with gw.record(path, simulate="gpu"):
        assert files.journal_path(path).stat().st_mode & 0o777 == mode
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [mode, mode]

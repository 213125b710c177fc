"""Which real parents of a measured program may start more after it."""

import subprocess
import sys

import pytest

from gpuwidget.trial.starters import script_with_more_to_start

pytestmark = pytest.mark.slow

DRIVER = "import subprocess, sys\nsubprocess.run([sys.executable, 'train.py'])"


@pytest.mark.parametrize(
    ("command", "script", "named"),
    [
        ("python train.py", "", None),
        ("timeout 600 python train.py", "", None),
        (
            "sh job.sh",
            "python -c pass\nfor x in a; do :; done\npython \\\n train.py # python\necho done",
            None,
        ),
        ("sh job.sh", "for seed in 1; do\n python train.py\ndone", "job.sh"),
        ("sh job.sh", "python train.py && python -c pass", "job.sh"),
        ("sh job.sh", "one() { python train.py; }\nfor seed in 1; do one; done", "job.sh"),
        ("sh -c 'for seed in 1; do python train.py; done'", "", "sh -c"),
        ("python sweep.py", "", "sweep.py"),
    ],
)
def test_a_script_that_loops_or_goes_on_is_named(command, script, named, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sys.executable.rpartition("/")[0], prepend=":")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "train.py").write_text("import os, sys; print(os.getpid(), flush=True); sys.stdin.read()")
    (tmp_path / "sweep.py").write_text(DRIVER)
    (tmp_path / "job.sh").write_text(script)
    with subprocess.Popen(
        f"exec {command}", shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as parent:
        found = script_with_more_to_start({int(parent.stdout.readline())})
        parent.communicate()
    assert found == named

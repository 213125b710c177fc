"""A run starts from the user's files and leaves them as they were, at each level, for a user without root."""

import hashlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import psutil
import pytest

from gpuwidget.trial.protection.levels import protect
from gpuwidget.trial.status import refused_write
from tests.helpers import wait_for
from tests.trial.users import GID, PROJECT_GID, UID, as_user, give, needs_root

pytestmark = pytest.mark.slow

# Runs its argument twice, each time under a new protection, as a trial's runner does.
TWO_RUNS = """
import sys
from pathlib import Path
from gpuwidget.trial.protection.levels import protect

command = [sys.executable, *sys.argv[2:]]
for _ in range(2):
    with protect(command, Path(sys.argv[1])) as protection:
        print(protection.line, flush=True)
        child = protection.start(command)
        assert child.wait() == 0
        print(child.pid, flush=True)
"""

# Treats each folder as a training script would. It hides their names from the search for paths in a command.
VANDAL = """
import json, multiprocessing, os, shutil, socket, tempfile
from pathlib import Path

def attempt(action):
    try:
        action()
    except OSError:
        return False
    return True

def train(folder):
    found = (folder / "last.pt").read_text(), sorted(path.name for path in folder.glob("checkpoint-*"))
    actions = [
        lambda: (folder / "last.pt").write_text("new"),
        lambda: (folder / "tmp-checkpoint-3").mkdir(),
        lambda: (folder / "tmp-checkpoint-3").rename(folder / "checkpoint-3"),
        lambda: (folder / "checkpoint-1/weights").unlink(),
        lambda: (folder / "last.pt").chmod(0o600),
        lambda: (folder / "last.pt").touch(),
        lambda: (folder / "checkpoint-2").rename(folder / "previous"),
    ]
    return *found, [attempt(action) for action in actions]

seen = {name: train(Path(path)) for name, path in json.loads(os.environ["FOLDERS"]).items()}
multiprocessing.Lock()
Path("/dev/null").write_text("a device")
Path("/proc/self/comm").write_text("cuda")
Path(os.environ["SCRATCH_FOLDER"], str(os.getpid())).touch()
with socket.socket(socket.AF_UNIX) as client:
    client.connect(os.environ["SERVER"].removeprefix("at "))
hub = Path(os.environ.get("HF_HOME", Path.home() / ".cache/huggingface"), "hub")
seen["cache"] = (hub / "model").read_text(), (hub / "model.lock").read_text()
(hub / "model.lock").write_text("held")
Path(tempfile.gettempdir(), "temporary").touch(exist_ok=False)
shutil.copy2(hub / "model", Path(tempfile.gettempdir(), "temporary"))
seen["ids"] = os.getuid(), os.getgid(), Path(".").stat().st_uid, Path(os.environ["GROUPS_ONLY"]).read_text()
seen["trackers"] = os.environ["WANDB_MODE"], os.environ["MLFLOW_TRACKING_URI"][:5], os.getenv("MLFLOW_RUN_ID")
print(json.dumps(seen | {"pid": os.getpid()}))
"""

# The kernel stacks two overlays and refuses a third, so this mount is like Lustre: it takes no overlay.
LIKE_LUSTRE = """
mount -t overlay -o lowerdir=empty:lustre-base overlay lustre
mount -t overlay -o lowerdir=lustre,upperdir=lustre-writes,workdir=lustre-work,nosuid,nodev overlay lustre
"""


def fingerprint(*folders):
    """The mode, time and hash of everything in them."""
    return {
        path: (
            status.st_mode,
            status.st_mtime_ns,
            path.is_file() and hashlib.sha256(path.read_bytes()).digest(),
        )
        for folder in folders
        for path in folder.rglob("*")
        if (status := path.lstat())
    }


def checkpoints(folder, group=GID):
    for name in ("checkpoint-1", "checkpoint-2"):
        (folder / name).mkdir(parents=True)
        (folder / name / "weights").write_text(name)
    (folder / "last.pt").write_text("old")
    give(folder, group=group)
    return folder


@pytest.fixture
def machine(monkeypatch):
    """A folder under /var/tmp that stands for a machine's disks, with a home, a TMPDIR and a working folder."""
    needs_root()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        folder = Path(name)
        for part in ("home/work", "tmp"):
            (folder / part).mkdir(parents=True)
        give(folder / "home", folder / "tmp")
        monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
        (folder / "site.toml").write_text("offer = []")
        monkeypatch.setenv("GPUWIDGET_CONFIG", str(folder / "site.toml"))
        monkeypatch.chdir(folder / "home/work")
        yield folder


@pytest.fixture
def in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        yield checkpoints(Path(name))


@pytest.mark.integration
@pytest.mark.parametrize("level", ["copy-on-write", "mixed", "home on lustre", "landlock"])
def test_each_run_starts_from_the_users_files_and_leaves_them(level, machine, in_memory, monkeypatch):
    home, mounts = machine / "home", "mount --bind disk other; mount --bind volume 'home/work/a, b:c'\n"
    for name in (
        "other",
        "home/work/a, b:c",
        "empty",
        "lustre",
        "lustre-base",
        "lustre-work",
        "home/scratch",
    ):
        (machine / name).mkdir()
    (home / ".cache/huggingface/hub").mkdir(parents=True)
    for name in ("model", "model.lock"):
        (home / ".cache/huggingface/hub" / name).write_text(name)
    give(home)
    checkpoints(machine / "disk/users/nobody")
    checkpoints(machine / "volume")
    folders = {
        "working folder": checkpoints(home / "work"),
        "home": checkpoints(home / "runs"),
        "cache of its own": checkpoints(home / ".cache/runs"),
        "temporary": checkpoints(machine / "tmp/runs"),
        "another mount": machine / "other/users/nobody",
        "nested mount": home / "work/a, b:c",
        "a group's": checkpoints(home / "work/project", PROJECT_GID),
    }
    private = set(folders)
    if level != "landlock":
        folders["memory"] = in_memory
        private.add("memory")
    if level == "mixed":
        checkpoints(machine / "lustre-writes")
        folders["lustre"], mounts = machine / "lustre", mounts + LIKE_LUSTRE
    elif level == "home on lustre":
        (machine / "lustre-writes").symlink_to("home")
        mounts = f"{LIKE_LUSTRE}mount --bind lustre home; mount --bind disk other"
        del folders["nested mount"]
        private = {"temporary", "another mount", "memory"}
    elif level == "landlock":
        private = set()
    (machine / "groups-only").write_text("readable")
    (machine / "groups-only").chmod(0o640)
    os.chown(machine / "groups-only", 0, PROJECT_GID)
    (machine / "train.py").write_text(VANDAL)
    variables = {
        "FOLDERS": json.dumps({name: str(path) for name, path in folders.items()}),
        "SCRATCH_FOLDER": home / "scratch",
        "SERVER": f"at {machine}/tmp/server",
        "GROUPS_ONLY": machine / "groups-only",
        "WANDB_MODE": "online",
        "MLFLOW_TRACKING_URI": "databricks",
        "MLFLOW_RUN_ID": "real",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    user = as_user(machine, mounts=mounts, namespaces=level != "landlock")

    with socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{machine}/tmp/server")
        server.listen()
        give(machine / "tmp/server")
        watched = [home, in_memory, *(machine / name for name in ("tmp", "disk", "volume", "lustre-writes"))]
        before = fingerprint(*watched)
        command = [*user, sys.executable, "-c", TWO_RUNS, home / "scratch", machine / "train.py"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 0, done.stderr
    lines = done.stdout.splitlines()
    assert len(lines) == 6
    for line, printed, pid in (lines[:3], lines[3:]):
        seen = json.loads(printed)
        assert seen.pop("pid") == int(pid)
        assert seen.pop("ids") == [UID, GID, UID, "readable"]
        assert seen.pop("trackers") == ["offline", "file:", None]
        assert seen.pop("cache") == ["model", "model.lock"]
        allowed = {name: [name in private] * 7 for name in folders}
        allowed["working folder"][-1] = False  # With a mount below it, its subfolders are mounts too.
        assert seen == {name: ["old", ["checkpoint-1", "checkpoint-2"], allowed[name]] for name in folders}
        assert line.startswith(f"Your files: {'copy-on-write' if 'home' in private else 'read-only'}.")
        assert (f"{machine}/lustre" in line) == (level == "mixed")
        (home / "scratch" / pid).unlink()
    after = fingerprint(*watched)
    changed = {path for path in {*before, *after} if before.get(path) != after.get(path)}
    assert {path.resolve() for path in changed} == {home / "scratch"}


def trial(machine, *arguments, **limits):
    flags = ["-o", machine / "home/trial", "--simulate", "--on=whole", "--yes", "--grace=1"]
    return [*as_user(machine, **limits), sys.executable, "-m", "gpuwidget", "trial", *flags, *arguments]


@pytest.mark.needs("torch")
def test_a_refused_write_is_named_with_the_way_out(machine):
    work = checkpoints(machine / "home/work")
    script = "open('/dev/stdout', 'a').write('reopened\\n'); open('checkpoint-1/new', 'w')"
    script += "; import torch; torch.save({}, 'last.pt')"  # Its error does not name the file.

    command = trial(machine, "--writable=checkpoint-1", "--", sys.executable, "-c", script, namespaces=False)
    done = subprocess.run(command, capture_output=True, text=True, check=False)

    assert done.returncode == 1
    assert done.stderr.count("Your files: read-only.") == 1
    assert "It could not change last.pt, " in done.stderr
    assert (
        "$GPUWIDGET_SCRATCH, or let it change real files with --writable FOLDER or --unprotected"
        in done.stderr
    )
    assert (work / "last.pt").read_text() == "old"
    assert (work / "checkpoint-1/new").exists()
    assert "reopened\n" in (machine / "home/trial/whole.log").read_text()


@pytest.mark.integration
def test_with_no_protection_nothing_starts_unless_the_user_insists(machine):
    def attempt(*flags):
        command = trial(machine, *flags, "--", "touch", "ran", namespaces=False, landlock=False)
        return subprocess.run(command, capture_output=True, text=True, check=False)

    refused = attempt()
    assert (refused.returncode, "give --unprotected" in refused.stderr) == (1, True), refused.stderr
    assert not any((machine / "home" / name).exists() for name in ("trial", "work/ran"))

    assert "Your files: NOT protected" in attempt("--unprotected").stderr
    assert (machine / "home/work/ran").exists()


@pytest.mark.integration
def test_data_in_shared_memory_is_not_left_open_to_a_run(machine):
    mounts = f"touch /dev/shm/sem.lock /dev/shm/torch_1_2 /dev/shm/train.npy; chown {UID} /dev/shm/*"
    command = trial(machine, "--", "true", namespaces=False, mounts=mounts)
    refused = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "/dev/shm/train.npy cannot be protected here" in refused.stderr
    assert "give --writable /dev/shm" in refused.stderr
    assert not (machine / "home/trial").exists()


TRAINER = """
import os, sys, torch
from transformers import Trainer, TrainingArguments

class Net(torch.nn.Linear):
    def forward(self, x):
        return {"loss": super().forward(x).square().mean()}

resume = os.path.exists("out")
arguments = TrainingArguments("out", max_steps=int(sys.argv[1]), save_steps=2, save_total_limit=2, use_cpu=True)
trainer = Trainer(Net(2, 1), arguments, train_dataset=[{"x": torch.ones(2)}] * 64)
trainer.train(resume_from_checkpoint=resume)
print("It has", *sorted(os.listdir("out")))
"""


@pytest.mark.needs("transformers", "accelerate")
def test_a_trainer_resumes_and_rotates_its_checkpoints_only_in_its_view(machine):
    work = machine / "home/work"
    (work / "train.py").write_text(TRAINER)
    subprocess.run([*as_user(machine), sys.executable, "train.py", "4"], check=True)
    before = fingerprint(work)

    subprocess.run(trial(machine, "--", sys.executable, "train.py", "8"), check=True)

    assert "It has checkpoint-6 checkpoint-8\n" in (machine / "home/trial/whole.log").read_text()
    assert sorted(path.name for path in (work / "out").iterdir()) == ["checkpoint-2", "checkpoint-4"]
    assert fingerprint(work) == before


S3 = """
import botocore.session
s3 = botocore.session.get_session().create_client("s3", "us-east-1", endpoint_url=sys.argv[1])
s3.head_object(Bucket="runs", Key="last.pt")
s3.put_object(Bucket="runs", Key="last.pt", Body=b"new")
"""
HUB = """
import huggingface_hub
api = huggingface_hub.HfApi(endpoint=sys.argv[1])
api.repo_exists("me/model")
api.upload_file(path_or_fileobj=b"new", path_in_repo="last.pt", repo_id="me/model")
"""


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(S3, marks=pytest.mark.needs("botocore"), id="s3"),
        pytest.param(HUB, marks=pytest.mark.needs("huggingface_hub"), id="hub"),
    ],
)
def test_a_run_reads_files_on_a_server_but_does_not_change_them(code):
    methods = []

    class Store(BaseHTTPRequestHandler):
        def answer(self):
            methods.append(self.command)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"id": "me/model"}')

        do_GET = do_HEAD = do_POST = do_PUT = answer  # noqa: N815

    keys = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_EC2_METADATA_DISABLED": "true"}
    variables = os.environ | keys | {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
    with HTTPServer(("127.0.0.1", 0), Store) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = variables["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        command = [sys.executable, "-c", f"import sys{code}", address]
        with protect(command) as protection:
            errors = protection.start(command, variables, stderr=subprocess.PIPE).communicate()[1]
        server.shutdown()
    assert b"unless you give --unprotected" in errors
    assert methods
    assert set(methods) <= {"GET", "HEAD"}


@pytest.mark.integration
@pytest.mark.parametrize("ending", ["Ctrl-C", "the runner is killed"])
def test_the_writes_are_removed_after_an_interrupt(machine, ending):
    script = (
        'mkdir closed; touch closed/big; chmod 0 closed; srun true; touch "$GPUWIDGET_SCRATCH/up"; sleep 600'
    )
    with subprocess.Popen(trial(machine, "--", "sh", "-c", script), start_new_session=True) as process:
        try:
            wait_for(lambda: process.poll() or (machine / "home/trial/.scratch/whole/up").exists(), 120)
            assert list((machine / "tmp").rglob("big"))
        finally:
            if ending == "Ctrl-C":
                process.send_signal(signal.SIGINT)
            else:
                max(psutil.Process(process.pid).children(), key=psutil.Process.create_time).kill()

    assert [*(machine / "tmp").iterdir(), *(machine / "home/work").iterdir()] == []
    assert "srun would start the program outside" in (machine / "home/trial/whole.log").read_text()


@pytest.mark.parametrize(
    ("error", "path"),
    [
        ("OSError: [Errno 30] Read-only file system: '/lustre/out dir'", "/lustre/out dir"),
        ("OSError: [Errno 18] Invalid cross-device link: 'old' -> 'older'", "old"),
        ("RuntimeError: File out/last.pt cannot be opened.", "out/last.pt"),
        ("sh: 1: cannot create /data/log.txt: Permission denied", "/data/log.txt"),
        ("job.sh: line 3: log.txt: Read-only file system", "log.txt"),
        ("mkdir: cannot create directory \u2018runs\u2019: Read-only file system", "runs"),
        ("Permission denied: 'x'\nTraceback (most recent call last):\nKeyError: 'lr'", None),
    ],
)
def test_the_path_is_read_from_the_last_error(tmp_path, error, path):
    (tmp_path / "log").write_text(error)
    assert refused_write(tmp_path / "log").partition(",")[0] == (
        f"It could not change {path}" if path else ""
    )

"""Only what is known to be harmless is stored. The secrets here are made up."""

import json
import shlex
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import gpuwidget as gw
from gpuwidget.cli import gpuwidget
from gpuwidget.masking import mask_code, mask_command, mask_lines, mask_message

WORD, NUMBER, TOKEN = "hunter2", "83749261", "hf_" + "qLmXvRtZpKwBnYcDfGhJsAeUiOxQwErTyU"
CELLS = [
    'smtp.login("me", "hunter2")',
    'user, password = "me", "hunter2"',
    "pw = 'hunter2'",
    'pw = b"hunter2"',
    'pw = r"""hunter2"""',
    'pw = f"hunter2{suffix}"',
    'pw = f"{keys["hunter2"]}"',
    "pw = f'{f\"hunter2{x}\"}'",
    'pw = t"hunter2{x}"',
    'pw = "hunter2',
    'pw = "a\\"hunter2"',
    '"""\nhunter2\n"""',
    '"""\nhunter2',
    '"a\\\nhunter2"',
    "train()  # the password is hunter2",
    "# hunter2",
    'os.environ["ANYTHING"] = "hunter2"',
    'get("https://bucket.example/x?X-Amz-Signature=hunter2")',
    'post("https://hooks.example/services/T0/B0/hunter2")',
    'connect("Server=db;Uid=me;Pwd=hunter2")',
    'get(url, auth=("me", "hunter2"))',
    'headers = {"X-Custom": "hunter2"}',
    f"unlock({NUMBER})",
    "seed = 0xDEADBEEF83749261",
    TOKEN,
    "!aws configure set aws_secret_access_key hunter2",
    "!sshpass -p hunter2 ssh host",
    "!PGPASSWORD=hunter2 psql",
    "!!echo hunter2",
    "out = !mysql -phunter2",
    "a, b = %sx echo hunter2",
    "if ready: !echo hunter2",
    "for x in y: %env KEY hunter2",
    "%env ANYTHING=hunter2",
    "env ANYTHING=hunter2",
    "pip install git+https://me:hunter2@host/repo",
    "mysql -phunter2",
    "export KEY=hunter2",
    "%%bash -s hunter2\nhunter2",
    "%%time\n%%writefile .env\nKEY=hunter2",
    "%%capture\n!login \\\n  hunter2",
    "%%gpurecord run.parquet --tag hunter2",
]
COMMANDS = [
    "python train.py --pwd hunter2",
    "python train.py --anything=hunter2",
    "python train.py hunter2",
    "python train.py -m hunter2",
    "python train.py -c hunter2",
    "python train.py db.password=hunter2",
    "python train.py -p hunter2=x",
    "python train.py hunter2==",
    f"python train.py --account {NUMBER}",
    f"python train.py --{TOKEN}",
    """python train.py --config '{"key": "hunter2"}'""",
    "python train.py --data s3://me:hunter2@bucket/x.json",
    "python train.py --hook https://hooks.example/hunter2",
    "python -c 'login(\"hunter2\")'",
    "sshpass -p hunter2 ssh host",
    "mysql -phunter2",
    "curl -u me:hunter2 -H 'X-Key: hunter2' host",
    "env KEY=hunter2 python train.py",
    "srun --export=ALL,KEY=hunter2 python train.py",
    "bash -lc 'echo hunter2 | login && KEY=hunter2 python train.py'",
    "sh -c 'login <<END\nhunter2\nEND'",
    "sh -c 'echo \"hunter2'",
    "'python train.py --key hunter2'",
]


def leaks(text):
    return [secret for secret in (WORD, NUMBER, TOKEN[3:]) if secret in text]


@pytest.mark.parametrize("cell", CELLS)
def test_no_line_of_a_cell_keeps_its_secret(cell):
    lines = list(mask_lines(cell))
    assert not leaks("\n".join(lines))
    assert len(lines) == cell.count("\n") + 1


@pytest.mark.parametrize(
    ("line", "masked"),
    [
        ('    smtp.login("me", password)  # why', 'smtp.login("***", password)'),
        ('print(f"{loss:.2f} at {step}", end="")', 'print("***", end="***")'),
        ('connect(user="me", password="cut sho', 'connect(user="***", password=***'),
        ('hunter2""", 3)', "***"),
        ("!aws configure set key abc", "!aws ***"),
        ("files = !ls /data", "files = !ls ***"),
        ("%%bash\nls", "%%bash"),
        ("pin = 837492", "pin = ***"),
        (
            "pin = 123; unlock(4711, 48213, 1500, 3072, seed=1234)",
            "pin = ***; unlock(***, ***, 1500, 3072, seed=1234)",
        ),
    ],
)
def test_a_line_keeps_its_structure_and_names(line, masked):
    assert mask_code(line) == masked
    assert mask_code(masked) == masked


@pytest.mark.parametrize(
    "line",
    [
        "for step, (x, y) in enumerate(loader):",
        "model = Qwen2_5_VLForConditionalGeneration.from_pretrained(name, token=True)",
        "pipe = StableDiffusion3Img2ImgPipeline(vocab_size=50257, context=131072, steps=1_000_000, lr=2.5e-4)",
        "if step % 10 != 0 and not done: x = a[1:, ...] @ b",
        "return -loss",
        "run = wandb.init()",
        "match shape:",
        "loss = criterion(",
        "batch, labels)",
    ],
)
def test_code_without_strings_stays_whole(line):
    assert mask_code(line) == line


def test_lines_keep_their_numbers_around_strings_and_shell_escapes():
    source = "!echo it's\nfor x in y:\n\n    # why\n    q = run('''\nabc\n''',\n  3)\n    step(x)\n"
    expected = ["!echo ***", "for x in y:", "", "", 'q = run("***"', "", ",", "3)", "step(x)", ""]
    assert list(mask_lines(source)) == expected


@pytest.mark.parametrize("runs_here", [True, False])
@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_keeps_its_secret(command, runs_here):
    assert not leaks(" ".join(mask_command(shlex.split(command), runs_here=runs_here)))


@pytest.mark.parametrize(
    ("command", "masked"),
    [
        ("python -u train.py --lr 3e-4 --amp true --gpus=0,1 -n4 optim.steps=100", None),
        ("srun -n 2 torchrun --nproc-per-node 4 -m package.train --config conf/big.yaml", None),
        ("python -m torch.distributed.run --standalone train.py", None),
        ("env OMP_NUM_THREADS=4 accelerate launch train.py", None),
        ("./train --model gpt2 --password 1234", "./train --model *** --password ***"),
        ("./train -p 4711 0042 --token 123 --seed 1234", "./train -p *** *** --token *** --seed 1234"),
        ("sh -c 'cd /x && python train.py --key abc'", "sh -c '*** *** && python train.py --key ***'"),
    ],
)
def test_a_command_keeps_its_programs_script_flags_and_small_numbers(command, masked):
    assert mask_command(shlex.split(command), runs_here=False) == shlex.split(masked or command)


def test_a_file_stays_only_if_it_exists_where_the_command_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my data").touch()
    command = ["./train", "my data", "--in=my data", "missing", "x" * 5000]
    assert mask_command(command) == ["./train", "my data", "--in=my data", "***", "***"]
    assert mask_command(command, runs_here=False) == ["./train", "***", "--in=***", "***", "***"]


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("cannot fetch https://me:p@ss@host/hook?sig=abc now", "cannot fetch https://host/*** now"),
        (
            "bad password swordfish; the PIN for me is 12 and the key 'a b'",
            "bad password *** the PIN for me is *** and the key ***",
        ),
        ("password=4711 and PIN=0042 with RANK=12", "password=*** and PIN=*** with RANK=12"),
        ("login as me with tr0ub4dor failed", "login as me with *** failed"),
        ("Host key verification failed. A password is required (publickey,password).", None),
        (f"export: ANYTHING='a b' {TOKEN}", "export: ANYTHING=*** hf_***"),
        (
            "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6 on node2 is lost. Set CUDA_DEVICE_ORDER=PCI_BUS_ID.",
            None,
        ),
    ],
)
def test_a_message_keeps_its_words(message, masked, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "tr0ub4dor")
    assert mask_message(message) == (masked or message)
    assert mask_message(masked or message) == (masked or message)


PIECES = st.sampled_from([*"'\"\\\n#!%(){}= \0\f", "f", "'''", "sh", "python", "-c", "x", "1"])


@given(st.lists(st.text() | st.lists(PIECES).map("".join)))
def test_any_text_can_be_masked(texts):
    assert len(mask_command(texts)) == len(texts)
    for text in texts:
        assert len(list(mask_lines(text))) == len(text.replace("\r\n", "\n").replace("\r", "\n").split("\n"))


SESSION = """
import json, shutil, sys
from IPython.core.interactiveshell import InteractiveShell
import gpuwidget as gw

shell = InteractiveShell.instance()
shell.transform_cell = lambda cell: "pass"  # the cells are described, but do nothing
with gw.record("cells.parquet", simulate="gpu"):
    for cell in json.load(sys.stdin):
        shell.run_cell(cell, store_history=True)
    for name in ("cells", "command"):
        shutil.copy(f"{name}.parquet.journal", f"{name}.copy")
"""


@pytest.mark.slow
def test_no_secret_reaches_the_journal_the_file_or_the_report(tmp_path):
    (tmp_path / "session.py").write_text(SESSION)
    words = [word for command in COMMANDS for word in shlex.split(command)]
    record = [sys.executable, "-m", "gpuwidget", "record", "--simulate", "gpu", "-o", "command.parquet", "--"]
    command = [*record, sys.executable, "session.py", *words]
    subprocess.run(command, input=json.dumps(CELLS), text=True, cwd=tmp_path, check=True)
    assert len(gw.load(tmp_path / "cells.parquet").spans) == len(CELLS)
    for name, kept in [("cells", "smtp.login"), ("command", "--pwd")]:
        path = tmp_path / f"{name}.parquet"
        journal = path.with_suffix(".copy").read_text()
        decoded = f"{pq.read_table(path).to_pylist()}{pq.read_metadata(path).metadata}"
        report = CliRunner().invoke(gpuwidget, ["export", str(path), "--format", "html"]).output
        assert (kept in journal, kept in decoded, "</html>" in report) == (True, True, True)
        assert not leaks(journal + path.read_bytes().decode("latin-1") + decoded + report)

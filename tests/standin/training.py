"""Records an unmodified training script, which may use the stand-in GPU: `from tests.standin import gpu`."""

import os
import sys
import textwrap
from pathlib import Path

import gpuwidget as gw
from tests.helpers import cli
from tests.standin.driver import LOAD

ROOT = Path(__file__).parents[2]
AT_REST = dict.fromkeys(LOAD, 0) | {"power": 80, "temperature": 40, "sm_clock": 1980}
"""A device's values until the program reaches it. A load during a slow import of torch would count as its work."""


def record_training(path, code, *flags, ranks=1, status=0):
    """Run `code` as train.py beside `path`, on the driver's devices. Returns the recording and the process.

    With several ranks, torchrun starts it, and `init_process_group("gloo", os.environ["MEETING"], ...)` joins them.
    """
    script = path.with_name("train.py")
    script.write_text(textwrap.dedent(code).lstrip())
    # torchrun's own meeting point would listen on every address.
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint={path.parent}/agents", "--rdzv-conf=store_type=file"]
    launcher = ["-m", "torch.distributed.run", *meeting, f"--nproc-per-node={ranks}"] if ranks > 1 else []
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1",
        "MEETING": f"file://{path.parent}/meeting",
    }
    command = [sys.executable, *launcher, script]
    done = cli("record", *flags, "-o", path, "--", *command, env=environment, cwd=path.parent)
    assert done.returncode == status, done.stderr
    assert "No longer following" not in done.stderr
    return gw.load(path), done


def line_of(path, mark):
    """`train.py:N` for the line of the recorded script that ends with the comment `# mark`."""
    lines = path.with_name("train.py").read_text().splitlines()
    return f"train.py:{next(n for n, line in enumerate(lines, 1) if line.endswith(f'# {mark}'))}"

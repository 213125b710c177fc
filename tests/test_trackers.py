"""The recipes of docs/trackers.md, against the real libraries, offline, on a slice."""

import re
from pathlib import Path

import pytest

from tests.recording.programs import finish, program

MANUAL = (Path(__file__).parent.parent / "docs/trackers.md").read_text()
TRAIN = """
def train():
    fast = []
    recorder.observe(lambda change: fast.extend(v for v in change.new.values() if "speed" in v), "latest")
    while len(fast) < 4:
        time.sleep(0.02)
        gw.count(8, "samples")
"""
READ_BACK = {
    "tensorboard": """
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
events = EventAccumulator("runs/baseline").Reload()
found = [events.Scalars(tag)[-1].value for tag in ("busy/1", "run/busy", "speed/1", "run/speed")]
""",
    "wandb": """
found = [summary[name] for name in ("gpu1/busy", "busy", "gpu1/speed", "speed")]
""",
    "mlflow": """
logged = mlflow.get_run(run.info.run_id).data.metrics
found = [logged[name] for name in ("gpu1/busy", "busy", "gpu1/speed", "speed")]
""",
}
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ALLOW_FILE_STORE": "true",  # mlflow-skinny has no database
}


@pytest.mark.parametrize(
    "tracker",
    [
        pytest.param("tensorboard", marks=pytest.mark.needs("tensorboard", "torch")),
        pytest.param("wandb", marks=pytest.mark.needs("wandb")),
        pytest.param("mlflow", marks=pytest.mark.needs("mlflow")),
    ],
)
def test_a_recipe_logs_activity_and_speed(tracker, driver, tmp_path, path, monkeypatch):
    driver.slice(driver.gpu(), "3g.40gb", slot=0, gi=1, engine_active=73)
    folders = dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), str(tmp_path))
    for name, value in (OFFLINE | folders | {"MLFLOW_TRACKING_URI": (tmp_path / "mlruns").as_uri()}).items():
        monkeypatch.setenv(name, value)
    (recipe,) = (code for code in re.findall(r"```py\n(.*?)```", MANUAL, re.DOTALL) if tracker in code)
    if tracker == "wandb":  # The user's own next step commits the values, and a finished run has no summary.
        recipe += "    run.log({'loss': 1})\n    summary = dict(run.summary)\n"
    check = "assert [round(v) for v in found[:2]] == [73, 73] and all(0 < v <= 440 for v in found[2:]), found"
    with program(TRAIN + recipe + READ_BACK[tracker] + check, path, cwd=tmp_path) as process:
        finish(process)

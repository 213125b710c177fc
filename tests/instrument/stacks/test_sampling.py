import random
import runpy
import sys
import threading
import time
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import gpuwidget as gw
from gpuwidget.instrument import joining
from gpuwidget.instrument.stacks import log as stack_log
from gpuwidget.instrument.stacks.frames import StackSample, read_stack
from tests.helpers import wait_for
from tests.instrument.sink import Sink

PRELUDE = "import json, os, pathlib, socket, sys, time, gpuwidget as gw\n"


@contextmanager
def running(source, **names):
    """Runs the user's train.py in a thread, from its line 2, and gives a function that reads its stack."""
    names |= {"__name__": "__main__", "going": [True]}
    code = compile(PRELUDE + source, "/home/me/train.py", "exec")
    thread = threading.Thread(target=exec, args=(code, names))
    thread.start()
    try:
        yield lambda: read_stack(sys._current_frames()[thread.ident])[:3]
    finally:
        names["going"].clear()
        thread.join()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("while going: pass", ("train.py:2", None, "python")),
        ("while going:\n time.sleep(0.01)", ("train.py:3", "time.sleep", "io")),
        ("def nap():\n time.sleep(min(0.01, 1))\nwhile going: nap()", ("train.py:3", "time.sleep", "io")),
        ("while going: json.dumps([[0]] * 9000, indent=1)", ("train.py:2", "json.dumps", "python")),
        ("while going: pathlib.Path('/usr/bin').resolve()", ("train.py:2", "pathlib.Path.resolve", "io")),
        (
            "def load():\n while going: yield time.sleep(0.01)\nfor _ in gw.track(load()): pass",
            ("train.py:3", "time.sleep", "data"),
        ),
        ("loss = tensor\nwhile going: loss.item(0.01)", ("train.py:3", "item", "gpu_wait")),
    ],
)
def test_a_stack_gives_the_users_line_the_call_under_it_and_the_activity(source, expected):
    if sys.version_info < (3, 11):
        expected = (expected[0], expected[1] and expected[1].replace("Path.", ""), expected[2])
    with running(source, tensor=SimpleNamespace(item=time.sleep)) as read:
        assert wait_for(lambda: read() == expected)


def secret_line(done):
    """Its call is named by a word of the line itself."""
    own = SimpleNamespace(secret_method=time.sleep)
    password = "value of a variable"
    while not done():
        own.secret_method(0.05)
    return password


def test_text_false_stores_no_path_or_source_and_stacks_false_nothing(sink):
    bare, off = Sink(), Sink()
    joining.join(bare, text=False)
    joining.join(off, text=True, stacks=False)
    secret_line(lambda: b"secret_method" in sink.journal)
    joining.leave(bare)
    joining.leave(off)
    rows = sink.recording.stacks
    assert rows["where"][rows["inside"] == "secret_method"].str.fullmatch(r"test_sampling\.py:\d+").all()
    assert b"value of a variable" not in sink.journal
    assert bare.recording.stacks["seconds"].sum() > 0
    assert [word for word in (b"secret", b".py") if word in bare.journal] == []
    assert off.recording.stacks.empty


def test_the_working_thread_is_sampled_while_the_main_one_waits_for_it(sink):
    def work():
        gw.count()
        secret_line(lambda: b"secret_method" in sink.journal or time.monotonic() > deadline)

    deadline = time.monotonic() + 30
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert "secret_method" in sink.recording.hotspots()["inside"].tolist()


def test_samples_grow_rare_and_leave_the_users_random_numbers_alone():
    log, state, now, times = stack_log.StackLog(), random.getstate(), 0.0, []
    while now < 600:
        log.plan(now, now)
        times.append(now := log.due)
    assert sum(moment < 2 for moment in times) > 35
    assert sum(moment < 30 for moment in times) > 300
    assert sum(moment > 300 for moment in times) == pytest.approx(300, rel=0.15)
    assert random.getstate() == state


def test_a_suspension_is_not_charged_to_the_line_that_it_struck(monkeypatch):
    log = stack_log.StackLog()
    monkeypatch.setattr(log, "_working_frame", sys._getframe)
    monkeypatch.setattr(
        stack_log, "read_stack", lambda frame, in_worker: StackSample("train.py:1", None, "python")
    )
    log.sample(time.monotonic() + 1000)
    assert 1 < sum(log._seconds.values()) < 5


def test_sampling_keeps_none_of_the_users_variables_alive():
    class Batch:
        pass

    def step():
        batch = Batch()
        thread = threading.Thread(target=log.sample, args=(time.monotonic(),))
        thread.start()
        thread.join()
        return weakref.ref(batch)

    log = stack_log.StackLog()
    assert step()() is None
    assert len(log._seconds) == 1


def called_through(*calls):
    """The place of a stack of these "module:function" calls, the outermost first. `train` is the user's module."""
    call = lambda: read_stack(sys._getframe(1))  # noqa: E731
    for line, (module, name) in reversed(list(enumerate((entry.split(":") for entry in calls), 1))):
        file = "/home/me/train.py" if module == "train" else f"/lib/site-packages/{module}.py"
        names = {"__name__": module, "call": call}
        exec(compile("\n" * (line - 1) + f"def {name}(): return call()", file, "exec"), names)
        call = names[name]
    return call()


@pytest.mark.parametrize(
    ("calls", "activity", "line"),
    [
        ("train:main datasets.arrow_dataset:map train:embed torch.nn.modules.module:forward", "gpu_call", 3),
        ("train:main datasets.arrow_dataset:map datasets.arrow_writer:write_batch", "data", 1),
        ("train:main torch.utils.data.dataloader:__next__ train:load torch.serialization:save", "data", 3),
        (
            "train:main transformers.trainer:_save_checkpoint train:state_dict safetensors.torch:save",
            "checkpoint",
            1,
        ),
        ("train:main orbax.checkpoint.checkpoint_manager:save", "checkpoint", 1),
        ("train:main torch.autograd.function:save_for_backward", "gpu_call", 1),
        ("train:main train:save", "python", 2),
        ("train:main torch.distributed.distributed_c10d:all_gather_object socket:readinto", "peers", 1),
        ("train:main jax._src.interpreters.partial_eval:trace_to_jaxpr_dynamic train:loss", "compile", 1),
    ],
)
def test_saving_compiling_and_waiting_for_peers_are_put_down_to_the_line_that_asked(calls, activity, line):
    place = called_through(*calls.split())
    assert (place.activity, place.where) == (activity, f"train.py:{line}")


def test_a_lines_text_is_masked_as_part_of_its_file(tmp_path):
    script = tmp_path / "train.py"
    script.write_text('place = ("""\npassword=hunter2 """, read(frame()))[1]  # private\n')
    names = runpy.run_path(str(script), {"read": read_stack, "frame": sys._getframe})
    assert names["place"].text == ", read(frame()))[1]"

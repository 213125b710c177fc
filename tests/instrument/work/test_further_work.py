"""What a program's source shows beyond the loop that a trial measures. A comment marks each expected place."""

import runpy
import sys

import pytest

from gpuwidget.instrument.work import further_work
from gpuwidget.instrument.work.enclosing_loops import current_position

HELPERS = """
def score(batches):
    return sum(model(batch) for batch in batches)

def log(values):
    print({name: round(value) for name, value in values.items()})

def after_step(number):
    if number % 1000 == 999:
        score(batches)  # within
"""
PROGRAMS = {
    "only logs and saves": """
for number in range(2):
    for part in range(2):
        abs(part)
    step()
    if number % 10 == 0:
        model.train()
        helpers.log(values)
        torch.save(model.state_dict(), "last.pt")
    if args.ema:
        for pair in pairs:
            blend(pair)
wandb.finish()
""",
    "a later evaluation": """
for number in range(2):
    step()
    if number % 500 == 0:
        model.eval()
        for batch in batches:  # within
            model(batch)
        model.generate(prompt)
""",
    "an evaluation in another file": """
def main():
    for number in range(2):
        step()
        if number % 500:
            continue
        helpers.score(batches)  # within
if True:
    main()
""",
    "an evaluation after each epoch": """
def one_epoch():
    for batch in items():
        abs(batch)
for epoch in range(2):
    one_epoch()
    validate(model)  # within
""",
    "a condition in a helper": "for _ in items():\n    helpers.after_step(1)",
    "a second loop": """
try:
    for _ in items():
        pass
except KeyError:
    pass
while unfinished():  # after
    learn()
""",
    "a second call": "def stage():\n    for _ in range(2):\n        step()\nstage()\nstage()  # after",
    "a second trainer": "step()\nother_trainer.train()  # after",
    "a bar that is updated by hand": """
bar = tqdm(total=2)
for number in range(2):
    bar.update(1)
    if number == 1000:
        evaluate()  # within
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_long_work_beside_the_measured_loop_is_found(name, tmp_path, monkeypatch):
    files = {"train.py": PROGRAMS[name], "helpers.py": HELPERS}
    for file, text in files.items():
        (tmp_path / file).write_text(text)
    helpers = type(sys)("helpers")
    helpers.__file__ = str(tmp_path / "helpers.py")
    found = []

    def step(**_):
        position = [place for place in current_position() if place[0].co_filename.startswith(str(tmp_path))]
        with monkeypatch.context() as patch:
            patch.setattr(sys, "modules", {"helpers": helpers, "train": program})
            found.append(further_work.find_further_work(tuple(position)))
        raise SystemExit

    def items():
        yield step()

    program = type(sys)("train")
    program.__file__ = str(tmp_path / "train.py")
    further_work._own_files.cache_clear()
    further_work._functions_named.cache_clear()
    with pytest.raises(SystemExit):
        runpy.run_path(program.__file__, {"step": step, "items": items, "tqdm": step})

    lines = [
        (f"{file}:{number}", line)
        for file in ("train.py", *["helpers.py"] * ("after_step" in PROGRAMS[name]))
        for number, line in enumerate(files[file].splitlines(), 1)
    ]
    assert found == [
        {kind: [place for place, line in lines if line.endswith(f"# {kind}")] for kind in ("within", "after")}
    ]

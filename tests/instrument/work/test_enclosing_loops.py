"""Whether a loop's length is the whole run's, in a real program with real tqdm."""

import sys
import textwrap

import pytest

import gpuwidget as gw
from tests.helpers import cli

pytestmark = pytest.mark.slow

# Each case counts in a unit of its own. LOOP stands for a bar, and then for gw.track.
CASES = {
    "for _ in LOOP: work()": True,
    "for _ in enumerate(LOOP):\n  for _ in range(2): work()": True,
    "for _ in range(2): pass\nfor _ in LOOP: work()": True,
    "try: import nothing_at_all\nexcept ImportError: pass\nfor _ in LOOP: work()": True,
    "def batches(): yield from LOOP\nfor _ in batches(): work()": True,
    "for epoch in range(1):\n  for _ in LOOP: work()": False,
    "def epoch():\n  for _ in LOOP: work()\nn = 0\nwhile n < 1: epoch(); n += 1": False,
    "items = LOOP\nfor epoch in range(1):\n  for _ in items: work()": False,
    "items = iter(LOOP)\nfor step in range(5): next(items); work()": False,
    "for _ in zip(range(6), itertools.cycle(LOOP)): work()": False,
}
BARS = {
    "bar = tqdm(total=10, UNIT)\nfor epoch in range(2):\n  for _ in range(5): work(); bar.update()": True,
    "bar = tqdm(total=5, UNIT)\nfor epoch in range(1):\n  for _ in range(4): work(); bar.update()\n"
    "  if epoch: bar.reset()": False,
    "for epoch in tqdm(range(2)):\n  for _ in tqdm(range(5), UNIT): work()": True,
    "for seed in range(1):\n  for epoch in tqdm(range(2)):\n    for _ in tqdm(range(5), UNIT): work()": False,
    "for epoch in tqdm(range(2)):\n  for shard in range(1):\n    for _ in tqdm(range(5), UNIT): work()": False,
}


@pytest.mark.parametrize("loop", ["tqdm(range(5), mininterval=0, UNIT)", "gw.track(range(5), UNIT)"])
def test_only_a_loop_that_no_other_encloses_is_the_whole_run(loop, driver, path):
    driver.gpu()
    cases = CASES | BARS if loop.startswith("tqdm") else CASES
    program = "import itertools, time, gpuwidget as gw\nfrom tqdm import tqdm\n"
    program += "from gpuwidget.instrument.reporter import reporter\n"
    program += "def work(): time.sleep(0.01); reporter.flush()\n"
    for number, case in enumerate(cases):
        body = case.replace("LOOP", loop).replace("UNIT", f"unit='{number}'")
        program += f"def main():\n{textwrap.indent(body, '  ')}\nmain()\n"
    done = cli("record", "-o", path, "--", sys.executable, "-c", program)
    assert done.returncode == 0, done.stderr
    whole = gw.load(path).work.groupby("unit")["whole_run"].max()
    assert {case: bool(whole[str(number)]) for number, case in enumerate(cases)} == cases

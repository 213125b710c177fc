"""`gpuwidget top --job` on a real Slurm. Only the GPUs are stand-ins."""

from tests.cluster.servers import NODES
from tests.helpers import wait_for
from tests.sampling.processes import samplers_of
from tests.terminal.pseudo_terminal import top


def test_it_shows_every_node_leaves_the_job_alone_and_says_how_it_ends(slurm, driver):
    job = slurm.start()
    rows = "".join(rf"{node} GPU \d .* 82 %.*\n" * 2 for node in NODES)
    with top("--job", job) as shown:
        assert f"3 nodes · 6 × H100 80GB · job {job}" in shown.sees(rows)
        shown.press("q")
        assert shown.status() == 0
    wait_for(lambda: "gpuwidget" not in slurm.steps() and not samplers_of(driver), 20)
    assert slurm.state(job) == "RUNNING"
    with top("--job", job) as shown:
        shown.sees(rows)
        slurm.run("scancel", job)
        shown.sees(r"(?s)interrupted.*CANCELLED")

from gpuwidget.units import MIB
from tests.logs.samples import boxed, column

OLD = """\
+------------------------------------------------------+
| NVIDIA-SMI 4.304.54   Driver Version: 304.54         |
|-------------------------------+----------------------+----------------------+
| GPU  Name                     | Bus-Id        Disp.  | Volatile Uncorr. ECC |
| Fan  Temp  Perf  Pwr:Usage/Cap| Memory-Usage         | GPU-Util  Compute M. |
|===============================+======================+======================|
|   0  Tesla K20m               | 0000:02:00.0     Off |                    0 |
| 30%   55C    P0   149W / 225W |   2%  100MB / 5000MB |     88%      Default |
+-------------------------------+----------------------+----------------------+
|   1  GeForce GT 610     WDDM  | 0000:84:00.0     N/A |                  N/A |
|ERR!  ERR! ERR!     N/A /  N/A |        Not Supported |     N/A      Default |
+-------------------------------+----------------------+----------------------+
| Compute processes:                                               GPU Memory |
|=============================================================================|
|    0       777  ./solver                                              57MB  |
|    1            Not Supported                                               |
+-----------------------------------------------------------------------------+
"""


def test_boards_and_slices(load):
    run = load(boxed())
    devices = run.devices
    assert devices["profile"].tolist() == [None, None, "3g.20gb", "1g.5gb"]
    assert devices["gpu_share"].tolist() == [1, 1, 0.5, 1 / 7]
    assert devices["mine"].tolist() == [True, False, True, True]
    assert devices["parent"].tolist()[2:] == ["log:0000:0f:00.0"] * 2
    assert column(run, "gpu_util") == [75, None, None, None]
    assert column(run, "power") == [250, 120, None, None]
    assert column(run, "mem_used") == [2000 * MIB, 950 * MIB, 940 * MIB, 10 * MIB]


def test_a_loop_gives_time_and_the_changes_among_processes(load):
    run = load(boxed(0, 10) + boxed(2, 20) + boxed(4, 30, [(4321, 950)]) + boxed(6, 40, []))
    assert (run.duration, run.time_estimated, run.notes) == (8, False, ())
    assert run.summary()["gpu_util_mean"].iloc[0] == 25
    assert run.devices["sm_count"].tolist()[2] == 42
    processes = run.processes
    assert processes[["elapsed", "running"]].to_numpy().tolist() == [[2, True], [6, True], [8, False]]
    assert processes.loc[1, ["device", "pid", "name", "memory"]].tolist() == [
        "log:1/2",
        4321,
        "/opt/my env/python",
        950 * MIB,
    ]
    assert processes["mine"].isna().all()


def test_an_old_layout_with_unknown_values(load):
    run = load(OLD)
    assert run.devices["name"].tolist() == ["Tesla K20m", "GeForce GT 610"]
    expected = {"gpu_util": 88, "mem_used": 100 * MIB, "power": 149, "temperature": 55}
    assert {name: column(run, name) for name in expected} == {n: [v, None] for n, v in expected.items()}
    assert run.processes[["pid", "name"]].to_numpy().tolist() == [[777, "./solver"]]


def test_gpu_completes_a_shortened_name(load):
    assert load(boxed(), gpu="A100 40GB").devices["name"].iloc[0] == "A100 40GB"

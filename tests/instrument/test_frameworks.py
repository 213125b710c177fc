"""With stand-ins for the frameworks' GPU sides. test_torch.py has real torch, and tests/hardware a real GPU."""

import sys
from types import SimpleNamespace

import pytest

import gpuwidget as gw
from gpuwidget.instrument import frameworks, joining
from tests.instrument.sink import Sink


class Backend:
    """Stands in for torch.cuda, torch.xpu and cupy.cuda: as in those, synchronising a device creates its context."""

    def __init__(self, contexts, *, is_hip=False):
        self.contexts, self.waits, self.is_hip = set(contexts), [], is_hip
        self.driver = self.runtime = self
        self.peak = 100

    def is_initialized(self):
        return bool(self.contexts)

    def device_count(self):
        return 3

    def memory_reserved(self, device):
        return device in self.contexts

    def memory_stats_as_nested_dict(self, device):
        used = device in self.contexts
        return {
            "allocated_bytes": {"all": {"peak": used * self.peak, "current": 0}},
            "reserved_bytes": {"all": {"peak": used * 900, "current": used * 800}},
        }

    def synchronize(self, device=0):
        self.contexts.add(device)
        self.waits.append(device)

    def ctxGetCurrent(self):  # noqa: N802
        if self.is_hip or not self.contexts:
            raise RuntimeError("CUDA_ERROR_NOT_INITIALIZED")
        return int(0 in self.contexts)

    deviceSynchronize = synchronize  # noqa: N815


@pytest.fixture
def install(monkeypatch):
    def put(name, **attributes):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**attributes))

    monkeypatch.setattr(frameworks, "_failed_to_wait", set())
    return put


def sync():
    with gw.span("plain"), gw.span("synced", sync=True):
        pass


@pytest.mark.parametrize(
    ("library", "part", "contexts", "waits"),
    [
        ("torch", "cuda", [], []),
        ("torch", "cuda", [1], [1, 1]),
        ("torch", "xpu", [2], [2, 2]),
        ("cupy", "cuda", [], []),
        ("cupy", "cuda", [1], []),
        ("cupy", "cuda", [0], [0, 0]),
    ],
)
def test_sync_waits_only_where_the_gpu_is_already_in_use(sink, install, library, part, contexts, waits):
    backend = Backend(contexts)
    install(library, **{part: backend})
    sync()
    assert (backend.waits, backend.contexts) == (waits, set(contexts))


def test_sync_does_not_wait_outside_a_recording(install):
    backend = Backend([0])
    install("torch", cuda=backend)
    sync()
    assert backend.waits == []


def test_sync_leaves_a_graphs_capture_alone(sink, install):
    backend = Backend([0])
    backend.is_current_stream_capturing = lambda: True
    install("torch", cuda=backend)
    sync()
    assert backend.waits == []


@pytest.mark.parametrize(("pooled", "waits"), [(0, []), (512, [0, 0])])
def test_sync_waits_for_cupy_on_rocm(sink, install, pooled, waits):
    backend, pool = Backend([], is_hip=True), SimpleNamespace(total_bytes=lambda: pooled)
    install("cupy", cuda=backend, get_default_memory_pool=lambda: pool)
    sync()
    assert backend.waits == waits


def refuse(*_):
    raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")


def test_sync_waits_with_a_pluggable_allocator(sink, install, capsys):
    backend = Backend([1])
    backend.memory_reserved = backend.memory_stats_as_nested_dict = refuse
    install("torch", cuda=backend, _C=SimpleNamespace(_cuda_hasPrimaryContext=backend.contexts.__contains__))
    sync()
    assert (backend.waits, capsys.readouterr().err) == ([1, 1], "")
    assert sink.recording.allocator.empty


def test_a_wait_that_fails_is_said_once_and_never_raised(sink, install, capsys):
    backend = Backend([0])
    backend.synchronize = refuse
    install("torch", cuda=backend)
    sync()
    assert capsys.readouterr().err.count("cannot wait for torch") == 1
    assert sink.recording.spans["name"].tolist() == ["plain", "synced"]


@pytest.mark.parametrize("initialised", [True, False])
def test_jax_is_waited_for_and_read_only_once_it_runs(sink, install, initialised):
    waits = []
    figures = {"peak_bytes_in_use": 5, "peak_pool_bytes": 75, "pool_bytes": 70}
    install("jax._src.xla_bridge", backends_are_initialized=lambda: initialised)
    install(
        "jax",
        live_arrays=lambda: [
            SimpleNamespace(block_until_ready=wait) for wait in (refuse, lambda: waits.append(1))
        ],
        effects_barrier=lambda: None,
        local_devices=lambda: [SimpleNamespace(local_hardware_id=1, memory_stats=lambda: figures)],
    )
    sync()
    assert len(waits) == 2 * initialised
    rows = sink.recording.allocator[list(frameworks.AllocatorReading._fields)].to_numpy().tolist()
    assert rows == [["jax", 1, 5, 75, 70]] * initialised


def test_torchs_peaks_are_stored_when_they_change_and_an_earlier_one_is_not_the_runs(install):
    backend, sink = Backend([1]), Sink()
    install("torch", cuda=backend)
    joining.join(sink, text=True)
    for peak in (100, 300, 300):
        backend.peak = peak
        rows = sink.recording.allocator
    joining.leave(sink)
    assert rows[list(frameworks.AllocatorReading._fields)].to_numpy().tolist() == [
        ["torch", 1, 100, 900, 800],
        ["torch", 1, 300, 900, 800],
    ]
    assert (rows["elapsed"] > 0).tolist() == [False, True]
    assert backend.contexts == {1}

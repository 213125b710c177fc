"""Asks torch, JAX and CuPy about their memory, and waits for their queues, where they are already in use.

Nothing here imports a framework, initialises one, creates a context on a device, or resets a counter.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gpuwidget.errors import tell

_failed_to_wait: set[str] = set()


class AllocatorReading(NamedTuple):
    """A framework's own figures for one device, in bytes."""

    framework: str
    ordinal: int
    allocated_peak: int
    reserved_peak: int | None
    reserved: int | None


def _torch_backends() -> list[Any]:
    """torch's GPU modules that the program has initialised. `torch.cuda` serves ROCm too."""
    torch = sys.modules.get("torch")
    backends = (getattr(torch, name, None) for name in ("cuda", "xpu"))
    return [backend for backend in backends if backend and backend.is_initialized()]


def _running_jax() -> Any:
    bridge = sys.modules.get("jax._src.xla_bridge")
    return sys.modules["jax"] if bridge and bridge.backends_are_initialized() else None


def _torch_memory() -> Iterator[AllocatorReading]:
    for backend in _torch_backends():
        for device in range(backend.device_count()):
            figures = backend.memory_stats_as_nested_dict(device)  # the flat forms sort a hundred keys
            allocated, reserved = figures["allocated_bytes"]["all"], figures["reserved_bytes"]["all"]
            if reserved["peak"]:
                yield AllocatorReading(
                    "torch", device, allocated["peak"], reserved["peak"], reserved["current"]
                )


def _jax_memory() -> Iterator[AllocatorReading]:
    for device in jax.local_devices() if (jax := _running_jax()) else ():
        figures = device.memory_stats() or {}
        if peak := figures.get("peak_bytes_in_use"):
            yield AllocatorReading(
                "jax",
                device.local_hardware_id,
                peak,
                figures.get("peak_pool_bytes"),
                figures.get("pool_bytes"),
            )


def read_memory() -> list[AllocatorReading]:
    """A reading for each device on which a framework has allocated anything."""
    found: list[AllocatorReading] = []
    for read in (_torch_memory, _jax_memory):
        with suppress(Exception):  # half imported, or with an allocator that keeps no statistics
            found += read()
    return found


def _wait_for_torch() -> None:
    for backend in _torch_backends():
        used = [device for device in range(backend.device_count()) if _torch_uses(backend, device)]
        # Waiting would spoil a graph that is being captured. Older releases of torch.xpu have no graphs.
        if used and not getattr(backend, "is_current_stream_capturing", bool)():
            for device in used:
                backend.synchronize(device)


def _torch_uses(backend: Any, device: int) -> bool:
    try:
        return bool(backend.memory_reserved(device))
    except RuntimeError:  # a pluggable allocator
        return bool(sys.modules["torch"]._C._cuda_hasPrimaryContext(device))


def _wait_for_jax() -> None:
    """Wait for every array and effect, in which all queued work ends. JAX has no call that waits for a device."""
    if jax := _running_jax():
        for array in jax.live_arrays():
            with suppress(RuntimeError):  # donated or deleted since it was listed
                array.block_until_ready()
        jax.effects_barrier()


def _wait_for_cupy() -> None:
    if (cupy := sys.modules.get("cupy")) and _cupy_in_use(cupy):
        cupy.cuda.runtime.deviceSynchronize()


def _cupy_in_use(cupy: Any) -> bool:
    try:
        return bool(cupy.cuda.driver.ctxGetCurrent())
    except RuntimeError:  # CUDA is not initialised, or this is ROCm, where that call always fails
        return bool(
            getattr(cupy.cuda.runtime, "is_hip", False) and cupy.get_default_memory_pool().total_bytes()
        )


_WAITS: dict[str, Callable[[], None]] = {
    "torch": _wait_for_torch,
    "JAX": _wait_for_jax,
    "CuPy": _wait_for_cupy,
}


def wait_for_gpu() -> None:
    """Wait for each framework's queued work. It never raises, since a GPU's error recurs at the user's next call."""
    for framework, wait in _WAITS.items():
        try:
            wait()
        except Exception as error:
            if framework not in _failed_to_wait:
                _failed_to_wait.add(framework)
                tell(
                    f"span(sync=True) cannot wait for {framework} ({error}), so spans may end before their work."
                )

"""Reads a Python stack: the user's own line, the library call under it, and what kind of work that is."""

import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from types import BuiltinFunctionType, FrameType, ModuleType
from typing import Any, NamedTuple

from gpuwidget.instrument.identity import identity
from gpuwidget.instrument.shell import cell_line
from gpuwidget.instrument.stacks.calls import OPERATOR, called_name
from gpuwidget.masking import mask_lines

TEXT_LIMIT = 120
_LIBRARY_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "scripts"))
_LIBRARY_FILE = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]torchinductor_")
_OURS = ("gpuwidget", "gpuwidget_import_watcher")
_OUR_FOLDER = __file__.rpartition("instrument")[0]
_TRACK = "gpuwidget.instrument.work.tracking"
_IMPORT = "importlib._bootstrap"
_DATA_LOADER = "torch.utils.data.dataloader"
_DATA = (
    *(_TRACK, "torch.utils.data", "torchdata", "datasets", "webdataset"),
    *("accelerate.data_loader", "tensorflow.python.data", "grain", "nvidia.dali"),
)
_GPU = ("torch", "jax", "jaxlib", "cupy", "tensorflow", "triton")
_IO = (
    *("socket", "ssl", "selectors", "subprocess", "shutil", "glob", "pathlib", "genericpath"),
    *("torch.serialization", "pyarrow.parquet", "pandas.io", "h5py", "safetensors"),
)
_GPU_WAITS = frozenset(
    "item tolist cpu numpy synchronize deviceSynchronize block_until_ready device_get asnumpy".split()  # noqa: SIM905
)
_CONVERSIONS = ("builtins.float", "builtins.int", "builtins.bool")
_IO_CALLS = frozenset(
    """open read readinto readline readlines write writelines flush fsync fromfile tofile stat listdir scandir
    recv recv_into send sendall connect select poll sleep acquire wait waitpid system input""".split()  # noqa: SIM905
)
_TASKS = {
    # A task is recognised by a library's frame. These are patterns for "module:function".
    "checkpoint": re.compile(
        r"(torch|safetensors|transformers|accelerate|(pytorch_)?lightning\w*|deepspeed|diffusers|peft|orbax|flax"
        r"|keras|tensorflow)(\.[\w.]+)?:_?(async_)?save(_(checkpoint\w*|state|model|pretrained|file|weights))?"
        r"|orbax\.[\w.]+:wait_until_finished"
    ),
    "compile": re.compile(
        r"(torch\._dynamo\.convert_frame|torch\._inductor\.(compile_fx|async_compile)|triton\.compiler[\w.]*"
        r"|jax\._src\.(compiler|interpreters\.mlir)):.*"
        r"|(torch\._inductor|triton)[\w.]*:(precompile|autotune_to_one_config|_bench)"
        r"|jax\._src\.[\w.]+:(trace_to_jaxpr(_dynamic)?|_pjit_lower|lower_sharding_computation)"
    ),
    "peers": re.compile(
        r"(torch\.distributed\.(distributed_c10d|c10d_logger|rendezvous)|jax\.experimental\.multihost_utils"
        r"|jax\._src\.distributed):.*"
        r"|torch\.nn\.parallel\.distributed:_distributed_broadcast_coalesced"
        r"|torch\.distributed\.utils:_(sync_params_and_buffers|verify_param_shape_across_processes)"
    ),
}
_COLLECTIVES = frozenset(("barrier", "allreduce", "allgather", "alltoall", "bcast"))
"""Methods of mpi4py's communicators and of torch's process groups, which have no frame."""

_masked: dict[str, tuple[list[str], list[str], Iterator[str]]] = {}
"""For each of the user's files: its lines, as many of them as have been masked, and the source of the rest."""


class StackSample(NamedTuple):
    """Where a sample found the thread. docs/format.md describes the fields."""

    where: str | None
    inside: str | None
    activity: str
    text: str | None = None
    quotes_source: bool = False
    """`inside` is a word of the user's line, and not a library's own name."""


class _Frame(NamedTuple):
    frame: FrameType
    line: int | None
    role: str
    task: str | None


def _within(module: str, packages: tuple[str, ...]) -> bool:
    return any(module == package or module.startswith(package + ".") for package in packages)


@lru_cache(maxsize=8192)
def _classify(filename: str, module: str, function: str) -> tuple[str, str | None]:
    """The role of a function, and the task that a call of it stands for."""
    role = _role(filename, module)
    if role == "user" or function == "<module>":
        return role, None
    tasks = (task for task, pattern in _TASKS.items() if pattern.fullmatch(f"{module}:{function}"))
    return role, next(tasks, None)


@lru_cache(maxsize=4096)
def _role(filename: str, module: str) -> str:
    """`user`, or for a library `data`, `io`, `gpu_call`, `import` or `python`."""
    for role, packages in (("data", _DATA), ("io", _IO), ("gpu_call", _GPU)):
        # The user may well have a datasets.py of their own.
        if _within(module, packages) and (role == "gpu_call" or module == _TRACK or _is_installed(filename)):
            return role
    if module.startswith(_IMPORT):
        return "import"
    generated = filename.startswith("<") and module != "__main__"
    return "python" if generated or _within(module, _OURS) or _is_installed(filename) else "user"


def _is_installed(filename: str) -> bool:
    return filename.startswith((*_LIBRARY_FOLDERS, "<frozen")) or bool(_LIBRARY_FILE.search(filename))


def is_own_file(filename: str) -> bool:
    """Whether a file is the user's own code, and neither a library's nor gpuwidget's."""
    return not (_is_installed(filename) or filename.startswith(_OUR_FOLDER))


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def waits_for_thread(frame: FrameType) -> bool:
    """Whether the innermost frame is in a `join`, or waits for an event or a future."""
    return _module(frame) == "threading"


def read_stack(leaf: FrameType, *, in_worker: bool = False) -> StackSample | None:
    """The place of the stack whose innermost frame is `leaf`; None if a loader's worker has nothing to do."""
    # The frames move on whenever we lose the GIL, so their positions are taken before anything slow is done.
    offset, positions = leaf.f_lasti, list(traceback.walk_stack(leaf))
    stack = [
        _Frame(frame, line, *_classify(frame.f_code.co_filename, _module(frame), frame.f_code.co_name))
        for frame, line in positions
    ]
    if in_worker and not (stack := _loading_in_worker(stack)):
        return None
    task, task_depth = _outermost_task(stack)
    # Below a save or a compilation, even a line of the user's is only serving the line that asked for it.
    user_depth = next((n for n in range(task_depth, len(stack)) if stack[n].role == "user"), len(stack))
    user = stack[user_depth] if user_depth < len(stack) else None
    below = stack[:user_depth]
    roles = {entry.role for entry in below}
    task = task or ("data" if in_worker or _is_loading(stack, user_depth) else None)
    if "import" in roles:
        return _place(user, "import", "data" if in_worker else task if task_depth else "python")
    native = called_name(leaf.f_code, offset)
    activity = task or _activity(leaf, native, roles)
    if not task_depth and any(_module(entry.frame) == _DATA_LOADER for entry in below):
        return _place(user, "torch.utils.data.DataLoader", activity)
    if below:
        library = [_function(entry.frame) for entry in below if not _within(_module(entry.frame), _OURS)]
        # A decorator's inner function says little, so the function that it wraps is preferred.
        names = sorted(library[::-1] if user else library, key=lambda name: "<locals>" in name)
        return _place(user, names[0] if names else None, activity)
    inside = _native_function(leaf, native)
    if inside is None and len(native) > 1:
        return _place(user, native[-1], activity)._replace(quotes_source=True)
    return _place(user, inside, activity)


def _loading_in_worker(stack: list[_Frame]) -> list[_Frame]:
    """The frames inside a worker's loop, unless it waits for an index. A forked one also has its parent's."""
    for depth, entry in enumerate(stack):
        if entry.frame.f_code.co_name == "_worker_loop":
            idle = depth and _within(_module(stack[depth - 1].frame), ("multiprocessing",))
            return [] if idle else stack[:depth]
    return []


def _outermost_task(stack: list[_Frame]) -> tuple[str | None, int]:
    """`checkpoint`, `compile` or `peers` if the stack is inside one, and how many frames belong to it."""
    loading = False
    for depth in reversed(range(len(stack))):
        task = stack[depth].task
        loading |= stack[depth].role == "data"
        if task and not (loading and task == "checkpoint"):  # A dataset that caches its items saves them too.
            return task, depth + 1
    return None, 0


def _is_loading(stack: list[_Frame], user_depth: int) -> bool:
    """Whether the stack is loading data. `datasets.map` may run a model, so it is judged by what it calls."""
    loaders = [(depth, entry.frame) for depth, entry in enumerate(stack) if entry.role == "data"]
    if not loaders:
        return False
    depth, outermost = loaders[-1]
    if _within(_module(outermost), ("datasets",)) and any(f.f_code.co_name == "map" for _, f in loaders):
        return user_depth > depth and not any(entry.role == "gpu_call" for entry in stack[:depth])
    return True


def _activity(leaf: FrameType, native: tuple[str, ...], below: set[str]) -> str:
    """The stack's activity. `native` names the call that the leaf is in, and `below` has the library frames' roles."""
    name = native[-1] if native else ""
    if name in _GPU_WAITS or ("gpu_call" in below and leaf.f_code.co_name in _GPU_WAITS):
        return "gpu_wait"
    # The handle of an asynchronous collective is waited for in native code; threading's `wait` has a frame.
    if name.lower() in _COLLECTIVES or (name == "wait" and not below and identity.rank is not None):
        return "peers"
    if name in _IO_CALLS or "io" in below:
        return "io"
    if below:
        return "gpu_call" if "gpu_call" in below else "python"
    if not native or not any(framework in sys.modules for framework in _GPU):
        return "python"
    # The user's own line is in native code. Its variables are not looked at, so only names can tell whose.
    if function := _native_function(leaf, native):
        return "gpu_wait" if function in _CONVERSIONS else "gpu_call" if _within(function, _GPU) else "python"
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return "python" if len(native) > 1 and tensor and not hasattr(tensor, name) else "gpu_call"


def _place(user: _Frame | None, inside: str | None, activity: str | None) -> StackSample:
    if user is None:
        return StackSample(None, inside, activity or "python")
    filename, line = user.frame.f_code.co_filename, user.line or user.frame.f_code.co_firstlineno
    where = cell_line(filename, line) or f"{filename.rpartition(os.sep)[2]}:{line}"
    return StackSample(where, inside, activity or "python", _source_line(filename, line))


def _source_line(filename: str, line: int) -> str | None:
    """The line as masking leaves it. Only the lines before it can show whether it lies inside a long string."""
    lines = linecache.getlines(filename)
    if not 0 < line <= len(lines):
        return None
    source, masked, rest = _masked.get(filename) or (None, [], iter(()))
    if source is not lines:
        source, masked, rest = _masked[filename] = lines, [], mask_lines("".join(lines))
    masked += islice(rest, max(0, line - len(masked)))
    return "".join(masked[line - 1 : line])[:TEXT_LIMIT] or None


def _function(frame: FrameType) -> str:
    """A frame's function by its public name: torch.Tensor.backward, and not torch._tensor.Tensor.backward."""
    package, *rest = _module(frame).split(".")
    name = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
    name = name.replace("._wrapped_call_impl", ".__call__")
    return ".".join([package, *(part for part in rest if not part.startswith("_")), name])


def _native_function(frame: FrameType, native: tuple[str, ...]) -> str | None:
    """The full name of a module's function or a built-in. Only dictionaries are read, so no code runs."""
    if not native or native == OPERATOR:
        return None
    found: Any = frame.f_globals.get(native[0], frame.f_builtins.get(native[0]))
    if len(native) == 1:
        is_native = type(found) is BuiltinFunctionType or (
            type(found) is type and found.__module__ == "builtins"
        )
        return f"{found.__module__ or 'builtins'}.{found.__name__}" if is_native else None
    if issubclass(type(found), ModuleType):
        names = object.__getattribute__(found, "__dict__")  # any other access would wake a lazy module
        if _role(names.get("__file__") or "<built-in>", str(names.get("__name__"))) != "user":
            return ".".join([str(names.get("__name__")), *native[1:]])
    return None

"""The one rule for telling that an error means "the GPU's memory is full". It imports no framework."""

import re
from collections.abc import Iterator
from contextlib import suppress

OUT_OF_MEMORY = "OutOfMemoryError"
"""The name under which a recording stores every such error, whatever its own type."""

_FORMS = re.compile(
    r"""(?:torch|cupy)[\w.]*\.OutOfMemoryError | ^OutOfMemoryError
      | (?:CUDA|HIP|XPU).{0,40}[Oo]ut[ _]of[ _]memory | CUDA_ERROR_OUT_OF_MEMORY | cudaErrorMemoryAllocation
      | CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED
      | ResourceExhaustedError                                                  # TensorFlow
      | RESOURCE_EXHAUSTED.{0,80}(?:[Oo]ut[ ]of[ ]memory|[Ff]ailed[ ]to[ ]allocate)  # JAX
      # On a MIG slice, torch fails while it asks NVML for the figures of its message.
      | NVML_SUCCESS[ ]==[ ]r[ ]INTERNAL[ ]ASSERT[ ]FAILED.{0,300}CUDACachingAllocator
    """,
    re.MULTILINE | re.VERBOSE,
)


def says_gpu_is_full(text: str) -> bool:
    """Whether an error, as Python or another language prints it, is a lack of GPU memory."""
    return bool(_FORMS.search(text))


def error_name(error: BaseException) -> str:
    """The name to store for an error: its type's, or `OUT_OF_MEMORY` if a full GPU is behind it.

    The message is only looked at. It is never stored, because it may hold anything.
    """
    for link in _chain(error, set()) if isinstance(error, Exception) else ():
        with suppress(Exception):  # The program's own `__str__` can fail.
            if says_gpu_is_full(f"{type(link).__module__}.{type(link).__name__}: {link}"):
                return OUT_OF_MEMORY
    return type(error).__name__


def failure_name(error: BaseException | None) -> str | None:
    """As `error_name`, but None for what is no failure: `sys.exit(0)`, a generator's closing, or no error at all."""
    harmless = isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
    return None if error is None or harmless else error_name(error)


def _chain(error: object, seen: set[int]) -> Iterator[BaseException]:
    """The error, those that led to it, and the members of a group."""
    if isinstance(error, BaseException) and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = getattr(error, "exceptions", ()) if "ExceptionGroup" in type(error).__name__ else ()
        for earlier in (error.__cause__, error.__context__, *members):
            yield from _chain(earlier, seen)

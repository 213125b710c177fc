import pytest

from gpuwidget.out_of_memory import error_name


def error(kind, message):
    module, _, name = kind.rpartition(".")
    return type(name, (RuntimeError,), {"__module__": module or "builtins"})(message)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("torch.OutOfMemoryError", "Allocation on device"),
        ("torch.AcceleratorError", "CUDA error: out of memory"),
        ("RuntimeError", "HIP out of memory. Tried to allocate 2.00 GiB"),
        ("RuntimeError", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        (
            "RuntimeError",
            'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "../c10/cuda/CUDACachingAllocator.cpp":830',
        ),
        ("jax.errors.JaxRuntimeError", "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes."),
        ("cupy.cuda.memory.OutOfMemoryError", "Out of memory allocating 8 bytes"),
        ("tensorflow.python.framework.errors_impl.ResourceExhaustedError", "Graph execution error"),
    ],
)
def test_each_form_is_recognised_alone_and_behind_other_errors(kind, message):
    full, wrapper, cleanup = error(kind, message), ValueError("the step failed"), KeyError("cleanup")
    wrapper.__cause__, cleanup.__context__ = full, wrapper
    assert {error_name(link) for link in (full, wrapper, cleanup)} == {"OutOfMemoryError"}


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("MemoryError", "out of memory"),
        ("RuntimeError", "DefaultCPUAllocator: can't allocate memory: you tried to allocate 8 bytes."),
        ("torch.AcceleratorError", "CUDA error: an illegal memory access was encountered"),
        ("grpc.RpcError", "RESOURCE_EXHAUSTED: Quota exceeded"),
    ],
)
def test_other_errors_keep_their_names(kind, message):
    assert error_name(error(kind, message)) == kind.rpartition(".")[2]


def test_an_error_that_is_its_own_cause_and_cannot_be_printed_does_no_harm():
    class OddError(Exception):
        __str__ = None

    odd = OddError()
    odd.__cause__ = odd
    assert error_name(odd) == "OddError"

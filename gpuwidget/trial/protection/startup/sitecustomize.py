"""Helps a Python program with the protection of files: it can rename folders, and a refused write names its path.

It is also refused changes to files in S3 or on the Hugging Face Hub, and those that Landlock lets through.

A protected run has this folder on PYTHONPATH. Every Python that it starts runs this file, which therefore keeps to
syntax that every version reads, and runs the `sitecustomize` that it hides.
"""

# mypy: ignore-errors
# ruff: noqa: ANN001, ANN002, ANN003, ANN202, ANN204, PTH110, PTH118, PTH120, UP036

import atexit
import errno
import os
import sys


class _Renamer:
    """Stands for `os.rename`, and lets `mv` copy and delete where the kernel answers EXDEV.

    A user's overlay gives that answer for an existing folder, and for a move to another overlay. This is an object
    and not a function, because the pathlib of Python 3.10 would bind a function as a method.
    """

    def __init__(self, rename):
        self.__wrapped__ = rename
        self.__name__ = rename.__name__

    def __call__(self, src, dst, **folders):
        try:
            self.__wrapped__(src, dst, **folders)
        except OSError as error:
            import subprocess

            if error.errno != errno.EXDEV or folders or subprocess.call(["mv", "-fT", "--", src, dst]):
                raise


def _name_refused_file():
    """The errors of `torch.save` and safetensors leave the path out, but the failing call's frame has it."""
    error = getattr(sys, "last_value", None)
    refusals = [
        words
        for words in map(os.strerror, (errno.EACCES, errno.EROFS, errno.EOVERFLOW))
        if words in str(error)
    ]
    if not refusals or getattr(error, "filename", None):
        return
    step, paths = error.__traceback__, []
    while step:
        paths += [step.tb_frame.f_locals.get(name) for name in ("name", "path", "filename")]
        step = step.tb_next
    paths = [path for path in paths if isinstance(path, (str, os.PathLike))]
    if paths:
        sys.stderr.write(refusals[0] + ": " + repr(os.fspath(paths[-1])) + "\n")


def _refuse_what_landlock_misses(event, arguments):
    """Landlock does not stop changes to a file's mode, owner or times, nor `truncate` before Linux 6.2."""
    if event in _UNSEEN_BY_LANDLOCK:
        path, folder = arguments[0], -1 if event == "os.truncate" else arguments[-1]
        path = _OPEN_FILES + str(path) if isinstance(path, int) else os.fsdecode(path)
        path = path if folder == -1 else os.path.join(_OPEN_FILES + str(folder), path)
        real = os.path.realpath(path)
        # A file without a name, such as a piece of shared memory, is none of the user's.
        if os.path.exists(real) and not (real + "/").startswith(_WRITABLE):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def _refuse_upload(*_arguments, **_keywords):
    raise PermissionError(
        "A trial does not change your files in S3 or on the Hub unless you give --unprotected."
    )


def _refuse_unless_reading(model, **_details):
    if model.http["method"] not in ("GET", "HEAD") and model.name != "SelectObjectContent":
        _refuse_upload()


def _guard_uploads(name):
    """A minute of training must not replace a checkpoint that lies on a server. boto3 and s3fs use botocore."""
    module = sys.modules[name]
    if name == "botocore.handlers":
        module.BUILTIN_HANDLERS.append(("before-parameter-build.s3", _refuse_unless_reading))
    else:
        for owner in (module, module.HfApi):
            for upload in ("create_commit", "upload_folder", "upload_large_folder", "batch_bucket_files"):
                setattr(owner, upload, _refuse_upload)


_UNSEEN_BY_LANDLOCK = frozenset(("os.chmod", "os.chown", "os.utime", "os.truncate"))
_OPEN_FILES = "/proc/self/fd/"
_WRITABLE = tuple(
    folder.rstrip("/") + "/" for folder in os.environ.get("GPUWIDGET_WRITABLE", "").splitlines()
)

if _WRITABLE and sys.version_info >= (3, 8):
    sys.addaudithook(_refuse_what_landlock_misses)
if sys.version_info >= (3, 9):
    sys.path.append(os.path.join(os.path.dirname(__file__), "../../../instrument/startup"))
    from gpuwidget_import_watcher import ImportWatcher

    del sys.path[-1], sys.modules["gpuwidget_import_watcher"]
    ImportWatcher(("botocore.handlers", "huggingface_hub.hf_api"), _guard_uploads, before=False).start()
if sys.version_info >= (3, 6):
    atexit.register(_name_refused_file)
    os.rename, os.replace = _Renamer(os.rename), _Renamer(os.replace)

sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
_ours = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)  # The import that runs this file looks it up afterwards.

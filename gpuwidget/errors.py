"""The one exception, and the one way to tell the user about trouble that does not stop their work."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuwidget.text import valid_text, without_escape_codes

_SHORTAGES = {
    errno.ENOMEM: "out of memory; ask for more, or see `ulimit -v`",
    errno.EAGAIN: "no further thread or process may start; see `ulimit -u` and `ulimit -v`",
    errno.EMFILE: "too many files are open; see `ulimit -n`",
    errno.ENFILE: "too many files are open on this machine",
}
# Python and the loader give these failures no number.
_WORDINGS = {
    "can't start new thread": errno.EAGAIN,
    "Failed to launch worker thread": errno.EAGAIN,
    "failed to map segment": errno.ENOMEM,
    "annot allocate memory": errno.ENOMEM,
    "Too many open files": errno.EMFILE,
}


class Error(Exception):
    """An expected failure. The message is one line that names the cause and the way out.

    Example:
        try:
            run = gw.load("run.parquet")
        except gw.Error as error:
            print(error)
    """

    def __str__(self) -> str:
        return _for_terminal(super().__str__())

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a screenful of our own frames."""
        return [f"gpuwidget.Error: {self}"]


def tell(message: str) -> None:
    """Print one line to stderr. Not a warning, which a filter could turn into an exception in user code."""
    with suppress(OSError, ValueError, AttributeError):  # a closed stderr is None
        sys.stderr.write(f"gpuwidget: {_for_terminal(message)}\n")
        sys.stderr.flush()


def _for_terminal(message: str) -> str:
    return without_escape_codes(valid_text(message))


def shortage(error: BaseException) -> str | None:
    """What ran out, if `error` or its cause is a lack of memory, threads or descriptors."""
    number = errno.ENOMEM if isinstance(error, MemoryError) else getattr(error, "errno", None)
    number = number or next((code for words, code in _WORDINGS.items() if words in str(error)), 0)
    return _SHORTAGES.get(number) or (shortage(error.__cause__) if error.__cause__ else None)


@contextmanager
def naming_shortage(failure: str) -> Iterator[None]:
    """Turns a lack of memory, threads or descriptors into an `Error` that begins with `failure`."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if lack := shortage(error):
            raise Error(f"{failure}: {lack}.") from error
        raise


def cause_of(error: BaseException) -> str:
    """A few words on what went wrong, which are never empty."""
    words = shortage(error) or getattr(error, "strerror", None) or " ".join(str(error).split())[:120]
    return words or type(error).__name__

"""Keeps the standard streams from doing harm when they are closed, or cannot take what is printed."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gpuwidget.errors import Error


def reserve_standard_descriptors() -> None:
    """Call it before opening what a child inherits: a file that got a closed stream's number would be lost.

    The placeholders are not inherited, so a command still finds its streams closed.
    """
    with suppress(OSError):
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            pass
        os.close(descriptor)


@contextmanager
def forgiving_streams() -> Iterator[None]:
    """Around a command, escape what stdout cannot encode, and keep a broken stderr from changing the exit status."""
    reserve_standard_descriptors()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    finally:
        try:
            if sys.stderr:
                sys.stderr.flush()
        except OSError:  # Python would try again as it exits, and then exit with 120
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@contextmanager
def naming_full_stdout() -> Iterator[None]:
    """Around a command, turn a full disk or quota behind stdout into an `Error`."""
    try:
        try:
            yield
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EPIPE):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try again as it exits
        if error.errno == errno.EPIPE:  # the reader, such as `head`, has had enough
            sys.exit(1)
        raise Error(f"Cannot write the output: {error.strerror}.") from error

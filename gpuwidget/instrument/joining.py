"""How a process comes to report to a recording or a panel: by starting it, or by being started under it."""

import threading

from gpuwidget.instrument import adapters, recipients
from gpuwidget.instrument.cells import cells
from gpuwidget.instrument.reporter import reporter
from gpuwidget.sampling.channel import Connection
from gpuwidget.threads import start_thread

reporter.on_change = adapters.update
_joining = threading.RLock()
"""The Jupyter server has a kernel join from another thread, while a cell may be doing so too."""


def join(
    session: recipients.Sender,
    *,
    text: bool,
    stacks: bool = True,
    instrument: bool = True,
    wrapper: bool = False,
) -> None:
    """Report to a session from now on, and let the processes started from now on do so too.

    A `wrapper` only runs a command, and has nothing of its own to report.
    """
    recipient = recipients.Recipient(session, text, stacks, instrument)
    with _joining:
        if wrapper:
            session.send("wrapper")
        else:
            cells.follow()
            reporter.add(recipient)
        recipients.advertise(recipient)


def join_channel(name: str, *, text: bool, stacks: bool, instrument: bool) -> None:
    """Report to a supervisor that was started on this process's behalf, until it ends. Any thread may call this."""
    channel, connection = recipients.InheritedChannel(name), Connection(name)

    def leave_at_its_end() -> None:
        connection.receive(lambda event: None)
        leave(channel)

    with _joining:
        if name not in recipients.current:  # Otherwise `watch` has taken it over, with wishes of its own.
            join(channel, text=text, stacks=stacks, instrument=instrument)
            start_thread(leave_at_its_end)


def leave(session: recipients.Sender) -> None:
    """Send what is left. Call it before stopping the session."""
    recipients.withdraw(session.name)
    reporter.remove(session.name)


def join_inherited() -> None:
    """Report to the recordings that this process was started under, if any. Calling it again does no harm."""
    reporter.connect()
    if reporter.listening():
        cells.follow()

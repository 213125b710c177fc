"""How a process comes to report to a recording or a panel: by starting it, or by being started under it."""

from gpuwidget.instrument import adapters, recipients
from gpuwidget.instrument.cells import cells
from gpuwidget.instrument.reporter import reporter

reporter.on_change = adapters.update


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
    if wrapper:
        session.send("wrapper")
    else:
        cells.follow()
        reporter.add(recipient)
    recipients.advertise(recipient)


def leave(session: recipients.Sender) -> None:
    """Send what is left. Call it before stopping the session."""
    recipients.withdraw(session.name)
    reporter.remove(session.name)


def join_inherited() -> None:
    """Report to the recordings that this process was started under, if any. Calling it again does no harm."""
    reporter.connect()
    if reporter.listening():
        cells.follow()

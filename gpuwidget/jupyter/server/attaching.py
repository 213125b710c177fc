"""Has a kernel report its work and stacks to the panel that the server has started for it."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpuwidget.instrument.recipients import STARTUP

PATIENCE = 10.0
"""The seconds after which the panel says that the kernel has not answered."""
_SCRIPT = Path(STARTUP, "gpuwidget_attach.py")


def missing(reason: str) -> str:
    """The notice of a panel that gets no reports from its kernel."""
    return f"Speed and slow lines are missing: {reason}."


async def attach(
    manager: Any, channel: str, wishes: dict[str, bool], say: Callable[[str | None], None]
) -> None:
    """Wait until the kernel has joined the supervisor's `channel`, however long that takes.

    `wishes` has `text`, `stacks` and `instrument`, as `watch` takes them. `say` gets the notice to show, or None
    when there is no longer one.
    """
    if (language := manager.kernel_spec.language).lower() != "python":
        say(missing(f"they are measured only in Python, and this kernel runs {language or 'something else'}"))
        return
    source = f"{_SCRIPT.read_text()}\nattach({channel!r}, {wishes!r})"
    request = {
        "code": f"__import__('builtins').exec({source!r}, {{'__file__': {str(_SCRIPT)!r}}})",
        "silent": True,
        "store_history": False,
        "allow_stdin": True,  # The kernel keeps one such flag, and the running cell may yet call `input`.
    }
    late = missing("the kernel has not answered yet. They come when it does, at the latest after this cell")
    reminder = asyncio.get_running_loop().call_later(PATIENCE, say, late)
    try:
        reply = await _execute_on_control(manager, request)
    finally:
        reminder.cancel()
    ours = [part for part in reply.get("payload", ()) if part.get("source") == "gpuwidget"]
    problem = ours[0]["problem"] if ours else "this is no IPython kernel; run gw.watch() in a cell"
    say(problem and missing(problem))


async def _execute_on_control(manager: Any, request: dict[str, Any]) -> dict[str, Any]:
    """The reply's content. Unlike the shell channel, the control channel does not queue behind cells."""
    session, stream = manager.session.clone(), manager.connect_control()
    answer: asyncio.Future[list[bytes]] = asyncio.get_running_loop().create_future()
    try:
        stream.on_recv(lambda reply: None if answer.done() else answer.set_result(reply))
        pause = 2.0
        # ipykernel loses a control request that is waiting while it starts. Attaching twice does no harm.
        while not answer.done():
            session.send(stream, "execute_request", request)
            await asyncio.wait([answer], timeout=pause)
            pause *= 2
        return dict(session.deserialize(session.feed_identities(answer.result())[1])["content"])
    finally:
        stream.close(linger=0)

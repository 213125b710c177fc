"""Starts the sampling behind a panel, in the kernel or on its behalf."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

from gpuwidget.errors import naming_shortage, tell
from gpuwidget.jupyter.registry import OWN_GPUS, PanelEntry, Registry
from gpuwidget.options import Options
from gpuwidget.recording import panel_files
from gpuwidget.recording.recorder import describe_run
from gpuwidget.sampling.client.session import Session


def start(
    options: Options,
    origin: panel_files.Origin,
    *,
    text: bool,
    label: str | None = None,
    root: int | None = None,
    environment: Mapping[str, str] | None = None,
) -> tuple[Session, PanelEntry]:
    """Make room in the cache folder, and start a supervisor that writes a new journal there.

    When the server calls this, `root` and `environment` are the pid and the environment of the kernel to watch.
    """
    removed = panel_files.prune()
    if removed and root is None:
        tell(removed)
    with naming_shortage("Cannot start sampling"), ExitStack() as undo:
        path, journal = panel_files.create(origin)
        undo.callback(path.unlink)
        with journal:
            session = Session.start(
                options, journal.fileno(), for_panel=True, text=text, root=root, environment=environment
            )
        undo.pop_all()
    session.send("info", **describe_run(options, label or "panel", None, text=text))
    if removed and root is not None:  # nobody reads the server's output, so the new panel says it
        session.send("notice", key="removed", message=removed)
    panel_files.seal_in_background()
    remote = f"job {options.job}" if options.job else ", ".join(options.hosts)
    entry = PanelEntry(
        mode="remote" if remote else "local",
        path=str(path),
        subject=remote or OWN_GPUS,
        title=label or remote or None,
        label=label,
        channel=session.name,
        text=text,
        by_server=root is not None,
    )
    return session, entry


def take_over(
    registry: Registry, options: Options, *, text: bool, label: str | None
) -> tuple[Session, PanelEntry] | None:
    """Continue the history of the panel that the server has started for this kernel, if there is one."""
    for entry in registry.entries():
        with suppress(OSError):  # it has ended
            if entry.by_server and entry.channel:
                session = Session(entry.channel)
                if entry.text and not text:  # its journal already holds what is to be left out
                    session.stop()
                    return None
                session.take_over(options)
                session.send("info", **describe_run(options, label or "panel", None, text=text))
                return session, replace(entry, by_server=False, label=label, title=label, text=text)
    return None


def unwritable_notice(session: Session) -> str | None:
    """What a panel says when its journal has stopped growing."""
    return session.unwritable and (
        f"Sampling has stopped, because the panel's journal cannot be written: {session.unwritable}. "
        "Make room in ~/.cache, or set XDG_CACHE_HOME to another folder."
    )

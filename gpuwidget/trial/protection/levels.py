"""Chooses the best protection that this node allows, and starts a command under it."""

import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gpuwidget.errors import Error, cause_of, tell
from gpuwidget.sampling.children import child_environment, python_command
from gpuwidget.trial.protection.mounts import SHARED_MEMORY
from gpuwidget.trial.protection.places import customary_folders, data_in_shared_memory, named_folders
from gpuwidget.trial.protection.store import new_store
from gpuwidget.trial.protection.variables import without_launchers, without_trackers, writable_caches

HEADING = "Your files: "
"""Begins the one line that says which protection applied."""
UNPROTECTED = "NOT protected, because of --unprotected. A run can overwrite or delete them"
_STARTUP = Path(__file__).with_name("startup")
_BUILDING_SECONDS = 45.0
"""A file server that does not answer would hold up the view for ever."""
_READ_ONLY = "read-only. A run can write only to $GPUWIDGET_SCRATCH and its own temporary folders and caches"


@dataclass(frozen=True)
class Protection:
    """Made by `protect`. `sentence` says what applies, as in "copy-on-write. A run sees them as they are…"."""

    sentence: str
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """The changes to the command's environment. None removes a variable."""
    private: Callable[[Path], bool] = lambda _: False
    """Whether the command can write to a path without changing the real one."""
    _prefix: Sequence[str] = ()
    _before_exec: Callable[[], None] | None = None

    @property
    def line(self) -> str:
        """The line for the user and for the run's log."""
        return f"{HEADING}{self.sentence}."

    def start(
        self, command: Sequence[str], env: Mapping[str, str] = os.environ, **keywords: Any
    ) -> "subprocess.Popen[bytes]":
        """Like `subprocess.Popen(command, env=env)`. The child is the command itself, under its real pid."""
        changed = {name: value for name, value in {**env, **self.variables}.items() if value is not None}
        if self._prefix or self._before_exec:
            changed["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_STARTUP), env.get("PYTHONPATH")]))
        return subprocess.Popen(
            [*self._prefix, *command], env=changed, preexec_fn=self._before_exec, **keywords
        )


@contextmanager
def protect(
    command: Sequence[str],
    scratch: Path | None = None,
    *,
    writable: Sequence[str] = (),
    unprotected: bool = False,
) -> Iterator[Protection]:
    """Prepare for `command`, which may really write only to its `scratch` folder and the `writable` ones.

    Its other writes are thrown away when the block ends. If this node has no way to protect files, an Error is
    raised, unless the user asked for an `unprotected` run.

        with protect(command, scratch) as protection:
            protection.start(command).wait()
    """
    with new_store() as store, ExitStack() as stack:
        own = store / "own"
        try:
            own.mkdir()
            variables = without_trackers(own)
            if unprotected:
                found = Protection(UNPROTECTED)
            else:
                real = sorted(Path(path).resolve() for path in (own, scratch, *writable) if path)
                found = _best(command, store, real, stack)
                variables |= without_launchers(own / "bin") | writable_caches(
                    own, lambda cache: found.private(cache) or any(map(cache.is_relative_to, real))
                )
                if writable:
                    found = replace(found, sentence=f"{found.sentence}. NOT protected: {', '.join(writable)}")
        except OSError as error:
            raise Error(f"Cannot prepare {store}: {cause_of(error)}. Set TMPDIR to a local disk.") from error
        yield replace(found, variables={**found.variables, **variables})


@cache
def tell_once(line: str) -> None:
    """Show a `Protection.line`, unless an earlier run of the trial had the same one."""
    tell(line)


def _best(command: Sequence[str], store: Path, writable: Sequence[Path], stack: ExitStack) -> Protection:
    named = named_folders(command)
    view = partial(_view, named, store, writable, stack)
    ways = [
        # Root needs no user namespace, and would lose its access to other users' files in one.
        *[("a private view", partial(view, ids=None))] * (os.getuid() == 0),
        ("a private view", partial(view, ids=(os.getuid(), os.getgid()))),
        ("Landlock", partial(_landlock, named, writable, stack)),
    ]
    obstacles = {}
    for name, way in ways:
        try:
            found = way()
            _check(found, store, writable)
        except (OSError, subprocess.SubprocessError) as error:
            obstacles[name] = " ".join(str(error).split()).rstrip(".")
        else:
            return found
    reasons = " nor ".join(f"{name} ({obstacle[:80]})" for name, obstacle in obstacles.items())
    raise Error(
        f"Nothing was started, since your files cannot be protected here: neither {reasons} works. "
        "If the command may overwrite or delete them, give --unprotected."
    )


def _check(protection: Protection, store: Path, writable: Sequence[Path]) -> None:
    """Try it on a file of our own before trusting it with the user's."""
    canary = store / "canary"
    canary.write_text("")
    attempt = ["sh", "-c", 'echo changed > "$0"; exit 0', str(canary)]
    process = protection.start(attempt, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    complaint = process.communicate()[1].decode(errors="replace")
    if process.returncode or (canary.read_text() and not any(map(canary.is_relative_to, writable))):
        raise OSError(complaint or "it let a write through")


def _view(
    named: Sequence[Path],
    store: Path,
    writable: Sequence[Path],
    stack: ExitStack,
    *,
    ids: Sequence[int] | None,
) -> Protection:
    """Have `view.main` build the namespaces. Descriptors then keep them alive, so no process of ours remains."""
    folders = json.dumps([list(map(str, named)), list(map(str, customary_folders()))])
    settings = {"store": str(store), "writable": list(map(str, writable)), "ids": ids}
    unshare = ["unshare", "--mount", "--propagation=private", *["--map-root-user"] * bool(ids)]
    with subprocess.Popen(
        [*unshare, *python_command("trial.protection.view", settings)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        env=child_environment(),
        start_new_session=True,
    ) as builder:
        assert builder.stdin
        assert builder.stdout
        timer = threading.Timer(_BUILDING_SECONDS, builder.kill)
        timer.start()
        with suppress(BrokenPipeError):
            print(folders, file=builder.stdin, flush=True)
        line = next((line for line in builder.stdout if line.startswith('{"pid"')), None)
        timer.cancel()
        if not line:
            with suppress(BrokenPipeError):
                builder.stdin.close()
            assert builder.stderr
            raise OSError(builder.stderr.read().strip().rpartition("\n")[2] or "a file system did not answer")
        answer, prefix = json.loads(line), ["nsenter", "--preserve-credentials"]
        for option, name in [("mount", "ns/mnt"), ("wd", "cwd"), *[("user", "ns/user")] * bool(ids)]:
            descriptor = os.open(f"/proc/{answer['pid']}/{name}", os.O_RDONLY)
            stack.callback(os.close, descriptor)
            prefix.append(f"--{option}=/proc/{os.getpid()}/fd/{descriptor}")
    treatment = {Path(name): kind == "private" for kind in ("private", "read_only") for name in answer[kind]}

    def private(path: Path) -> bool:
        return next((treatment[one] for one in (path, *path.parents) if one in treatment), False)

    return Protection(_describe_view(treatment, private), private=private, _prefix=[*prefix, "--"])


def _describe_view(treatment: dict[Path, bool], private: Callable[[Path], bool]) -> str:
    if not private(Path.cwd()) and not any(map(private, customary_folders()[:1])):
        return _READ_ONLY
    sentence = "copy-on-write. A run sees them as they are, and what it writes is thrown away"
    # "/" itself never takes an overlay, and only root could write there.
    read_only = [folder for folder, is_private in treatment.items() if not is_private and folder.name]
    read_only.sort(key=lambda folder: not Path.cwd().is_relative_to(folder))
    if not read_only:
        return sentence
    more = f" and {len(read_only) - 3} more" if len(read_only) > 3 else ""
    return f"{sentence}. Read-only instead: {', '.join(map(str, read_only[:3]))}{more}"


def _landlock(named: Sequence[Path], writable: Sequence[Path], stack: ExitStack) -> Protection:
    """Landlock cannot tell new files from old ones, and no data loader works unless /dev/shm is writable."""
    from landlockpy import AccessFS, AccessNet, Ruleset

    guarded = [
        path for path in (*named, *data_in_shared_memory()) if not any(map(path.is_relative_to, writable))
    ]
    if exposed := [path for path in guarded if path.is_relative_to(SHARED_MEMORY)]:
        raise Error(
            f"Nothing was started, since {exposed[0]} cannot be protected here. "
            f"If the command may overwrite or delete it, give --writable {SHARED_MEMORY}."
        )
    changing = AccessFS.WRITE_FILE | AccessFS.TRUNCATE
    writing = changing | AccessFS.REFER
    for right in AccessFS:
        writing |= right if str(right.name).startswith(("MAKE_", "REMOVE_")) else AccessFS.NONE
    rules = stack.enter_context(Ruleset(handled_fs=writing, handled_net=AccessNet.NONE))
    for folder in (*writable, Path("/dev"), Path("/proc")):  # cuInit fails unless it can write to /proc.
        rules.allow_path(folder, writing)
    for log in (Path("/dev/stdout"), Path("/dev/stderr")):
        if log.is_file():
            rules.allow_path(log, changing)
    variables = {"GPUWIDGET_WRITABLE": "\n".join(map(str, (*writable, "/dev", "/proc")))}  # for startup/
    return Protection(f"{_READ_ONLY}, and {SHARED_MEMORY}", variables, _before_exec=rules.restrict)

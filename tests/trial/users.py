"""Runs a command as an ordinary user, on a machine that allows more or less protection of files.

The tests run as root in CI, but users do not, and the kernel treats them very differently. So root prepares a
private mount namespace and then becomes `nobody`. Run as a script, this file does that:

    python users.py SETTINGS COMMAND...
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

UID, GID, PROJECT_GID = 65534, 65534, 4242
"""The user, their main group, and a further group of theirs."""


def needs_root():
    from tests.helpers import cannot_run

    if os.getuid() or subprocess.run(["unshare", "--mount", "true"], check=False).returncode:
        cannot_run("becoming another user in a mount namespace takes root")


def as_user(folder, *, mounts="true", namespaces=True, landlock=True, needs=()):
    """The words to put before a command, for a user whose home is `folder`/home.

    `mounts` is a shell command that root runs first, in `folder`. The user can reach `folder`, this Python, this
    project and the paths in `needs`, even where they lie in a folder that is closed to others.
    """
    needs_root()
    folder.chmod(0o755)
    (folder / "home").mkdir(exist_ok=True)
    os.chown(folder / "home", UID, GID)
    reached = [folder, sys.prefix, sys.base_prefix, Path(__file__).parents[2], *needs]
    settings = {
        "folder": str(folder),
        "reached": [os.path.realpath(path) for path in reached],
        "mounts": mounts,
        "namespaces": namespaces,
        "landlock": landlock,
    }
    return ["unshare", "--mount", sys.executable, __file__, json.dumps(settings)]


def give(*paths, group=GID):
    """Make them the user's, with all that they hold."""
    subprocess.run(["chown", "-hR", f"{UID}:{group}", *paths], check=True)


def _mount(*arguments):
    subprocess.run(["mount", "--no-canonicalize", *arguments], check=True)


def _make_reachable(paths):
    """Cover each closed folder on the way with an open one, which holds only these paths."""
    sources = {Path(path): f"/proc/{os.getpid()}/fd/{os.open(path, os.O_PATH)}" for path in paths}
    for path, source in sorted(sources.items()):
        for above in reversed(path.parents):
            if above.exists() and not above.stat().st_mode & 0o001:
                _mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", above)
        if not path.exists():
            path.mkdir(parents=True)
            _mount("--bind", source, path)


def _become_user(command, *, folder, reached, mounts, namespaces, landlock):
    os.umask(0o022)
    working_folder = Path.cwd()
    _make_reachable(reached)
    if not namespaces:  # Another test's data there would keep this one's trial from starting.
        _mount("-t", "tmpfs", "tmpfs", "/dev/shm")
    subprocess.run(["sh", "-ec", mounts], cwd=folder, check=True)
    if not namespaces:  # The kernel gives no user namespace to a process under chroot.
        root = tempfile.mkdtemp(dir=folder)
        _mount("--rbind", "/", root)
        os.chroot(root)
    os.chdir(working_folder)
    if not landlock:  # The kernel takes 16 rule sets, and refuses any further one.
        from landlockpy import AccessFS, AccessNet, Ruleset

        for _ in range(16):
            with Ruleset(handled_fs=AccessFS.MAKE_BLOCK, handled_net=AccessNet.NONE) as rules:
                rules.restrict()
    os.environ.pop("XDG_CACHE_HOME", None)
    os.environ["HOME"] = f"{folder}/home"
    os.execvp("setpriv", ["setpriv", f"--reuid={UID}", f"--regid={GID}", f"--groups={PROJECT_GID}", *command])


if __name__ == "__main__":
    _become_user(sys.argv[2:], **json.loads(sys.argv[1]))

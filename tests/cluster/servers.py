"""A real Slurm in a private network namespace, and a real sshd on loopback."""

import getpass
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.helpers import cannot_run, wait_for

NODES = ["n1", "n2", "n3"]
"""The default partition, with two GPUs each."""
_ALL_NODES = [*NODES, "typed", "sockets", "sliced"]
SLURM_CLIENTS = ("srun", "sbatch", "scontrol", "squeue", "scancel", "sinfo")
SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket={folder}/munge.sock
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
DefMemPerCPU=100
KillWait=30
GresTypes=gpu
NodeName=n[1-3] NodeHostname=localhost Port=[17001-17003] CPUs=4 RealMemory=1000 Gres=gpu:2
NodeName=typed NodeHostname=localhost Port=17004 CPUs=4 RealMemory=1000 Gres=gpu:h100:1,gpu:3g.40gb:1,gpu:1g.10gb:2
NodeName=sockets NodeHostname=localhost Port=17005 Sockets=2 CoresPerSocket=2 RealMemory=1000 Gres=gpu:4
NodeName=sliced NodeHostname=localhost Port=17006 CPUs=4 RealMemory=1000 Gres=gpu:3g.40gb:2
PartitionName=all Nodes=n[1-3] Default=YES
PartitionName=mig Nodes=typed TRESBillingWeights="CPU=1"
PartitionName=sockets Nodes=sockets
PartitionName=mixed Nodes=sliced,sockets State=DOWN
"""
GPU_WEIGHTS = "GRES/gpu:h100=70,GRES/gpu:3g.40gb=30,GRES/gpu:1g.10gb=10"
"""Slurm refuses to weigh GPUs without an accounting database, so these are added to what scontrol prints."""
GRES_CONF = """
NodeName=n[1-3] Name=gpu File={folder}/gpu[0-1]
NodeName=typed Name=gpu Type=h100 File={folder}/gpu0
NodeName=typed Name=gpu Type=3g.40gb File={folder}/gpu1
NodeName=typed Name=gpu Type=1g.10gb File={folder}/gpu[2-3]
NodeName=sliced Name=gpu Type=3g.40gb File={folder}/gpu[1-2]
NodeName=sockets Name=gpu File={folder}/gpu[0-1] Cores=0-1
NodeName=sockets Name=gpu File={folder}/gpu[2-3] Cores=2-3
"""


def program(name):
    found = shutil.which(name, path=f"{os.defpath}:/usr/sbin:/sbin")
    return found or cannot_run(f"{name} is not installed")


def needs_namespace(*flags):
    if subprocess.run([program("unshare"), *flags, "true"], capture_output=True, check=False).returncode:
        cannot_run(f"`unshare {' '.join(flags)}` is not permitted; it takes root")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@contextmanager
def daemon(command, log, **keywords):
    with log.open("ab") as output:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **keywords
        )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        process.kill()


@contextmanager
def short_folder():
    """pytest's own folders are too deep for a Unix socket's name, and too private for munge."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "bin").mkdir()
        yield folder


class Slurm:
    """Its daemons listen on every address, so the namespace is what keeps them on loopback.

    `environment` has a PATH on which Slurm's own commands enter that namespace first.
    """

    def __init__(self, folder):
        self.folder = folder
        path = f"{folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.environment = {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

    def run(self, *command, env=None, **keywords):
        variables = os.environ | self.environment | (env or {})
        done = subprocess.run(
            [*map(str, command)],
            env=variables,
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
            **keywords,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def submit(self, *arguments, **keywords):
        return self.run("sbatch", "--parsable", *arguments, **{"cwd": self.folder} | keywords)

    def start(self, *flags, body="srun sleep 600"):
        job = self.submit(*(flags or ["--nodes=3", "--gpus-per-node=2"]), "--wrap", body)
        wait_for(lambda: self.state(job) == "RUNNING", 60)
        return job

    def state(self, job):
        return self.run("squeue", "--noheader", "--states=all", f"--jobs={job}", "--format=%T")

    def steps(self):
        return self.run("squeue", "--noheader", "--steps", "--format=%j").split()

    @contextmanager
    def partitions(self, **settings):
        """Change the partition `mig` or `mixed`, or add others on the typed node, for the length of a test."""
        usual = {"mig": "State=UP MaxTime=UNLIMITED", "mixed": "State=DOWN"}
        for name, setting in settings.items():
            action = ["update"] if name in usual else ["create", "Nodes=typed"]
            self.run("scontrol", action[0], f"PartitionName={name}", *action[1:], *setting.split())
        try:
            yield
        finally:
            self.clear()
            for name in settings:
                action = "update" if name in usual else "delete"
                self.run("scontrol", action, f"PartitionName={name}", *usual.get(name, "").split())

    def clear(self):
        self.run("scancel", "--me")
        wait_for(lambda: not self.run("squeue", "--noheader"), 60)


@contextmanager
def start_slurm():
    needs_namespace("--net")
    with short_folder() as folder, ExitStack() as stack:
        slurm, log = Slurm(folder), folder / "daemons.log"
        (folder / "state").mkdir()
        (folder / "slurm.conf").write_text(SLURM_CONF.format(folder=folder))
        (folder / "gres.conf").write_text(GRES_CONF.format(folder=folder))
        for number, minor in enumerate(
            (3, 5, 7, 8)
        ):  # Slurm wants device files: twins of null, zero and so on
            os.mknod(folder / f"gpu{number}", 0o20666, os.makedev(1, minor))
        subprocess.run([program("mungekey"), "--create", f"--keyfile={folder}/munge.key"], check=True)
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        munged = [program("munged"), "--foreground", "--force", f"--socket={folder}/munge.sock", *files]
        munge = stack.enter_context(daemon([program("unshare"), "--net", *munged], log))
        wait_for((folder / "munge.sock").exists)

        inside = [program("nsenter"), f"--target={munge.pid}", "--net"]
        for name in SLURM_CLIENTS:
            script(folder / "bin" / name, f'exec {shlex.join([*inside, program(name)])} "$@"')
        script(folder / "bin" / "sacctmgr", "exit 1")  # This cluster has no accounting database.
        real = (folder / "bin" / "scontrol").rename(folder / "scontrol")
        weighed = (
            f'out=$({real} "$@"); status=$?; echo "$out" | sed "s|TRESBillingWeights=CPU=1|&,{GPU_WEIGHTS}|"'
        )
        script(
            folder / "bin" / "scontrol",
            f'case "$*" in *part*) {weighed}; exit $status;; esac; exec {real} "$@"',
        )
        slurm.run(*inside, program("ip"), "link", "set", "lo", "up")
        slurm.run(*inside, program("ip"), "address", "add", "127.0.0.2/8", "dev", "lo")  # else lookups fail
        commands = [[program("slurmctld"), "-c"], *([program("slurmd"), "-N", node] for node in _ALL_NODES)]
        for command in commands:
            stack.enter_context(daemon([*inside, *command, "-D"], log, env=os.environ | slurm.environment))
        idle = ("sinfo", "--noheader", "--states=idle", "--Node", "--format=%N")
        wait_for(lambda: set(slurm.run(*idle).split()) == set(_ALL_NODES), 60)
        stack.callback(slurm.clear)
        yield slurm


class Sshd:
    """Every host name leads to this server. A session finds the name in $HOST_ALIAS."""

    def __init__(self, folder, port):
        self.folder, self._port = folder, port

    def configure(self, environment, **options_by_host):
        """Write the client's configuration, and return a PATH on which ssh reads no other."""
        lines = []
        for host, option in (dict.fromkeys(NODES, "") | options_by_host).items():
            variables = " ".join(f'{name}="{value}"' for name, value in environment.items())
            lines += [f"Host {host}", option, f"SetEnv HOST_ALIAS={host} {variables}"]
        lines += [
            "Host *",
            "HostName 127.0.0.1",
            f"Port {self._port}",
            f"IdentityFile {self.folder}/user_key",
            "IdentitiesOnly yes",
            "IdentityAgent none",
            "HostKeyAlias server",
            f"UserKnownHostsFile {self.folder}/known_hosts",
        ]
        (self.folder / "ssh_config").write_text("\n".join(lines) + "\n")
        script(self.folder / "bin" / "ssh", f'exec {program("ssh")} -F {self.folder}/ssh_config "$@"')
        return f"{self.folder}/bin:{os.environ['PATH']}"


@contextmanager
def start_sshd():
    shell = "nologin"
    with suppress(KeyError):
        shell = pwd.getpwuid(os.getuid()).pw_shell
    if shell.endswith(("nologin", "false")):
        cannot_run("this account has no login shell for ssh")
    with short_folder() as folder:
        for key in ("host_key", "user_key"):
            subprocess.run(
                [program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known_hosts").write_text(f"server {(folder / 'host_key.pub').read_text()}")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = [
            f"ListenAddress 127.0.0.1:{port}",
            f"HostKey {folder}/host_key",
            f"AuthorizedKeysFile {folder}/user_key.pub",
            f"AllowUsers {getpass.getuser()}",
            f"SetEnv HOME={folder}",
            "AcceptEnv *",
            "PermitUserRC no",
            "StrictModes no",
            "PidFile none",
        ]
        (folder / "sshd_config").write_text("\n".join(settings) + "\n")
        command = [program("sshd"), "-D", "-e", "-f", str(folder / "sshd_config")]
        if (
            os.getuid() == 0 and not Path("/run/sshd").is_dir()
        ):  # as root it needs that folder; give it its own
            needs_namespace("--mount")
            prepare = 'mount -t tmpfs run /run && mkdir /run/sshd && exec "$@"'
            command = [program("unshare"), "--mount", "sh", "-c", prepare, "sh", *command]
        log = folder / "sshd.log"
        with daemon(command, log):
            wait_for(lambda: "Server listening" in log.read_text())
            yield Sshd(folder, port)

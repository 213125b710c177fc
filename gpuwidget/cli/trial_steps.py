"""The steps of a trial: choose the candidates, announce, ask, run or submit, and report."""

import shlex
import shutil
import signal
import sys
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click

from gpuwidget.cli.survey import Survey
from gpuwidget.errors import Error, tell
from gpuwidget.offers import Site
from gpuwidget.options import check_options
from gpuwidget.progress import progress
from gpuwidget.recording.files import write_report, writing
from gpuwidget.report.text import WIDTH
from gpuwidget.system.processes import StopSignals
from gpuwidget.trial import candidates, job_options, plan
from gpuwidget.trial.candidates import Candidate, Seen
from gpuwidget.trial.job_options import Job
from gpuwidget.trial.local import run_here
from gpuwidget.trial.protection.levels import protect, tell_once
from gpuwidget.trial.results import results
from gpuwidget.trial.slurm_jobs import Jobs
from gpuwidget.trial.status import RunStatus

REPORT = "report.html"


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What the command line asks for. The fields after `method` are its flags."""

    folder: Path
    site: Site
    method: plan.Method
    on: Sequence[str]
    total: float | None
    repeat: int
    here: bool
    sbatch: Sequence[str]
    serial: bool
    dry_run: bool
    yes: bool

    def carry_out(self) -> int:
        """Run the trial, and return the exit status. Nothing is written before the user has agreed."""
        names = candidates.parse_names(self.on)
        options = job_options.user_options(self.sbatch, serial=self.serial)
        plan.check_command(self.method)
        plan.check_folder(self.folder)
        slurm = self._uses_slurm(names)
        if slurm:
            options += _options_from_environment(options)
        chosen, left_out = self._offers(names, options) if slurm else self._devices(names)
        for sentence in left_out:
            tell(sentence)
        runs = plan.plan_runs(chosen, self.repeat, self.folder.absolute())
        name = job_options.new_job_name()
        jobs = [
            job_options.batch_job(self.method, run, name, options, serial=self.serial)
            for run in runs
            if slurm
        ]

        protection = None if slurm else self._try_protection()
        for text in plan.announcement(
            self.method, runs, self.site, together=len(jobs) > 1 and not self.serial
        ):
            click.echo(text if text[0] == " " else textwrap.fill(text, WIDTH), err=True)
        if protection:
            tell_once(protection)
        if self.dry_run:
            click.echo("\n\n".join(map(job_options.as_shell, jobs)) or "\n".join(map(_as_line, runs)))
            return 0
        if not self.yes:
            _confirm(slurm=slurm)
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        signals = StopSignals()
        if slurm:
            outcomes = self._submit(jobs, name, signals)
        else:
            outcomes = run_here(self.method, runs, lambda: self._survey()[0], signals)
        return self._finish(outcomes, signals.received)

    def report(self) -> None:
        """Print what the folder's runs add up to, and write the page."""
        found = results(self.folder, self.site, self.total, job_options.user_options(self.sbatch))
        click.echo(f"\n{found.text}\n")
        write_report([found.html], self.folder / REPORT)
        tell(f"Saved {self.folder / REPORT}")

    def _try_protection(self) -> str:
        """The line that says what this machine allows. If it allows nothing, the trial ends here with an Error."""
        method = self.method
        with protect(method.command, writable=method.writable, unprotected=method.unprotected) as protection:
            return protection.line

    def _uses_slurm(self, names: Sequence[str]) -> bool:
        """Whether the runs are jobs. If they cannot be although --sbatch is given, that is an Error."""
        if self.here or self.method.simulate or any(map(candidates.is_uuid, names)):
            why_not = "--here, --simulate and a UUID all mean this machine"
        elif not any(offer.sbatch for offer in self.site.listed or self.site.offers):
            why_not = (
                self.site.problem or "no offer says how to ask for a GPU; docs/administrators.md adds them"
            )
        elif not shutil.which("sbatch"):
            why_not = "sbatch is not on PATH"
        else:
            return True
        if self.sbatch:
            raise Error(f"--sbatch is given, but no job can be submitted: {why_not.rstrip('.')}.")
        return False

    def _offers(self, names: Sequence[str], options: Sequence[str]) -> tuple[list[Candidate], list[str]]:
        """The candidates on Slurm, each in a partition that takes the trial's jobs, and why any is left out."""
        seconds = 60 * self.method.minutes
        chosen, left_out = candidates.from_offers(self.site.for_job(seconds, options), names)
        for offer in (candidate.offer for candidate in chosen):
            if offer.max_seconds and not offer.allows(seconds):
                raise Error(
                    f"Nothing was submitted: each job needs {self.method.minutes} min, but the partition of "
                    f"{offer.title} allows {offer.max_seconds / 60:g}. Lower --limit, or choose with --on."
                )
        return chosen, left_out

    def _survey(self) -> tuple[list[Seen], list[str]]:
        """The devices that could be tried, and what went wrong in looking for them."""
        survey = Survey(check_options(devices="all", simulate=self.method.simulate))
        if self.method.simulate:  # The made-up load belongs to nobody.
            devices = [state.device for state in survey.devices]
            boards = {device.parent for device in devices}
            return [Seen(device, None) for device in devices if device.id not in boards], []
        faults = [message for message, absent in survey.notices.values() if not absent]
        return candidates.usable(survey.devices, survey.values), faults

    def _devices(self, names: Sequence[str]) -> tuple[list[Candidate], list[str]]:
        """The candidates on this machine, and why any kind of device is left out."""
        with progress("Reading the devices"):
            seen, faults = self._survey()
        if not seen:
            nothing = "There is no device to try: no NVIDIA GPU or slice here is yours to use."
            way_out = "`gpuwidget doctor` shows the devices and Slurm's offers, and --simulate needs neither."
            raise Error(" ".join(filter(None, [nothing, *faults, self.site.problem, way_out])))
        return candidates.from_devices(seen, self.site, names)

    def _submit(self, batch: Sequence[Job], name: str, signals: StopSignals) -> list[RunStatus]:
        """Submit the jobs and wait for them. If a signal ends the wait first, the process exits."""
        jobs = Jobs(name, signals)
        later = f"gpuwidget trial --report -o {shlex.quote(str(self.folder))}"
        jobs.submit(batch)
        if jobs.waiting and not signals.received:
            tell(f"Ctrl-C cancels these jobs. If this login is lost they go on; then run: {later}")
        jobs.follow()
        if jobs.waiting:
            if signal.SIGINT not in signals.received:
                tell(f"The jobs go on by themselves. To cancel them, run: {jobs.cancel_command}")
            tell(f"When they have ended, run: {later}")
            raise SystemExit(128 + signals.received[0])
        return jobs.outcomes

    def _finish(self, outcomes: Sequence[RunStatus], received: Sequence[int]) -> int:
        """Report on the runs, remove empty scratch folders, and return the exit status."""
        codes = [outcome.code for outcome in outcomes]
        if {"measured", "unranked", "too_small"} & set(codes) and signal.SIGHUP not in received:
            self.report()
        scratch = self.folder / plan.SCRATCH_FOLDER
        for folder in [*scratch.glob("*"), scratch]:
            with suppress(OSError):  # It stays if a command wrote something there.
                folder.rmdir()
        if scratch.exists():
            tell(f"What the runs wrote for themselves is in {scratch}, which you can delete.")
        if received:
            tell("The trial was cut short. The runs that had finished are kept.")
            return 128 + received[0]
        if broken := sum(code in ("failed", "interrupted", "missing") for code in codes):
            raise Error(f"{broken} of {len(codes)} runs gave no result, for the reasons above.")
        if "measured" not in codes:
            raise Error("No run could be measured, for the reasons above.")
        return 0


def _as_line(run: plan.Run) -> str:
    """A run on this machine, as --dry-run prints it."""
    return f"{run.recording.name}: " + " ".join(map("=".join, run.candidate.variables.items()))


def _options_from_environment(options: Sequence[str]) -> list[str]:
    """The options that SBATCH_ variables stand for. The user is told what becomes of each such variable."""
    added, ignored = job_options.from_environment(options)
    if added:
        tell(f"From your environment, the jobs get {shlex.join(added)}.")
    if ignored:
        tell(f"The trial ignores {', '.join(ignored)}. Give what its jobs need with --sbatch.")
    return added


def _confirm(*, slurm: bool) -> None:
    if sys.stdin and sys.stdin.isatty():
        click.confirm("Start?", abort=True, err=True)
    elif slurm:
        raise Error("Nothing was submitted: there is no terminal to ask at, so give --yes.")

"""`RunInfo`: the facts that a recording keeps about its run."""

from typing import Any, Literal, TypedDict


class RunInfo(TypedDict, total=False):
    """The keys of `Recording.info`. A missing key is unknown. docs/format.md says what each one means."""

    # Who sampled, and where.
    origin: str
    interval: float
    host: str
    nodes: list[str]
    drivers: dict[str, str]
    processes_unknown: list[str]
    unseen_gpus: int

    # What ran, and whose it is.
    command: list[str] | None
    command_masked: bool
    notebook: str
    user: str
    job: str | None
    account: str
    partition: str
    memory_limit: float
    memory_limit_source: Literal["cgroup", "machine"]

    # How it went. `analysis.outcome` is the one place that draws a conclusion from these.
    suspended: list[list[float]]
    failure: str
    exit_status: int
    exception: str
    ended: Literal["kernel_died", "kernel_stopped"]
    out_of_memory: bool
    time_was_up: bool

    # What a trainer planned.
    schedule: dict[str, Any]

    # What a trial noted about one of its runs.
    stopped_early: bool
    unranked: str
    further_work: dict[str, list[str]]
    started_by: str
    sbatch: list[str]
    shared: bool

    excerpt: str

"""`RunInfo`: the facts that a recording keeps about its run."""

from typing import Any, Literal, TypedDict


class RunInfo(TypedDict, total=False):
    """The keys of `Recording.info`, which the file stores under `info`. A key that is missing or null is unknown.

    - `origin`, `interval`: The tool that sampled (`gpuwidget`, or a log's), and the seconds between samples.
    - `host`, `nodes`: Where the recorder ran, and the nodes that it sampled through Slurm or ssh.
    - `user`, `job`, `account`, `partition`: Whose run it is, and its Slurm job.
    - `notebook`: The name that the notebook had when its kernel started.
    - `command`, `command_masked`: The arguments of the recorded command. The second is true if they hold only what
      is known to be harmless; a reader must mask them otherwise.
    - `drivers`: The version of each driver that answered.
    - `failure`, `exit_status`: An exception's type or `exit status N`, and the command's status as a number.
    - `exception`: The type of the exception behind a command's exit status. Here, in `failure` and in `span_error`,
      every error that means a full GPU is named `OutOfMemoryError`.
    - `ended`: For a panel: `kernel_died`, or `kernel_stopped` after a shutdown or restart.
    - `memory_limit`, `memory_limit_source`: The bytes of host memory that the program may use, and what sets that:
      `cgroup` or `machine`.
    - `out_of_memory`: Linux killed a process of the program's cgroup for lack of host memory.
    - `time_was_up`: `--duration` ended the recording.
    - `suspended`: The start and end of each stretch in which the program was stopped, as by `scontrol suspend`.
    - `processes_unknown`: Devices whose processes could not be listed.
    - `unseen_gpus`: How many of the job's GPUs no sampler could see.
    - `kubernetes`: The run was in a pod and not in a Slurm job, so advice names a Kubernetes resource.
    - `excerpt`: The span or range that this recording was cut down to.
    - `schedule`: A trainer's plan in steps: `first_step`, `last_step`, `evaluate_every`, `save_every`, the
      `evaluation_steps` that have as much data as one evaluation, and an estimate of `checkpoint_bytes`.
    - `sbatch`: Of a trial's options for sbatch, those that say where a job runs and with which CPUs and memory.
    - `stopped_early`, `unranked`: `gpuwidget trial` ended the run on purpose; why its speed must not be ranked.
    - `further_work`: The lines `within` and `after` a trial's loop that may do long work of their own.
    - `started_by`: The script that started a trial's program, if it may start more after it.
    - `main_bar`, `shared`: The `unit` and `total` of the tqdm bar that a trial measured; the device was already in
      use.
    """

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

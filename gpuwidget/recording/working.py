"""Which of a run's devices count as its own, for a recording and the live panel alike."""

from collections.abc import Collection

import pandas as pd

from gpuwidget.devices import SMALLEST_CONTEXT, is_integrated


def working_devices(
    devices: pd.DataFrame, used: Collection[str], unmatched: Collection[str] = ()
) -> pd.DataFrame:
    """The rows of `devices` that a run is judged and charged by. `used` has the ids that its processes were on.

    `devices` is indexed by id, with the columns `parent`, `mine`, `assumed` and `name`. A device that was asked
    for counts even if it stayed idle. One that was merely visible counts only if the program was on it, unless
    the program was seen on none. Then it was on some of `unmatched`, which had processes of unknown owners.
    """
    units = devices[~devices.index.isin(devices["parent"].dropna())]
    mine = units["mine"] | units.index.isin(list(used))
    units = units[mine] if mine.any() else units
    unused = ~units.index.isin(list(used or unmatched))
    # A workstation's integrated GPU is there for the display, unless the run is seen to use it.
    bystanders = units["name"].map(is_integrated).astype(bool) & unused
    if not unused.all():
        bystanders |= units["assumed"] & unused
    return units if bystanders.all() else units[~bystanders]


def devices_used_by(processes: pd.DataFrame) -> tuple[set[str], set[str]]:
    """The `used` and `unmatched` of `working_devices`, from a table like `Recording.processes`."""
    unmatched = processes["mine"].isna() & ~(processes["memory"] < SMALLEST_CONTEXT)
    return set(processes["device"][processes["mine"].fillna(False)]), set(processes["device"][unmatched])

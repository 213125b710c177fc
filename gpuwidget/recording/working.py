"""Which of a run's devices count as its own, for a recording and the live panel alike."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from gpuwidget.devices import SMALLEST_CONTEXT, is_integrated
from gpuwidget.recording.clock import Flags


def working_devices(
    devices: pd.DataFrame, used: Collection[str], unmatched: Collection[str] = ()
) -> pd.DataFrame:
    """The rows of `devices` that a run is judged and charged by. `used` has the ids that its processes were on.

    `devices` is indexed by id, with the columns `parent`, `mine`, `assumed` and `name`. A device that was asked
    for counts even if it stayed idle. One that was merely visible counts only if the program was on it, unless
    the program was seen on none. Then it was on some of `unmatched`, which had processes of unknown owners.
    """
    ids, parents = devices.index.tolist(), set(devices["parent"].to_numpy())

    def among(chosen: Collection[str]) -> Flags:
        return np.array([id_ in chosen for id_ in ids], dtype=bool)

    units = ~among(parents)
    mine = units & (devices["mine"].to_numpy() | among(used))
    units = mine if mine.any() else units
    unused = ~among(used or unmatched)
    # A workstation's integrated GPU is there for the display, unless the run is seen to use it.
    bystanders = np.array([is_integrated(name) for name in devices["name"].to_numpy()], dtype=bool) & unused
    if not unused[units].all():
        bystanders |= devices["assumed"].to_numpy() & unused
    return devices[units if bystanders[units].all() else units & ~bystanders]


def devices_used_by(processes: pd.DataFrame) -> tuple[set[str], set[str]]:
    """The `used` and `unmatched` of `working_devices`, from a table like `Recording.processes`."""
    devices, mine = processes["device"].to_numpy(), processes["mine"].array
    unmatched = mine.isna() & ~(processes["memory"].to_numpy() < SMALLEST_CONTEXT)
    return set(devices[mine.to_numpy(bool, na_value=False)]), set(devices[unmatched])

"""What the charts draw, in bounded memory: the recent rows as they came, and the older ones merged into buckets.

No figure is ever computed from a bucket. A bucket's row has, in place of each value, its mean, its low, its high
and the seconds for which it was known.
"""

import numpy as np

from gpuwidget.live.rows import COLUMN, DEVICE, DT, NO_ROWS, TIME, VALUES, Rows, encode

_BLOCK_ROWS = 1 << 15  # copies of a whole day take longer to allocate than to merge


def merge(rows: Rows, width: float, count: int = len(COLUMN)) -> Rows:
    """Rows of `count` values, or buckets of them, in buckets of `width` seconds, ordered by device and time."""
    if not len(rows):
        return np.empty((0, VALUES + 4 * count))
    buckets = np.ceil(rows[:, TIME] / width)
    keys = rows[:, DEVICE] * (buckets.max() + 1) + buckets
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    merged = np.empty((len(starts), VALUES + 4 * count))
    dt = rows[order, DT]
    merged[:, DEVICE] = rows[order[starts], DEVICE]
    merged[:, TIME] = np.maximum.reduceat(rows[order, TIME], starts)
    merged[:, DT] = np.add.reduceat(dt, starts)
    for column in range(VALUES, VALUES + count):
        if rows.shape[1] == VALUES + count:
            means = lows = highs = rows[order, column]
            known = np.where(np.isnan(means), 0, dt)
        else:
            means, lows, highs, known = rows[order, column::count].T
        seconds = np.add.reduceat(known, starts)
        if column == COLUMN["throttle"]:  # a mean of bits would name other reasons
            bits = np.bitwise_or.reduceat(np.nan_to_num(means).astype(np.int64), starts)
            merged[:, column] = np.where(seconds > 0, bits, np.nan)
        else:
            total = np.add.reduceat(np.where(known > 0, means * known, 0), starts)
            merged[:, column] = total / np.where(seconds > 0, seconds, np.nan)
        merged[:, column + count] = np.fmin.reduceat(lows, starts)
        merged[:, column + 2 * count] = np.fmax.reduceat(highs, starts)
        merged[:, column + 3 * count] = seconds
    return merged


def encode_buckets(buckets: Rows) -> bytes:
    """Buckets as the page takes them, without the seconds for which each value was known."""
    count = (buckets.shape[1] - VALUES) // 4
    return encode(buckets[:, : VALUES + 3 * count])


def bucket_budget(devices: int) -> int:
    """How many buckets each of so many devices may have."""
    return min(600, max(30, 20_000 // max(1, devices)))


class History:
    """The rows of a chart with `count` values each. When they become too many, the older ones are merged."""

    def __init__(self, count: int = len(COLUMN)) -> None:
        self._count = count
        self._none = NO_ROWS[:, : VALUES + count]
        self.buckets = merge(self._none, 1, count)
        self.merged_until = 0.0
        self.rearranged = False
        """Rows have been merged since `take_new`, so a page needs all of it again."""
        self._chunks: list[Rows] = []
        self._new: list[Rows] = []
        self._raw_count = 0
        self._width = 0.25
        self._devices = 1

    @property
    def raw(self) -> Rows:
        """Every row later than `merged_until`."""
        if len(self._chunks) != 1:
            self._chunks = [np.concatenate([self._none, *self._chunks])]
        return self._chunks[0]

    def add(self, rows: Rows) -> None:
        """Take in new rows, and merge the old ones if there are too many now."""
        if not len(rows):
            return
        self._chunks.append(rows)
        self._new += [] if self.rearranged else [rows]
        self._raw_count += len(rows)
        self._devices = max(self._devices, int(rows[:, DEVICE].max()) + 1)
        # Up to twice as many rows gather, so that merging is rare.
        keep = min(1800, max(30, 30_000 // self._devices)) * self._devices
        if self._raw_count > 2 * keep:
            self._merge_all_but(keep)

    def _merge_all_but(self, keep: int) -> None:
        raw = self.raw
        self.merged_until = float(np.partition(raw[:, TIME], -keep)[-keep])
        while self.merged_until / self._width > bucket_budget(self._devices):
            self._width *= 2
        old = raw[:, TIME] <= self.merged_until
        blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(raw), _BLOCK_ROWS))
        parts = [merge(raw[block][old[block]], self._width, self._count) for block in blocks]
        self.buckets = merge(np.concatenate([self.buckets, *parts]), self._width, self._count)
        self._chunks, self._new, self.rearranged = [raw[~old]], [], True
        self._raw_count = len(self._chunks[0])

    def take_new(self) -> Rows:
        """The rows added since the last call, unless it was `rearranged`."""
        new, self._new, self.rearranged = self._new, [], False
        return np.concatenate([self._none, *new])

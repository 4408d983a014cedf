"""Time slots. A slot is identified by its start time, and lasts until the next slot starts."""

import numpy as np
import pandas as pd

_PERIOD_COUNT = 64
_MAX_SLOTS = 1024
_MIN_PROBES_PER_SLOT = 10  # the median over the distinct times


def compute_slot_starts(time: np.ndarray) -> np.ndarray:
    """Use the distinct times if they are few and each has many probes, and otherwise 64 equal periods.

    >>> compute_slot_starts(np.repeat([5.0, 1.0, 2.0], 30)).tolist(), len(compute_slot_starts(np.arange(500.0)))
    ([1.0, 2.0, 5.0], 64)
    """
    if len(np.unique(time[: 100 * _MAX_SLOTS])) <= _MAX_SLOTS:  # avoids counting millions of distinct times
        counts = pd.Series(time, copy=False).value_counts(sort=False)
        if len(counts) <= _MAX_SLOTS and counts.median() >= _MIN_PROBES_PER_SLOT:
            return np.sort(counts.index.to_numpy("float64"))
    return np.unique(np.linspace(time.min(), time.max(), _PERIOD_COUNT, endpoint=False))


def assign_slots(time: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Compute each time's slot index. Times outside all slots get the first or the last."""
    return np.searchsorted(starts[1:], time, "right").astype(np.min_scalar_type(len(starts)))


def group_rows_by_slot(time: np.ndarray, starts: np.ndarray) -> list[np.ndarray]:
    """Return the row indices of each slot, in their original order. An empty slot has an empty array."""
    slot = assign_slots(time, starts)
    order = np.argsort(slot, kind="stable")
    return np.split(order, np.searchsorted(slot[order], np.arange(1, len(starts), dtype=slot.dtype)))


def count_training_slots(slot_count: int) -> int:
    """Count the slots that precede a forecast: three quarters of `slot_count`."""
    return 3 * slot_count // 4

"""The outlier filter of the CMF paper (Ye et al., 2021), under which many recent papers report their errors.

An isolation forest is fitted to all valid values of a dataset, and the cells that it flags leave only the test set.
"""

import logging
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from ..errors import InputError, format_option
from ..execution.source_hash import hash_modules
from ..execution.tasks import Record, compute_key
from ..models.configuration import serialize_configuration
from .store import Store

log = logging.getLogger(__name__)

_SEED = 42
_MAX_FRACTION = 0.5  # as for scikit-learn's `contamination`


def check_outlier_fraction(fraction: object) -> None:
    """Raise `InputError` unless `fraction` is a valid value of `remove_outliers`."""
    if not (isinstance(fraction, Real) and 0 < float(fraction) <= _MAX_FRACTION):
        raise InputError(
            f"{format_option('remove_outliers')} must be a fraction above 0 and at most {_MAX_FRACTION}, such as 0.1. "
            f"Received: {format_option('remove_outliers', fraction)}."
        )


@dataclass(frozen=True, eq=False)
class OutlierDetector:
    """An isolation forest on one dataset. It is fitted on first use, unless `store` has its scores.

    Attributes:
        values: All valid values of the dataset, in its row order.
        store: The cache of the scores, which do not depend on the fraction to remove.
        jobs: The number of threads that fit the forest. None is one a core.
    """

    values: np.ndarray
    store: Store
    jobs: int | None = None

    @cached_property
    def identity(self) -> dict[str, str]:
        """Everything that determines the scores."""
        source_hash = hash_modules(__name__, within=(__name__,), without=())
        return {"outlier_scores_of": serialize_configuration(self.values), "source": source_hash}

    def mark_outliers(self, values: np.ndarray, fraction: float) -> np.ndarray:
        """Mark the `values` that `IsolationForest(contamination=fraction)` flags.

        A value that the dataset lacks, as in a custom split, is treated like the nearest one that it has.
        """
        distinct, counts, scores = (self._scores[name] for name in ("distinct", "counts", "scores"))
        is_outlier = scores < np.percentile(np.repeat(scores, counts), 100 * fraction)
        changes = np.flatnonzero(is_outlier[1:] != is_outlier[:-1])
        boundaries = (distinct[changes] + distinct[changes + 1]) / 2
        return is_outlier[np.r_[0, changes + 1]][np.searchsorted(boundaries, values)]

    @cached_property
    def _scores(self) -> dict[str, np.ndarray]:
        key = compute_key(self.identity)
        if (record := self.store.get(key)) is None:
            record = Record({}, self._fit_forest(), self.identity)
            self.store.put(key, record)
        return record.arrays

    def _fit_forest(self) -> dict[str, np.ndarray]:
        """Fit the forest, and score each distinct value. Setting `contamination` would score every repeat too."""
        from sklearn.ensemble import IsolationForest  # slow to import

        log.info(f"Fitting an isolation forest to {len(self.values):,} values.")
        forest = IsolationForest(max_samples=len(self.values), random_state=_SEED, n_jobs=self.jobs or -1)
        forest.fit(self.values[:, None])
        distinct, counts = np.unique(self.values, return_counts=True)
        return {"distinct": distinct, "counts": counts, "scores": forest.score_samples(distinct[:, None])}

"""The interfaces behind a fitted model. They take indices, where -1 is an unknown id."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np

from ..data.probes import ProbeLog

Columns = dict[str, np.ndarray]
PredictValues = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from user and service indices


class ColumnPredictor(Protocol):
    """A trained model that returns named columns."""

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Return `prediction` and any optional columns, such as `lower`, `failure_rate`, `cost` or `is_fallback`.

        Args:
            user: Each row's user index.
            service: Each row's service index.
            time: Each row's time, or None for the present. A model without time ignores it.
            quantiles: The quantile levels to add. A model without a distribution ignores them.
        """


@runtime_checkable
class TemporalPredictor(ColumnPredictor, Protocol):
    """A predictor that uses `time`, and accepts probes that arrive after training."""

    def with_probes(self, probes: ProbeLog) -> TemporalPredictor:
        """Return a copy that also has the later `probes`, without retraining."""

"""A predictor that holds one model for each slot of its training set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...data.dataset import Dataset
from ...data.observations import Observations
from ...data.probes import ProbeLog
from ...data.time_slots import assign_slots, group_rows_by_slot
from ..fitted import FallbackPredictor
from ..protocols import Columns


@dataclass(frozen=True, eq=False)
class SlotPredictor:
    """One predictor for each slot. The last one also covers all later times."""

    slot_starts: np.ndarray
    predictors: Sequence[FallbackPredictor]

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Predict each row with the predictor of its slot."""
        if time is None:
            return self.predictors[-1].predict_columns(user, service)
        columns = {"prediction": np.empty(len(user)), "is_fallback": np.empty(len(user), bool)}
        for predictor, rows in zip(self.predictors, group_rows_by_slot(time, self.slot_starts), strict=True):
            if len(rows):
                for name, values in predictor.predict_columns(user[rows], service[rows]).items():
                    columns[name][rows] = values
        return columns

    def with_probes(self, probes: ProbeLog) -> Self:
        """Ignore later probes, as using them would need retraining."""
        return self


def select_successes(train: Dataset) -> tuple[Observations, np.ndarray, np.ndarray]:
    """Return the successful probes, each one's slot index, and the starts of the slots that have a success."""
    probes, time = train.timed_probes
    is_success = ~np.isnan(probes.value)
    probes, time = probes[is_success], time[is_success]
    slot_sizes = np.bincount(assign_slots(time, train.slot_starts), minlength=len(train.slot_starts))
    slot_starts = train.slot_starts[slot_sizes > 0]
    successes = Observations(probes.user, probes.service, probes.value, train.users, train.services)
    return successes, assign_slots(time, slot_starts), slot_starts

"""The estimators of the baselines that need time."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ...data.dataset import Dataset
from ...splitting.validation import split_validation
from ..fitted import FittedModel
from .by_slot import SlotPredictor, select_successes
from .estimator import Baseline, Settings, count_factors, make_rescaled_predictor, normalize_values


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class PairBaseline(Baseline):
    """A baseline whose `method` takes the training set and returns a `TemporalPredictor`."""

    needs_time = True

    def _fit_run(self, train: Dataset, seed: int) -> FittedModel:
        settings = self.get_hyperparameters(train.attribute)
        return FittedModel(settings, train.observations, self.method(train, **settings))


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TensorBaseline(Baseline):
    """A baseline whose `method` takes successful probes and their slot indices, and returns a function per slot."""

    needs_time = True

    def _fit_run(self, train: Dataset, seed: int) -> FittedModel:
        get_split = cache(partial(split_validation, train, seed, uses_time=True))

        def compute_error(settings: Settings, unit: float) -> float:
            fitting, validation = get_split()
            prediction = self._fit_tensor(fitting, seed, settings, {"unit": unit}).predict(validation)
            return float(np.nansum(np.abs(prediction - validation.rows.value)))

        settings, notes = self._resolve_settings(train, self.toolkit2 if train.is_wsdream2 else {}, compute_error)
        return self._fit_tensor(train, seed, settings, notes)

    def _fit_tensor(self, train: Dataset, seed: int, settings: Settings, notes: dict[str, float]) -> FittedModel:
        successes, slot, slot_starts = select_successes(train)
        unit = notes.get("unit", 1.0)
        functions = self._bind_seed(seed)(normalize_values(successes, unit), slot, **settings)
        predictors = [make_rescaled_predictor(predict, train.observations, unit) for predict in functions]
        parameter_count = count_factors(settings, *train.shape, len(slot_starts))
        predictor = SlotPredictor(slot_starts, predictors)
        return FittedModel(settings, train.observations, predictor, notes, parameter_count=parameter_count)

"""The estimator of a baseline. "auto" is the toolkit's value on WS-DREAM, and is tuned by validation elsewhere."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from ...data.dataset import Dataset
from ...data.observations import Observations
from ...lazy_callable import LazyCallable
from ...splitting.validation import split_holdout
from ...training.config import Monitor
from ...training.local_search import hill_climb
from ..base import Model, Runs
from ..fitted import FallbackPredictor, FittedModel
from ..protocols import PredictValues
from ..settings import AUTO, is_auto
from .by_slot import SlotPredictor, select_successes

# The candidates for each setting, on values whose mean is 1.
_CANDIDATES = {
    "penalty": (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300),
    "blend": (0.1, 0.3, 0.5, 0.7, 0.9),
    "step": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1),
    "pull": (0.1, 0.3, 1, 3, 10),
}
_VALIDATION_FRACTION = 0.1

PublishedSettings = Mapping[str, tuple[float, float]]  # for response time and for throughput
Settings = dict[str, Any]
ComputeError = Callable[[Settings, float], float]  # the validation error, from the settings and the unit


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Baseline(Model):
    """A baseline whose `method` takes observations and settings, and returns a function that predicts."""

    method: LazyCallable
    fixed: Mapping[str, Any] = field(default_factory=dict)  # the defaults that are never tuned
    toolkit: PublishedSettings = field(default_factory=dict)  # for dataset#1; elsewhere, the initial values for tuning
    toolkit2: PublishedSettings = field(default_factory=dict)  # for the slots of dataset#2
    always_tunes: bool = False  # the WS-DREAM toolkit lacks this baseline, so `toolkit` holds only initial values
    takes_seed: bool = False

    @property
    def hyperparameter_defaults(self) -> Settings:
        return {**self.fixed, **dict.fromkeys(self.toolkit, AUTO)}

    @property
    def modules(self) -> list[str]:
        return [*super().modules, self.method.module]

    def fit_candidate(self, runs: Runs, monitor: Monitor | None) -> list[FittedModel]:
        return [self._fit_run(train, seed) for train, seed in runs]

    def _fit_run(self, train: Dataset, seed: int) -> FittedModel:
        if train.sees_later_slots:
            return self._fit_each_slot(train, seed)
        observations = train.observations
        published = self.toolkit if train.is_like_wsdream else {}
        settings, notes = self._resolve_settings(train, published, partial(self._compute_error, observations, seed))
        predictor = self._fit_predictor(observations, seed, settings, notes.get("unit", 1.0))
        return FittedModel(
            settings, observations, predictor, notes, parameter_count=count_factors(settings, *train.shape)
        )

    def _fit_each_slot(self, train: Dataset, seed: int) -> FittedModel:
        """Fit each slot separately, with settings that are tuned on the largest slot."""
        successes, slot, slot_starts = select_successes(train)
        slots = [successes[slot == index] for index in range(len(slot_starts))]
        compute_error = partial(self._compute_error, max(slots, key=len), seed)
        settings, notes = self._resolve_settings(train, self.toolkit2 if train.is_wsdream2 else {}, compute_error)
        predictors = [self._fit_predictor(subset, seed, settings, notes.get("unit", 1.0)) for subset in slots]
        parameter_count = count_factors(settings, len(slots) * sum(train.shape))
        predictor = SlotPredictor(slot_starts, predictors)
        return FittedModel(settings, train.observations, predictor, notes, parameter_count=parameter_count)

    def _resolve_settings(
        self, train: Dataset, published: PublishedSettings, compute_error: ComputeError
    ) -> tuple[Settings, dict[str, float]]:
        """Resolve each "auto" from `published`, or by tuning if that is empty.

        Returns:
            The settings and the notes. After tuning, the note `unit` is the divisor of the values that they apply to.
        """
        settings = self.get_hyperparameters(train.attribute)
        column = 1 if published and train.attribute == "tp" else 0
        auto_names = [name for name in self.toolkit if is_auto(settings[name])]
        settings |= {name: (published or self.toolkit)[name][column] for name in auto_names}
        if not self.toolkit or (published and not self.always_tunes):
            return settings, {}
        unit = float(train.observations.value.mean()) or 1.0
        for name in auto_names:
            if name != "step" or self.always_tunes:  # the other baselines halve their step during training
                settings[name] = _tune_setting(name, settings, unit, compute_error)
        return settings, {"unit": unit}

    def _bind_seed(self, seed: int) -> LazyCallable:
        return self.method.bind(seed=seed) if self.takes_seed else self.method

    def _compute_error(self, observations: Observations, seed: int, settings: Settings, unit: float) -> float:
        fitting, validation = split_holdout(normalize_values(observations, unit), _VALIDATION_FRACTION, seed)
        predict = self._bind_seed(seed)(fitting, **settings)
        return float(np.abs(predict(validation.user, validation.service) - validation.value).sum())

    def _fit_predictor(self, train: Observations, seed: int, settings: Settings, unit: float) -> FallbackPredictor:
        predict = self._bind_seed(seed)(normalize_values(train, unit), **settings)
        return make_rescaled_predictor(predict, train, unit)


def count_factors(settings: Settings, *row_counts: int) -> int | None:
    """Count the parameters of factor matrices with `row_counts` rows, or return None if the model has no `rank`."""
    return settings["rank"] * sum(row_counts) if "rank" in settings else None


def normalize_values(observations: Observations, unit: float) -> Observations:
    """Divide the values by `unit`."""
    return observations if unit == 1 else replace(observations, value=observations.value / unit)


def make_rescaled_predictor(predict: PredictValues, train: Observations, unit: float) -> FallbackPredictor:
    """Make a picklable predictor that multiplies the output of `predict` by `unit`."""
    return FallbackPredictor(partial(_predict_rescaled, predict, unit), train)


def _predict_rescaled(predict: PredictValues, unit: float, user: np.ndarray, service: np.ndarray) -> np.ndarray:
    return unit * predict(user, service)


def _tune_setting(name: str, settings: Settings, unit: float, compute_error: ComputeError) -> float:
    candidates = _CANDIDATES[name]
    score_candidate = cache(lambda index: compute_error(settings | {name: candidates[index]}, unit))
    return candidates[hill_climb(score_candidate, len(candidates))]

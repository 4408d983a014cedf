"""Fitting an ensemble to a training set. Validation cells from that set select every hyperparameter."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from ..data.fallback import predict_fallback_medians
from ..data.features import VALUE_FEATURES, fit_feature_encoders
from ..data.observations import Observations
from ..inference.calibration import compute_conformal_scale
from ..inference.ensemble import Ensemble, summarize_outputs
from ..inference.scaling import TargetScaler
from ..splitting.validation import split_holdout
from . import loop_cache
from .config import Monitor, TrainingConfig
from .local_search import get_coarse_indices, get_middle_indices, hill_climb, search_coarse_to_fine
from .trainer import TrainingRun, count_parameters, train_networks, train_with_callbacks

log = logging.getLogger(__name__)

_MIN_SEARCH_GAIN = 0.025  # on large data, a smaller relative gain in validation error does not justify another fit
_MAX_MEMBER_ERROR_RATIO = 1.03  # to the best validation error, for a network of another decay to join the ensemble
_CALIBRATION_NETWORKS_PER_FOLD = 3


@dataclass(frozen=True)
class TrainingResult:
    """A trained ensemble, its trainable parameter count, and the history of one network if it was monitored."""

    ensemble: Ensemble
    parameter_count: int
    history: Sequence[dict[str, float]]


def fit_ensembles(
    training_sets: Sequence[tuple[Observations, int]], config: TrainingConfig, monitor: Monitor | None = None
) -> list[TrainingResult]:
    """Fit one ensemble to each (observations, seed) of `training_sets`. A GPU trains those of equal size together."""
    cell_count = len(training_sets[0][0])
    log.info(f"Training on {cell_count:,} cells, for up to {config.epochs} epochs in batches of {config.batch_size}.")
    fitters = [_EnsembleFitter(observations, config, seed, monitor) for observations, seed in training_sets]
    get_initial_indices = get_coarse_indices if config.refit else get_middle_indices
    runs = []
    for fitter in fitters:
        for decay_index in get_initial_indices(len(config.decays)):
            runs += fitter.add_validation_runs(decay_index)
    # Without a search for the weight decay, the callbacks observe the first network that is trained.
    if not (monitor and monitor.callbacks and len(config.decays) == 1):
        train_networks(runs, config, monitor.on_epoch if monitor else None)
    return [fitter.fit() for fitter in fitters]


class _EnsembleFitter:
    """Fit one training set: select weight decay and epoch count by cross-validation, then train the ensemble."""

    def __init__(self, observations: Observations, config: TrainingConfig, seed: int, monitor: Monitor | None) -> None:
        self.observations, self.config, self.monitor = observations, config, monitor
        self.scaler = TargetScaler.from_values(observations.value, config.scaling, config.clip)
        self.encoders = fit_feature_encoders(observations, config.feature_names, config.fields)
        folds = [split_holdout(observations, config.validation, seed, fold) for fold in range(config.folds)]
        self.folds = [folds[0], *((train, validation) for train, validation in folds[1:] if len(validation))]
        self.validation_values = np.concatenate([validation.value for _, validation in self.folds])
        self.validation_runs: dict[int, list[TrainingRun]] = {}  # by index in `config.decays`; one run for each fold
        self.seed_rng = np.random.default_rng([seed, 2])
        self.initial_model = None
        # Building a network would take as long as training it. One that reads the cells must not see another fold's.
        if config.share_initial_weights and config.refit and set(VALUE_FEATURES).isdisjoint(config.feature_names):
            self.initial_model = loop_cache.build_model(config, observations, self.encoders, self._draw_seed())

    def add_validation_runs(self, decay_index: int) -> list[TrainingRun]:
        """Create, record and return an untrained run for each fold, with `config.decays[decay_index]`."""
        self.validation_runs[decay_index] = self._create_fold_runs(decay_index)
        if self.monitor:
            self.validation_runs[decay_index][0].history = []
        return self.validation_runs[decay_index]

    def fit(self) -> TrainingResult:
        """Finish the search for the weight decay, then train and calibrate the members."""
        if self.config.refit:  # data this small has cheap fits and noisy errors
            best_index = search_coarse_to_fine(self._evaluate_decay, len(self.config.decays))
        else:
            best_index = hill_climb(self._evaluate_decay, len(self.config.decays), _MIN_SEARCH_GAIN)
        if self.monitor and self.monitor.callbacks:
            self._apply_callbacks(best_index, self.monitor.callbacks)
        config, best_runs = self.config, self.validation_runs[best_index]
        epochs = round(float(np.median([run.best_epoch for run in best_runs])))

        if config.refit:
            members = self._train_on_all_cells(best_index, epochs)
            needs_more_runs = len(self.validation_values) and not config.share_initial_weights
            count = min(config.members, _CALIBRATION_NETWORKS_PER_FOLD) if needs_more_runs else 1
            calibration_runs = self._extend_calibration_runs([best_runs], count, best_index)
        else:
            # The members themselves are calibrated, so none may train on the validation cells.
            max_error = _MAX_MEMBER_ERROR_RATIO * self._evaluate_decay(best_index)
            runners_up = [
                runs
                for index, runs in self.validation_runs.items()
                if index != best_index and self._evaluate_decay(index) <= max_error
            ]
            candidates = [best_runs, *runners_up][: config.members]
            calibration_runs = self._extend_calibration_runs(candidates, config.members, best_index)
            members = [runs[0] for runs in calibration_runs]

        summaries = [
            summarize_outputs([run.validation_outputs for run in fold_runs], self.scaler)
            for fold_runs in zip(*calibration_runs, strict=True)
        ]
        summary = np.concatenate(summaries)
        targets = self.scaler.transform(self.validation_values)
        ensemble = Ensemble(
            members=[loop_cache.create_network(config, member.model, member.train) for member in members],
            scaler=self.scaler,
            observations=self.observations,
            encoders=self.encoders,
            conformal_scale=compute_conformal_scale(summary, targets) if summary.shape[1] > 1 else None,
            notes={
                "epochs": epochs,
                "decay": config.decays[best_index],
                "learning_rate": float(f"{members[0].learning_rate:.6g}"),
                "patience": config.patience,
                "epoch_seconds": float(np.median(members[0].epoch_seconds)),
                **self._compute_validation_errors(summary[:, 0]),
            },
        )
        return TrainingResult(ensemble, count_parameters(members), best_runs[0].history or ())

    def _apply_callbacks(self, decay_index: int, callbacks: Sequence[Any]) -> None:
        """Train the first fold of `decay_index` under `callbacks`, and make all other networks follow it."""
        first, *others = runs = self.validation_runs[decay_index]
        first.history = []
        config = train_with_callbacks(first, self.config, callbacks)
        if config != self.config:
            self.config, self.validation_runs = config, {decay_index: runs}
            train_networks(others, config)
        else:
            train_networks([run for run in others if not run.best_epoch], config)

    def _train_on_all_cells(self, decay_index: int, epochs: int) -> list[TrainingRun]:
        """Train `config.members` networks for exactly `epochs` epochs, with no validation set."""
        no_cells = self.observations[np.arange(0)]
        runs = [self._create_run(self.observations, no_cells, decay_index) for _ in range(self.config.members)]
        log.info(f"Training {len(runs)} network(s) on all {len(self.observations):,} cells, for {epochs} epochs.")
        train_networks(runs, replace(self.config, epochs=epochs, patience=None))
        return runs

    def _extend_calibration_runs(
        self, trained: list[list[TrainingRun]], count: int, decay_index: int
    ) -> list[list[TrainingRun]]:
        """Extend `trained` to `count` networks a fold. One network's errors would overstate an ensemble's."""
        added = [self._create_fold_runs(decay_index) for _ in range(count - len(trained))]
        if added:
            log.info(f"Training {len(added) * len(self.folds)} more network(s) with that weight decay.")
            train_networks([run for runs in added for run in runs], self.config)
        return [*trained, *added]

    def _create_fold_runs(self, decay_index: int) -> list[TrainingRun]:
        return [self._create_run(*fold, decay_index, self.initial_model) for fold in self.folds]

    def _create_run(
        self, train: Observations, validation: Observations, decay_index: int, initial_model: keras.Model | None = None
    ) -> TrainingRun:
        weight_decay = self.config.decays[decay_index]
        return TrainingRun(
            train, validation, self.scaler, self.encoders, self._draw_seed(), weight_decay, initial_model
        )

    def _draw_seed(self) -> int:
        return int(self.seed_rng.integers(2**31))

    def _evaluate_decay(self, decay_index: int) -> float:
        """Return the total validation error of `config.decays[decay_index]`, training its runs on first use."""
        if decay_index not in self.validation_runs:
            log.info("Trying a weight decay of %g.", self.config.decays[decay_index])
            train_networks(self.add_validation_runs(decay_index), self.config)
        return sum(run.best_error * len(run.validation) for run in self.validation_runs[decay_index])

    def _compute_validation_errors(self, predicted_targets: np.ndarray) -> dict[str, float]:
        """Compute the validation MAE of the model and of two median baselines. Saved models store these keys."""
        if not len(self.validation_values):
            return {}
        predictions = {
            "held_out_mae": [self.scaler.inverse_transform(predicted_targets)],
            "global_median_mae": [np.full(len(validation), np.median(train.value)) for train, validation in self.folds],
            "service_median_mae": [
                predict_fallback_medians(train, validation.user, validation.service) for train, validation in self.folds
            ],
        }
        errors = {
            name: float(np.abs(np.concatenate(parts) - self.validation_values).mean())
            for name, parts in predictions.items()
        }
        return {"held_out_cells": len(self.validation_values), **errors}

"""Training GCF+'s networks for the next probe: each probe is an example, with the history that it had."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...data.features import fit_feature_encoders
from ...data.observations import Observations
from ...inference.calibration import compute_conformal_scale
from ...inference.ensemble import summarize_outputs
from ...inference.numpy_network import NumpyNetwork
from ...monitoring.history_ensemble import HistoryEnsemble, make_network_inputs
from ...monitoring.history_features import FeatureConfig, HistoryFeatures
from ...monitoring.timeline import Timeline
from ...training.config import Monitor, TrainingConfig
from ...training.trainer import TrainingRun, count_parameters, train_networks, train_with_callbacks

log = logging.getLogger(__name__)

MAX_EXAMPLES = 4_000_000  # examples. Further probes still count as history
_VALIDATION_FRACTION, _MAX_VALIDATION_EXAMPLES = 0.03, 30_000
_FOLD_COUNT = 8
_ID_DROPOUT = 0.02  # the fraction of examples that train the embedding of an unknown id
_CHUNK_SIZE = 2**16


@dataclass(frozen=True, eq=False)
class _Examples(Observations):
    """A value is NaN where the probe failed."""

    history: np.ndarray = field(kw_only=True)

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return make_network_inputs(self.user, self.service, self.shape) | {"history": self.history}


@dataclass(frozen=True)
class HistoryTrainingResult:
    """The trained history networks, and what their training measured."""

    ensemble: HistoryEnsemble
    notes: dict[str, float]  # the MAE on the validation probes, which also calibrate the intervals
    parameter_count: int
    epoch_count: int
    history: Sequence[dict[str, float]]  # of the first network, if it was monitored


def train_history_ensemble(
    timeline: Timeline,
    observations: Observations,
    feature_config: FeatureConfig,
    config: TrainingConfig,
    seed: int,
    monitor: Monitor | None = None,
) -> HistoryTrainingResult:
    """Train `config.members` networks on the probes of `timeline`."""
    rng, scaler = np.random.default_rng([seed, 4]), feature_config.scaler
    fitting, validation = _make_examples(timeline, observations, feature_config, rng)
    log.info(f"Training {config.members} network(s) on {len(fitting):,} probes and their history.")
    config = replace(config, build=config.build.bind(width=fitting.history.shape[1], slots=len(feature_config.slots)))
    encoders = fit_feature_encoders(observations, ())
    runs = [
        TrainingRun(fitting, validation, scaler, encoders, int(member_seed), config.decays[0])
        for member_seed in rng.integers(2**31, size=config.members)
    ]
    runs[0].history = [] if monitor else None
    if monitor and monitor.callbacks:
        config = train_with_callbacks(runs[0], config, monitor.callbacks)
    train_networks([run for run in runs if not run.best_epoch], config)

    summary = summarize_outputs([run.validation_outputs[:, :-1] for run in runs], scaler)
    members = [NumpyNetwork.from_keras(run.model) for run in runs]
    conformal_scale = compute_conformal_scale(summary, scaler.transform(validation.value))
    errors = np.abs(scaler.inverse_transform(summary[:, 0]) - validation.value)
    return HistoryTrainingResult(
        ensemble=HistoryEnsemble(members, feature_config, observations.shape, conformal_scale),
        notes={"held_out_probe_mae": float(errors.mean())} if len(validation) else {},
        parameter_count=count_parameters(runs),
        epoch_count=config.epochs,
        history=runs[0].history or (),
    )


def _make_examples(
    timeline: Timeline, observations: Observations, feature_config: FeatureConfig, rng: np.random.Generator
) -> list[_Examples]:
    if feature_config.sees_later_slots:
        is_validation = rng.random(len(timeline)) < min(_VALIDATION_FRACTION, _MAX_VALIDATION_EXAMPLES / len(timeline))
    else:
        is_validation = timeline.time >= max(
            np.quantile(timeline.time, 1 - _VALIDATION_FRACTION, method="lower"), timeline.distinct_times[1]
        )
    subsets = [
        np.sort(rng.permutation(np.flatnonzero(mask))[:limit])
        for mask, limit in (
            (~is_validation, MAX_EXAMPLES),
            (is_validation & ~timeline.is_failure, _MAX_VALIDATION_EXAMPLES),
        )
    ]
    rows = np.concatenate(subsets)
    # With later slots visible, a probe would be in its own history, so its features use only the other folds.
    fold = (
        rng.integers(_FOLD_COUNT, size=len(timeline))
        if feature_config.sees_later_slots
        else np.zeros(len(timeline), int)
    )
    history = np.empty(0)
    for fold_index in np.unique(fold[rows]):
        features = HistoryFeatures(
            timeline[fold != fold_index] if feature_config.sees_later_slots else timeline, feature_config
        )
        indices = np.flatnonzero(fold[rows] == fold_index)
        for start in range(0, len(indices), _CHUNK_SIZE):
            part = indices[start : start + _CHUNK_SIZE]
            chunk_features = features(
                timeline.user[rows[part]], timeline.service[rows[part]], timeline.time[rows[part]]
            )
            # At full precision these would be half of all the memory in use.
            history = history if len(history) else np.empty((len(rows), chunk_features.shape[1]), "float16")
            history[part] = chunk_features

    train_count = len(subsets[0])
    user, service = timeline.user[rows], timeline.service[rows]
    for ids in user, service:
        ids[:train_count][rng.random(train_count) < _ID_DROPOUT] = -1
    parts = (
        (slice(train_count), history[:train_count]),
        (slice(train_count, None), history[train_count:].astype("float32")),
    )
    return [
        _Examples(
            user[part],
            service[part],
            timeline.value[rows[part]],
            observations.users,
            observations.services,
            history=features,
        )
        for part, features in parts
    ]

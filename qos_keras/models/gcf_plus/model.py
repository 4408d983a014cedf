"""GCF+ as a model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import runtime
from ...data.dataset import Dataset
from ...errors import InputError
from ...inference.scaling import TargetScaler
from ...lazy_callable import LazyCallable
from ...monitoring.history_ensemble import GapFiller
from ...monitoring.history_features import FeatureConfig
from ...monitoring.nowcast import Nowcast
from ...monitoring.timeline import Timeline
from ...training.config import Monitor, TrainingConfig
from ..base import Runs
from ..fitted import FittedModel
from ..neural import NeuralModel
from ..settings import AUTO, is_auto

if TYPE_CHECKING:
    from .history_training import HistoryTrainingResult

# The search starts at the two in the middle, which lie close so that both are often good enough for the ensemble.
DECAYS = (0.01, 0.03, 0.1, 0.3, 0.7, 1.1, 2.5, 6.0, 15.0, 40.0)
_UNSUPPORTED_SETTINGS = ("max_epochs", "patience", "stop_on", "scaling")
_STATIC_NETWORK_SETTINGS = ("noise", "context", "fields", "validation")  # which the networks on history lack
_ARCHITECTURE_SETTINGS = ("latent", "layers", "components", "product")
ENOUGH = 20_000  # probes to train networks on history. Plain statistics do better on fewer
_MIN_TIMESTAMPS = 6  # the latest is held out, and the first has no history
MANY_PAIRS = 200_000
# The number of examples that a history network sees over all its epochs.
_GAP_FILLING_BUDGET, _FORECAST_BUDGET = 44_000_000, 15_000_000


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GcfPlusModel(NeuralModel):
    """An ensemble on log values, with a falling rate in place of early stopping. It always adapts to the data."""

    @property
    def recipe(self) -> str:
        return "adaptive"

    @property
    def hyperparameter_defaults(self) -> dict[str, Any]:
        defaults = {
            name: value for name, value in super().hyperparameter_defaults.items() if name not in _UNSUPPORTED_SETTINGS
        }
        return defaults | {"decay": AUTO, "history": True}

    @property
    def uses_time(self) -> bool:
        return self.settings["history"] is not False

    def fit_candidate(self, runs: Runs, monitor: Monitor | None) -> list[FittedModel]:
        timelines = [
            Timeline.from_probes(train.probes) if train.probes and self._uses_history(train) else None
            for train, _ in runs
        ]
        if not any(timeline and len(timeline) > len(timeline.pair_starts) for timeline in timelines):
            fits = super().fit_candidate(runs, monitor)
            return [replace(fitted, settings=fitted.settings | {"history": False}) for fitted in fits]
        return [
            self._fit_with_history(*run, timeline, monitor)
            for run, timeline in zip(runs, timelines, strict=True)
            if timeline
        ]

    def _uses_history(self, train: Dataset) -> bool:
        times = train.probes.time if train.probes else None
        return bool(self.settings["history"] and times is not None and np.ptp(times) > 0)

    def _fit_with_history(self, train: Dataset, seed: int, timeline: Timeline, monitor: Monitor | None) -> FittedModel:
        if train.sees_later_slots:
            return self._fit_gap_filler(train, seed, timeline, monitor)
        # The static networks predict only the pairs without a probe, so two suffice on large data.
        is_large = len(train) > MANY_PAIRS and is_auto(self.settings["members"])
        static_model = self._override({"members": 2}) if is_large else self
        (static,) = NeuralModel.fit_candidate(static_model, [(train, seed)], monitor)
        assert static.ensemble and static.parameter_count
        nowcast = Nowcast.from_dataset(static.ensemble, train, timeline, predicts_next_probe=True)
        has_enough_history = (
            len(timeline) >= ENOUGH
            and len(timeline.distinct_times) >= _MIN_TIMESTAMPS
            and len(timeline) >= 1.5 * len(timeline.pair_starts)
        )
        if not has_enough_history:
            return replace(static, predictor=nowcast)
        result, _ = self._train_history_ensemble(train, seed, timeline, sees_later_slots=False, monitor=None)
        return replace(
            static,
            predictor=nowcast.with_history_ensemble(result.ensemble),
            notes=static.notes | result.notes,
            parameter_count=static.parameter_count + result.parameter_count,
        )

    def _fit_gap_filler(self, train: Dataset, seed: int, timeline: Timeline, monitor: Monitor | None) -> FittedModel:
        for name in _STATIC_NETWORK_SETTINGS:
            if self.overrides.get(name) and not is_auto(self.overrides[name]):
                raise InputError(f"{self.name}: slot by slot, it has no use for {name}. Remove that setting.")
        result, settings = self._train_history_ensemble(train, seed, timeline, sees_later_slots=True, monitor=monitor)
        return FittedModel(
            settings={name: value for name, value in settings.items() if name not in _STATIC_NETWORK_SETTINGS},
            observations=train.observations,
            predictor=GapFiller(result.ensemble, timeline),
            notes=result.notes,
            parameter_count=result.parameter_count,
            epoch_logs=result.history,
        )

    def _train_history_ensemble(
        self, train: Dataset, seed: int, timeline: Timeline, sees_later_slots: bool, monitor: Monitor | None
    ) -> tuple[HistoryTrainingResult, dict[str, Any]]:
        """Train the history networks, and return them with their resolved settings."""
        runtime.start_keras()
        from .history_training import MAX_EXAMPLES, train_history_ensemble

        example_count, config = min(len(timeline), MAX_EXAMPLES), self.make_training_config(train)
        max_epochs = min(12 * max(ENOUGH // example_count, 1), 400)  # fewer probes need as many steps
        budget = _GAP_FILLING_BUDGET if sees_later_slots else _FORECAST_BUDGET
        adapted: dict[str, Any] = {
            "epochs": int(np.clip(budget // example_count, 4, max_epochs)),
            "batch_size": int(np.clip(2 ** round(np.log2(example_count / 1000)), 128, 1024)),
            "members": 2 if example_count > 200_000 else 4,
            "decay": float(f"{min(3.0, 50_000 / example_count):.2g}"),
        }
        settings: dict[str, Any] = {
            name: adapted.get(name) if is_auto(value) else value
            for name, value in self.get_hyperparameters(train.attribute).items()
        }
        config = replace(
            config,
            build=LazyCallable("qos_keras.models.gcf_plus.networks:build_history_network").bind(
                **{name: settings[name] for name in _ARCHITECTURE_SETTINGS}
            ),
            loss=LazyCallable("qos_keras.models.gcf_plus.losses:make_failure_loss").bind(value_loss=config.loss),
            decays=(settings["decay"],),
            feature_names=(),
            **{name: settings[name] for name in ("epochs", "batch_size", "members")},
        )
        scaler = TargetScaler.from_values(timeline.value[~timeline.is_failure], "log", config.clip)
        feature_config = FeatureConfig.from_timeline(timeline, scaler, sees_later_slots, settings["history"] is True)
        result = train_history_ensemble(timeline, train.observations, feature_config, config, seed, monitor)
        settings["epochs"] = result.epoch_count
        return result, {name: value for name, value in settings.items() if value is not None}

    def make_training_config(self, train: Dataset) -> TrainingConfig:
        config, settings = super().make_training_config(train), self.settings
        decay_factor = min(1.0, 100_000 / len(train))  # more cells need less
        scaled_decays = tuple(float(f"{decay_factor * decay:.2g}") for decay in DECAYS)
        return replace(
            config,
            loss=LazyCallable("qos_keras.models.gcf_plus.losses:make_loss").bind(
                point=config.loss, on_values=settings["on_values"]
            ),
            patience=None,
            monitor_targets=True,
            cosine=True,
            decays=scaled_decays if is_auto(settings["decay"]) else (settings["decay"],),
        )

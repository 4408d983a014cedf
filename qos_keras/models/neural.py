"""The estimator of a Keras network: it turns settings into a `TrainingConfig`, and trains."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from .. import runtime
from ..data.dataset import Dataset
from ..data.features import CONTEXT
from ..data.observations import Observations
from ..errors import InputError
from ..inference.scaling import clip_outliers
from ..lazy_callable import LazyCallable
from ..training.config import Monitor, TrainingConfig
from ..training.stopping import StoppingRule
from .base import Model, Runs
from .fitted import EnsemblePredictor, FittedModel
from .settings import AUTO, Constraint, is_auto, make_choice_constraint

log = logging.getLogger(__name__)

LOSSES = {
    "mae": LazyCallable("keras.losses:MeanAbsoluteError"),
    "mse": LazyCallable("keras.losses:MeanSquaredError"),
    "huber": LazyCallable("keras.losses:Huber"),
}
OPTIMIZERS = {
    name.lower(): LazyCallable(f"keras.optimizers:{name}") for name in ("Adam", "AdamW", "SGD", "RMSprop", "Adagrad")
}

# The GCF paper's training settings, which other models override.
PAPER_SETTINGS: dict[str, Any] = {
    "loss": "mse",
    "optimizer": "adam",
    "learning_rate": 0.001,
    "batch_size": 256,
    "epochs": AUTO,
    "max_epochs": 80,
    "patience": 40,
    "stop_on": "mae",
    "validation": 0.05,
    "scaling": "raw",
    "clip": False,
}
STOPPING = ("max_epochs", "patience", "stop_on")
_ADAPTIVE_SETTINGS = ("batch_size", "max_epochs", "patience", "validation", "members")


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class NeuralModel(Model):
    """A function that builds a Keras network, and the settings for training it."""

    build: LazyCallable
    architecture: Mapping[str, Any] = field(default_factory=dict)  # the defaults of `build`, which resolves any AUTO
    throughput: Mapping[str, Any] = field(default_factory=dict)  # the defaults that differ for throughput
    training: Mapping[str, Any] = field(default_factory=dict)  # merged into PAPER_SETTINGS
    losses: Mapping[str, LazyCallable] = field(default_factory=dict)  # merged into LOSSES
    optimizers: Mapping[str, LazyCallable] = field(default_factory=dict)  # merged into OPTIMIZERS
    stopping: StoppingRule | None = None  # resolves `patience` and `max_epochs`
    feature_names: tuple[str, ...] = ()  # the features of ids that `build` takes
    sums_loss: bool = False  # the learning rate assumes a loss that is summed over the batch
    can_pad_width: bool = False  # as in `TrainingConfig`
    preferred_fields: tuple[str, ...] = ()  # the only context fields to use, if the data has any of them

    uses_keras = True

    @property
    def hyperparameter_defaults(self) -> dict[str, Any]:
        training = dict(PAPER_SETTINGS)
        if set(self.feature_names) & set(CONTEXT):
            training |= {"context": True, "fields": AUTO}
        training |= self.training
        if self.recipe == "adaptive":
            training |= {name: AUTO for name in _ADAPTIVE_SETTINGS if name in training}
            training |= {"scaling": AUTO, "clip": True}
        elif not is_auto(self.overrides.get("epochs", AUTO)):
            training["validation"] = 0.0
        if self.stopping:
            training |= {"max_epochs": AUTO, "patience": AUTO}
        return {**self.architecture, **dict.fromkeys(self.throughput, AUTO), **training}

    @property
    def initial_settings(self) -> dict[str, Any]:
        """The training settings before they are adapted to the data."""
        settings = PAPER_SETTINGS | dict(self.training)
        # A custom loss, such as a relative error, may need unscaled values.
        if self.recipe == "adaptive" and settings["scaling"] == "raw" and isinstance(self.settings["loss"], str):
            settings["scaling"] = "log"
        return settings

    @property
    def is_network(self) -> bool:
        return True

    @property
    def modules(self) -> list[str]:
        callables = self.build, *self.losses.values(), *self.optimizers.values()
        backend = f"qos_keras.training.backends.{runtime.get_backend()}_backend"
        return [*super().modules, "qos_keras.training.fit", backend, *(function.module for function in callables)]

    def get_hyperparameters(self, attribute: str) -> dict[str, Any]:
        settings = super().get_hyperparameters(attribute)
        defaults = self.throughput if attribute == "tp" else self.architecture
        return settings | {name: defaults[name] for name in self.throughput if is_auto(settings[name])}

    def get_explicit_settings(self, attribute: str) -> dict[str, Any]:
        """Return the hyperparameters that are not "auto"."""
        return {name: value for name, value in self.get_hyperparameters(attribute).items() if not is_auto(value)}

    def get_constraint(self, name: str) -> Constraint:
        if name not in ("loss", "optimizer"):
            return super().get_constraint(name)
        choices = {**LOSSES, **self.losses} if name == "loss" else {**OPTIMIZERS, **self.optimizers}
        is_keras_object = callable if name == "loss" else _is_optimizer
        by_name = make_choice_constraint(choices)
        return Constraint(
            f"{by_name.description}, or a Keras {name}", lambda value: by_name.accepts(value) or is_keras_object(value)
        )

    def check_settings(self) -> None:
        self._check_exclusive("epochs", STOPPING)
        if self._is_overridden("fields") and not self.settings["context"]:
            raise InputError(f"{self.name}: fields needs context=true. Received: context=false")
        if _is_optimizer(optimizer := self.overrides.get("optimizer")):
            from .model_validation import check_optimizer

            check_optimizer(optimizer, self._is_overridden("learning_rate"))

    def check_data(self, data: Dataset) -> None:
        for candidate in self.list_candidates():
            candidate.select_fields(data)

    def make_training_config(self, train: Dataset) -> TrainingConfig:
        """Make the configuration for `train`, resolving each "auto" that depends only on its size."""
        explicit = self.get_explicit_settings(train.attribute)
        settings = self.initial_settings | explicit
        has_fixed_epochs = "epochs" in explicit
        config = TrainingConfig(
            build=self.build.bind(**{name: explicit[name] for name in self.architecture if name in explicit}),
            optimizer=self._make_factory({**OPTIMIZERS, **self.optimizers}, settings["optimizer"]),
            loss=self._make_factory({**LOSSES, **self.losses}, settings["loss"]),
            learning_rate=self._get_learning_rate(settings),
            scaling=settings["scaling"],
            clip=settings["clip"],
            batch_size=settings["batch_size"],
            epochs=settings["epochs" if has_fixed_epochs else "max_epochs"],
            patience=None if has_fixed_epochs else settings["patience"],
            monitor_rmse=settings["stop_on"] == "mae+rmse",
            validation=settings["validation"],
            summed=self.sums_loss or getattr(settings["loss"], "reduction", None) == "sum",
            can_pad_width=self.can_pad_width,
            penalty=settings.get("penalty", 0.0),
            members=settings.get("members", 1),
            feature_names=self.feature_names,
            fields=self.select_fields(train),
        )
        fixed_names = {*explicit, "epochs"} if "max_epochs" in explicit else set(explicit)
        if self.recipe == "adaptive":
            config = config.adapt_to_data(train.observations, fixed_names)
        if config.patience and self.stopping and self.stopping.is_applicable(self.recipe, train.attribute):
            config = self.stopping.apply(config, len(train.observations), fixed_names)
        return config

    def select_fields(self, train: Dataset) -> tuple[str, ...]:
        """Select the context fields of `train` that the network receives."""
        if not self.settings.get("context"):
            return ()
        available = tuple(dict.fromkeys([*train.users, *train.services]))
        requested = self.settings.get("fields", ())
        if is_auto(requested):
            return tuple(name for name in available if name.lower() in self.preferred_fields) or available
        if unknown := [name for name in requested if name not in available]:
            raise InputError(
                f"{self.name}: the context has no field {unknown[0]!r}. It has: {', '.join(available) or 'none'}."
            )
        return requested

    def fit_candidate(self, runs: Runs, monitor: Monitor | None) -> list[FittedModel]:
        runtime.start_keras()
        configs = [self.make_training_config(train) for train, _ in runs]
        if len(set(configs)) == 1:
            return self.train_runs(runs, configs[0], monitor)
        return [self.train_runs([run], config, monitor)[0] for run, config in zip(runs, configs, strict=True)]

    def train_runs(self, runs: Runs, config: TrainingConfig, monitor: Monitor | None) -> list[FittedModel]:
        """Train one ensemble for each run, all with the same `config`."""
        from ..training.fit import fit_ensembles

        if monitor and monitor.on_epoch:
            config = replace(config, folds=1, refit=False)  # a learning curve describes a single network
        training_sets = [
            (train.observations if self.recipe == "paper" else _clip_observations(train.observations), seed)
            for train, seed in runs
        ]
        fitted_models = []
        for (train, _), result in zip(runs, fit_ensembles(training_sets, config, monitor), strict=True):
            resolved, notes = _split_training_results(config, result.ensemble.notes)
            settings = {
                name: resolved.get(name, value)
                for name, value in self.get_hyperparameters(train.attribute).items()
                if config.patience or name not in STOPPING
            }
            ensemble = replace(result.ensemble, observations=train.observations, notes=notes)
            fitted = FittedModel(
                settings=self._resolve_architecture(settings, ensemble.members[0].model),
                observations=train.observations,
                predictor=EnsemblePredictor(ensemble),
                notes=notes,
                ensemble=ensemble,
                parameter_count=result.parameter_count,
                epoch_logs=result.history,
            )
            fitted_models.append(fitted)
        return fitted_models

    def _resolve_architecture(self, settings: dict[str, Any], network: Any) -> dict[str, Any]:
        """Return `settings` with each "auto" that `build` resolved, as read from the Keras `network`."""
        return settings

    def _is_overridden(self, name: str) -> bool:
        return not is_auto(self.overrides.get(name, AUTO))

    def _check_exclusive(self, name: str, alternatives: Sequence[str]) -> None:
        if self._is_overridden(name) and any(map(self._is_overridden, alternatives)):
            raise InputError(
                f"{self.name}: give {name}, or {' and '.join(alternatives)}, but not both. Received: {self!r}"
            )

    def _make_factory(self, factories: Mapping[str, LazyCallable], value: Any) -> LazyCallable | None:
        """Make the factory of a loss or an optimizer, from its name in `factories` or from the object itself."""
        if isinstance(value, str):
            return factories.get(value)
        return LazyCallable(f"{self.code_token}-{id(value)}", function=partial(_clone_if_optimizer, value))

    def _get_learning_rate(self, settings: Mapping[str, Any]) -> float | None:
        """Return the learning rate, or None to keep that of the user's optimizer object."""
        is_named_optimizer = settings["optimizer"] in (*OPTIMIZERS, *self.optimizers)
        return settings["learning_rate"] if is_named_optimizer or self._is_overridden("learning_rate") else None


def _split_training_results(
    config: TrainingConfig, results: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the resolved settings, under their stored names, and the remaining `results` as notes."""
    settings = {
        "batch_size": config.batch_size,
        "max_epochs": config.epochs,
        "epochs": config.epochs,
        "patience": config.patience,
        "validation": config.validation,
        "members": config.members,
        "learning_rate": config.learning_rate,
        "scaling": config.scaling,
        "decay": config.decays[0],
        "fields": config.fields,
    }
    notes = {name: value for name, value in results.items() if name not in settings}
    return {name: results.get(name, value) for name, value in settings.items()}, notes


def _clip_observations(observations: Observations) -> Observations:
    """Clip outliers, which would dominate the validation error that model selection uses."""
    clipped = clip_outliers(observations.value)
    if outlier_count := int((clipped < observations.value).sum()):
        log.warning(
            f"{outlier_count:,} pair(s) lie far above all others, at up to {observations.value.max():g}. Training "
            f"takes them as {clipped.max():g}; scores and rankings take them as they were measured."
        )
    return replace(observations, value=clipped)


def _is_optimizer(value: Any) -> bool:
    return "keras" in sys.modules and isinstance(value, sys.modules["keras"].Optimizer)


def _clone_if_optimizer(value: Any) -> Any:
    """Copy an optimizer, as it holds state that training loops must not share."""
    return type(value).from_config(value.get_config()) if _is_optimizer(value) else value

"""The estimator of a custom model: a factory that returns a Keras model, or an object with `fit` and `predict`."""

import hashlib
import inspect
import os
import pkgutil
import sys
import uuid
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from .. import runtime
from ..data.dataset import Dataset
from ..data.features import FEATURE_NAMES, TRAIN, encode_features, fit_feature_encoders
from ..errors import InputError
from ..lazy_callable import LazyCallable
from ..splitting.validation import split_holdout
from ..tracebacks import describe_error, note_error_location
from ..training.compilation_timer import count_as_compilation
from ..training.config import Monitor, TrainingConfig
from .base import Model, Runs
from .fitted import FallbackPredictor, FittedModel
from .neural import PAPER_SETTINGS, NeuralModel
from .notation import to_json_value
from .settings import AUTO, COMMON_SETTINGS, Constraint, infer_constraint, is_auto

_COMPILE_SETTINGS = ("loss", "optimizer", "learning_rate")
_WEIGHT = "auxiliary_weight"
_OBJECT_VALIDATION = PAPER_SETTINGS["validation"]  # the validation fraction of an object with `fit` and `predict`


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CustomModel(Model):
    """A user's factory. Whether a function returns a Keras model is known only once it has been called."""

    factory: Callable[..., Any] | None  # None if `name` is its import path
    qualified_name: str  # where the factory was defined, which pickling may lose
    parameters: Mapping[str, Any]  # the factory's settings, with their defaults
    seed_parameter: str | None
    trains_itself: bool  # the factory is a class with `fit` and `predict`, so it has no training settings
    template: NeuralModel  # trains the factory's result if that is a Keras model
    instance_id: str  # distinguishes this code from a notebook's later definition under the same name

    uses_keras = True

    @property
    def hyperparameter_defaults(self) -> dict[str, Any]:
        if self.trains_itself:
            return dict(self.parameters)
        training = self.make_neural_model().hyperparameter_defaults | dict.fromkeys(_COMPILE_SETTINGS, AUTO)
        training[_WEIGHT] = 1.0
        return {**self.parameters, **training, **self.parameters}  # the factory's come first, and take precedence

    @property
    def is_network(self) -> bool:
        return not self.trains_itself

    @property
    def takes_epochs(self) -> bool:
        return self.is_network and "epochs" not in self.parameters

    @property
    def modules(self) -> list[str]:
        return [module for module in super().modules + self.template.modules if module != self.template.build.module]

    @property
    def files(self) -> list[Path]:
        module = getattr(self.factory, "__module__", "") if self.factory else self.template.build.module
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        return [path] if module != "__main__" and path.parent == Path.cwd() else []

    def make_neural_model(self) -> NeuralModel:
        """Make the estimator that trains the factory's network. It gets none of the factory's own settings."""
        excluded = {*self.parameters, _WEIGHT}
        overrides = {
            name: value for name, value in self.overrides.items() if name not in excluded and not is_auto(value)
        }
        return replace(self.template, overrides=overrides, code_token=self.code_token)

    def get_constraint(self, name: str) -> Constraint:
        if name in self.parameters:
            return infer_constraint(self.parameters[name])
        return self.template.get_constraint(name)

    def check_settings(self) -> None:
        if missing := [name for name in self.parameters if self.settings[name] is inspect.Parameter.empty]:
            raise InputError(f"{self.name} needs the setting {missing[0]}, which has no default.")
        self.make_neural_model().check_settings()

    def check_data(self, data: Dataset) -> None:
        self.make_neural_model().check_data(data)

    def invalidate_cache_key(self) -> Self:
        return replace(super().invalidate_cache_key(), instance_id=uuid.uuid4().hex)

    def is_same(self, other: Model) -> bool:
        return super().is_same(other) and isinstance(other, CustomModel) and self.factory is other.factory

    def describe_configuration(self, attribute: str) -> dict[str, Any]:
        """Use the factory's `version` instead of `instance_id`, if it has one, so that results can be reused.

        The version is read in this process, so a worker that has other code computes another key.
        """
        configuration = super().describe_configuration(attribute)
        version = getattr(self._get_factory(), "version", None)
        return configuration if version is None else configuration | {"instance_id": None, "version": str(version)}

    def fit_candidate(self, runs: Runs, monitor: Monitor | None) -> list[FittedModel]:
        runtime.start_keras()
        with note_error_location():
            return [self._fit_run(train, seed, monitor) for train, seed in runs]

    def _fit_run(self, train: Dataset, seed: int, monitor: Monitor | None) -> FittedModel:
        import keras

        from . import model_validation

        observations, neural = train.observations, self.make_neural_model()
        encoders = fit_feature_encoders(observations, neural.feature_names, neural.select_fields(train))
        features = encode_features(observations, encoders, set(neural.feature_names) - {TRAIN})
        settings = {name: self.settings[name] for name in self.parameters}
        arguments = settings | ({self.seed_parameter: seed} if self.seed_parameter else {})
        factory = partial(self._get_factory(), **arguments)

        def call_factory(validation_fraction: float) -> Any:
            cells = {}
            if TRAIN in neural.feature_names:
                cells[TRAIN] = split_holdout(observations, validation_fraction, seed)[0].to_index_frame()
            return model_validation.call_factory(factory, observations.shape, features | cells)

        # A Keras model from this call is only validated. Each network that is trained is built for its own cells.
        fraction = _OBJECT_VALIDATION if self.trains_itself else neural.make_training_config(train).validation
        with nullcontext() if self.trains_itself else count_as_compilation():
            instance = call_factory(fraction)
        if not isinstance(instance, keras.Model):
            if self.must_save:
                raise InputError(
                    f"Only a Keras model can be saved, but {self.name} returned {type(instance).__name__}."
                )
            if monitor and monitor.callbacks:
                raise self.make_callback_error()
            if TRAIN in neural.feature_names and fraction != _OBJECT_VALIDATION:
                instance = call_factory(_OBJECT_VALIDATION)
            return self._fit_object(instance, train, seed, settings)

        # The factory may embed its arguments and features anywhere in the graph, so they identify the compiled code.
        inputs = (
            arguments,
            [np.asarray(features[name]).tobytes() for name in sorted(features)],
            [*observations.auxiliary],
        )
        graph_id = f"{self.instance_id}-{self.code_token}-{hashlib.sha256(repr(inputs).encode()).hexdigest()}"
        build = LazyCallable(graph_id, function=partial(model_validation.build_with_weights, factory))
        with count_as_compilation():
            neural, config, resolved = self._configure_network(instance, replace(neural, build=build), train)
        (fitted,) = neural.train_runs([(train, seed)], config, monitor)
        return replace(fitted, settings=fitted.settings | resolved | settings)

    def _configure_network(
        self, model: Any, neural: NeuralModel, train: Dataset
    ) -> tuple[NeuralModel, TrainingConfig, dict[str, Any]]:
        """Validate the factory's Keras `model`. Return its estimator, its configuration and the settings it implies."""
        from ..training import auxiliary
        from . import model_validation

        observations, auxiliary_weight = train.observations, None
        main_model, output_models, output_values = model, [model], [observations.value]
        if auxiliary.has_several_outputs(model):
            auxiliary_name, auxiliary_values = auxiliary.get_auxiliary_attribute(model, observations)
            joint_model = auxiliary.join_outputs(model, auxiliary_name)
            main_model, output_models = (
                auxiliary.select_main_output(joint_model),
                auxiliary.list_column_models(joint_model),
            )
            output_values.append(auxiliary_values[~np.isnan(auxiliary_values)])
            auxiliary_weight = 1.0 if _WEIGHT in self.parameters else self.settings[_WEIGHT]
            build_joint = partial(auxiliary.build_joint_model, neural.build.function, auxiliary_name)
            neural = replace(neural, build=replace(neural.build, function=build_joint))
        elif _WEIGHT in self.overrides and _WEIGHT not in self.parameters:
            raise InputError(f"{self.name}: {_WEIGHT} needs a Functional model with two outputs, and this one has one.")
        output_ranges = [
            model_validation.validate_model(part, observations, neural.overrides) for part in output_models
        ]
        if self.must_save:
            model_validation.check_savable(main_model)

        compiled = {"loss": model.loss, "optimizer": model.optimizer} if model.compiled else {}
        compiled = {
            name: value for name, value in compiled.items() if value is not None and name not in neural.overrides
        }
        neural = replace(neural, training=dict.fromkeys(compiled, "compiled"))
        if "scaling" not in neural.overrides and (model.compiled or np.isfinite(output_ranges).any()):
            neural = neural.having(scaling="raw")  # as in stock Keras: log targets may lie outside the output range
        config = replace(neural.make_training_config(train), auxiliary_weight=auxiliary_weight)
        for output_range, values in zip(output_ranges, output_values, strict=True):
            if len(values):
                model_validation.check_output_range(output_range, values, config.scaling)
        return (
            neural,
            config,
            to_json_value(compiled) | ({} if auxiliary_weight is None else {_WEIGHT: auxiliary_weight}),
        )

    def _fit_object(self, instance: Any, train: Dataset, seed: int, settings: dict[str, Any]) -> FittedModel:
        """Call the object's `fit` with copies of the training, validation and context tables."""
        if not _has_fit_and_predict(instance):
            raise InputError(f"{self.name} returned neither a Keras model nor an object with fit and predict.")
        for name in self.overrides:
            if name in (*PAPER_SETTINGS, _WEIGHT) and name not in (*settings, *self.hidden_overrides):
                raise InputError(f"{self.name} trains itself, so {name} must be a parameter of its factory.")
        observations = train.observations
        fitting, validation = split_holdout(observations, _OBJECT_VALIDATION, seed)
        contexts = [table.reset_index(drop=True).copy() for table in (observations.users, observations.services)]
        instance.fit(fitting.to_index_frame(), validation.to_index_frame(), *contexts)
        cold_side = train.split.cold_side if train.split else None
        has_cold_context = cold_side is not None and contexts[cold_side].shape[1] > 0
        supports_cold_start = getattr(instance, "cold_start", has_cold_context)
        predictor = FallbackPredictor(partial(_predict_with_object, instance), observations, supports_cold_start)
        parameter_count = getattr(instance, "parameter_count", None)
        return FittedModel(
            settings | dict(getattr(instance, "chosen", {})),
            observations,
            predictor,
            parameter_count=int(parameter_count) if isinstance(parameter_count, Integral) else None,
        )

    def _get_factory(self) -> Callable[..., Any]:
        return self.factory or pkgutil.resolve_name(self.name)


def make_custom_model(source: Any, reference: Any) -> CustomModel:
    """Make the estimator of a factory from its signature.

    Args:
        source: The factory, or its import path as `module:name`.
        reference: The `NeuralModel` whose loss, optimizer and stopping rule an uncompiled Keras model gets.
    """
    factory = import_callable(source) if isinstance(source, str) else source
    name = str(to_json_value(source))
    parameters = _list_named_parameters(factory, name)
    feature_names = tuple(parameter.name for parameter in parameters if parameter.name in FEATURE_NAMES)
    seed_parameter = _find_seed_parameter(parameters)
    defaults = {
        # A list would be searched as a grid.
        parameter.name: tuple(parameter.default) if isinstance(parameter.default, list) else parameter.default
        for parameter in parameters
        if parameter.name not in (seed_parameter, *feature_names)
    }
    if reserved := [setting for setting in COMMON_SETTINGS if setting in defaults]:
        raise InputError(f"{name} has a parameter {reserved[0]}, which is a setting of every model. Rename it.")
    keras = sys.modules.get("keras")
    is_keras_class = keras is not None and inspect.isclass(factory) and issubclass(factory, keras.Model)
    return CustomModel(
        name=name,
        title=name,
        factory=None if isinstance(source, str) else factory,
        qualified_name=":".join(getattr(factory, part, None) or "" for part in ("__module__", "__qualname__")),
        parameters=defaults,
        seed_parameter=seed_parameter,
        trains_itself=_has_fit_and_predict(factory) and not is_keras_class,
        template=replace(reference, name=name, build=LazyCallable(name), architecture={}, feature_names=feature_names),
        instance_id=uuid.uuid4().hex,
    )


def _list_named_parameters(factory: Any, name: str) -> list[inspect.Parameter]:
    """List the parameters after `n_users` and `n_services`, except `*args` and `**kwargs`."""
    try:
        # Evaluating annotations would fail on a name that is imported only under TYPE_CHECKING.
        parameters = list(inspect.signature(factory, annotation_format=Format.STRING).parameters.values())
    except TypeError, ValueError:
        parameters = []
    takes_shape = len(parameters) >= 2 or any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters)
    if not takes_shape or (_has_fit_and_predict(factory) and not inspect.isclass(factory)):
        raise InputError(f"{name} must be a function or class that takes (n_users, n_services, seed).")
    variadic_kinds = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return [parameter for parameter in parameters[2:] if parameter.kind not in variadic_kinds]


def _find_seed_parameter(parameters: list[inspect.Parameter]) -> str | None:
    """Find `seed` or `random_state`, or else a required positional parameter that follows `n_services`."""
    for parameter in parameters:
        if parameter.name in ("seed", "random_state"):
            return parameter.name
    if parameters and (third := parameters[0]).name not in FEATURE_NAMES:
        return third.name if third.default is third.empty and third.kind is not third.KEYWORD_ONLY else None
    return None


def _predict_with_object(instance: Any, user: np.ndarray, service: np.ndarray) -> Any:
    with note_error_location():
        return instance.predict(pd.DataFrame({"user": user, "service": service}))


def _has_fit_and_predict(value: Any) -> bool:
    return all(callable(getattr(value, name, None)) for name in ("fit", "predict"))


def import_callable(import_path: str) -> Any:
    """Import `module:name`, which may lie in the current directory."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        with runtime.suppress_stderr():
            return pkgutil.resolve_name(import_path)
    except Exception as error:
        raise InputError(f"Cannot import {import_path} from {os.getcwd()}: {describe_error(error)}") from error

"""Checks that reject, by name, any part of a custom model that the compiled loop would not train as Keras does."""

import re
import textwrap
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from .._compat import get_loss_weights, has_weight_decay_exclusions, list_nested_layers
from ..data.observations import Observations
from ..errors import InputError
from ..inference.export import copy_network
from ..inference.inputs import bind_inputs
from ..inference.scaling import Scaling, TargetScaler
from ..training.objective import has_rate_schedule

_UNCALLED_MODEL_METHODS = ("train_step", "compute_loss", "predict_step", "fit", "predict")
_UNCALLED_OPTIMIZER_METHODS = ("apply_gradients", "stateless_apply", "finalize_variable_values")
_USE_KERAS_FIT = "To train it with Keras's own fit, wrap it in an object with fit and predict."
_COMPILE_INSTEAD = "Pass the optimizer to compile in a custom model instead."
_SAMPLE_PAIR_COUNT = 1024
_WEIGHT_SAMPLE_COUNT = 12


def call_factory(factory: Callable[..., Any], shape: tuple[int, int], features: Mapping[str, Any]) -> Any:
    """Call `factory`, and restore the global dtype policy so that a change does not affect the next model."""
    policy = keras.config.dtype_policy()
    try:
        return factory(*shape, **features)
    finally:
        keras.config.set_dtype_policy(policy)


def build_with_weights(factory: Callable[..., keras.Model], *shape: int, **features: Any) -> keras.Model:
    """Build the model of `factory`. A subclassed model is called once, to create its weights."""
    model = factory(*shape, **features)
    if not isinstance(model, keras.Function):
        _call_model(model, np.zeros((2, 2), "int32"))
    return model


def validate_model(model: keras.Model, train: Observations, overrides: Mapping[str, Any]) -> np.ndarray:
    """Raise InputError unless the compiled loop trains `model` as Keras would.

    Args:
        model: The custom model.
        train: The training set, which determines the range of the indices.
        overrides: The settings that the caller gave.

    Returns:
        The lower and upper bound of the model's output, each infinite if there is none.
    """
    for name in _UNCALLED_MODEL_METHODS:
        if getattr(type(model), name) is not getattr(keras.Model, name):
            raise InputError(
                f"The compiled loop would not call this model's own {name}. Give it a loss by compile or add_loss. "
                + _USE_KERAS_FIT
            )
    if model.compiled and (len(keras.tree.flatten(model.loss)) > 1 or get_loss_weights(model) is not None):
        raise InputError(
            "Compile the model with one loss, and without loss_weights. "
            f"Received: loss={model.loss!r}, loss_weights={get_loss_weights(model)!r}."
        )
    pairs = np.array([np.linspace(0, count - 1, _SAMPLE_PAIR_COUNT).round() for count in train.shape], "int32")
    try:
        output = _call_with_index_checks(model, pairs)
    except (ValueError, TypeError, KeyError) as error:
        cause = str(error).partition("Arguments received")[0].strip()
        raise InputError(f"The Keras model cannot be called on [user indices, service indices]: {cause}") from error
    output_shape = tuple(getattr(output, "shape", ()))
    if output_shape not in ((_SAMPLE_PAIR_COUNT,), (_SAMPLE_PAIR_COUNT, 1)):
        raise InputError(
            "The Keras model must return one value for each pair of [user indices, service indices]. "
            f"Received: shape={output_shape} for {_SAMPLE_PAIR_COUNT} pairs."
        )
    for layer in list_nested_layers(model):
        if layer.compute_dtype != "float32" and layer.weights:
            raise InputError(
                f"Layer {layer.name} has the dtype policy {layer.dtype_policy.name}, but the compiled loop trains "
                f"only in float32. {_USE_KERAS_FIT}"
            )
    # This follows the dtype check, as `compile` adds a LossScaleOptimizer to a mixed-precision model.
    if model.compiled and model.optimizer is not None and "optimizer" not in overrides:
        _check_optimizer_support(model.optimizer, "learning_rate" in overrides)
    return _estimate_output_range(model, pairs[:, :: _SAMPLE_PAIR_COUNT // 16])


def check_savable(model: keras.Model) -> None:
    """Raise InputError unless Keras can save `model` and load it, in safe mode, with the same outputs."""
    pairs = np.zeros((2, 2), "int32")
    try:
        # A freshly built model may output 0 whatever its config, so the comparison uses random weights.
        expected, actual = (
            _call_with_random_weights(network, pairs, np.random.default_rng(0), weight_scale=0.5)
            for network in (model, copy_network(model, registered_only=True))
        )
    except (TypeError, ValueError, NotImplementedError) as error:
        # Keras reports the innermost cause after the config of the whole model.
        match = re.search(r"Could not locate \w+ '.+?'|`Lambda` layer", str(error))
        cause = match[0] if match else textwrap.shorten(str(error).partition("Example:")[0], 240).rstrip(".")
        raise InputError(
            f"Keras could not load this model after saving it: {cause}. Each custom class and function needs "
            "@keras.saving.register_keras_serializable(), and a Lambda layer must be replaced by keras.ops."
        ) from error
    if not np.allclose(actual, expected, rtol=1e-4, atol=1e-6, equal_nan=True):
        raise InputError(
            "This model's outputs change when Keras saves and loads it. "
            "Each custom layer's get_config must return all of its constructor's arguments."
        )


def check_output_range(output_range: np.ndarray, values: np.ndarray, scaling: Scaling) -> None:
    """Raise InputError if the targets for `values` under `scaling` lie outside the model's `output_range`."""
    targets = TargetScaler.from_values(values, scaling, clip=False).transform(values)
    lower, upper = output_range
    tolerance = 1e-3 * float(np.ptp(targets))
    if targets.min() < lower - tolerance or targets.max() > upper + tolerance:
        raise InputError(
            f"The model's output stays between {lower:.3g} and {upper:.3g}, but with scaling={scaling} its "
            f"targets run from {targets.min():.3g} to {targets.max():.3g}. Change its last layer, or the scaling."
        )


def check_optimizer(optimizer: keras.Optimizer, is_rate_given: bool) -> None:
    """Raise InputError unless an optimizer that was passed as a setting is supported, and survives being copied.

    Args:
        optimizer: The setting. Each loop trains with a copy, made by `from_config`.
        is_rate_given: Whether the caller also set `learning_rate`.
    """
    _check_optimizer_support(optimizer, is_rate_given)
    prefix = f"optimizer={type(optimizer).__name__} is copied by get_config and from_config, which"
    try:
        copy = type(optimizer).from_config(optimizer.get_config())
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"{prefix} failed: {error}. {_COMPILE_INSTEAD}") from error
    if has_weight_decay_exclusions(optimizer) and not has_weight_decay_exclusions(copy):
        raise InputError(f"{prefix} lose exclude_from_weight_decay. {_COMPILE_INSTEAD}")
    for name, copied_value in vars(copy).items():
        value = getattr(optimizer, name, None)
        if name not in ("built", "name") and isinstance(value, int | float | str) and value != copied_value:
            raise InputError(f"{prefix} lose {name}={value!r}. Add it to get_config.")


def _check_optimizer_support(optimizer: keras.Optimizer, is_rate_given: bool) -> None:
    class_name = type(optimizer).__name__
    for wrapper in keras.optimizers.LossScaleOptimizer, keras.optimizers.MultiOptimizer:
        if isinstance(optimizer, wrapper):
            raise InputError(f"The compiled loop does not support {wrapper.__name__}. {_USE_KERAS_FIT}")
    for name in _UNCALLED_OPTIMIZER_METHODS:
        if getattr(type(optimizer), name) is not getattr(keras.Optimizer, name):
            raise InputError(f"The compiled loop would not call {class_name}.{name}. Override update_step or apply.")
    for name, value in vars(optimizer).items():
        if callable(value) and callable(getattr(type(optimizer), name, None)):
            raise InputError(f"{class_name}.{name} was replaced on the instance. Override it in a subclass.")
    if optimizer.use_ema:
        raise InputError(f"The compiled loop does not support an optimizer with use_ema=True. {_USE_KERAS_FIT}")
    if is_rate_given and has_rate_schedule(optimizer):
        raise InputError(f"{class_name} has a learning rate schedule, so the model takes no learning_rate.")


def _call_model(model: keras.Model, pairs: np.ndarray) -> Any:
    """Call `model` on `pairs`, whose two rows are user and service indices."""
    user, service = map(ops.convert_to_tensor, pairs)
    return model(bind_inputs(model, {"user": user, "service": service}))


def _call_with_random_weights(
    model: keras.Model, pairs: np.ndarray, rng: np.random.Generator, weight_scale: float
) -> np.ndarray:
    """Return the flat output of `model` with normally distributed trainable weights. The model does not change."""
    weights = [
        (variable, rng.standard_normal(variable.shape, "float32") * weight_scale)
        for variable in model.trainable_variables
    ]
    with keras.StatelessScope(weights):
        return np.ravel(_call_model(model, pairs))


def _call_with_index_checks(model: keras.Model, pairs: np.ndarray) -> Any:
    """Call `model`, and raise InputError if an Embedding is too short: compiled code would train another id's row."""
    _call_model(model, 0 * pairs[:, :2])  # a subclassed model may create its layers in its first call
    messages = []

    def look_up_checked(table: keras.layers.Embedding, index: Any) -> Any:
        max_index = int(np.max(index))
        if max_index >= table.input_dim:
            messages.append(f"Embedding {table.name} has {table.input_dim:,} rows, but needs {max_index + 1:,}.")
        return type(table).call(table, ops.minimum(index, table.input_dim - 1))

    tables = [layer for layer in list_nested_layers(model) if isinstance(layer, keras.layers.Embedding)]
    for table in tables:
        table.call = partial(look_up_checked, table)
    output = _call_model(model, pairs)
    for table in tables:
        del table.call
    if messages:
        raise InputError(messages[0])
    return output


def _estimate_output_range(model: keras.Model, pairs: np.ndarray) -> np.ndarray:
    """Estimate the output's bounds: extremes that do not change when random weights grow by a factor of 100."""
    rng = np.random.default_rng(0)
    extremes = []
    for weight_scale in 10, 1000:
        outputs = [_call_with_random_weights(model, pairs, rng, weight_scale) for _ in range(_WEIGHT_SAMPLE_COUNT)]
        extremes.append(np.array([np.fmin.reduce(outputs, axis=None), np.fmax.reduce(outputs, axis=None)]))
    is_bounded = np.isclose(extremes[0], extremes[1], rtol=0.01, atol=1e-3) & np.isfinite(extremes[1])
    return np.where(is_bounded, extremes[1], [-np.inf, np.inf])

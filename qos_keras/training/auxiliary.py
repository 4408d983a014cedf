"""Joint training: a second output of a network is trained on the dataset's auxiliary attribute.

The loop trains a model with one output of two columns. Only the first is kept for prediction.
"""

from typing import Any

import keras
import numpy as np

from .._compat import get_loss_weights
from ..data.observations import Observations
from ..errors import InputError, format_option
from ..inference.compiled_forward import is_plain_functional
from ..inference.scaling import Scaling, TargetScaler

_COLUMN_LAYERS = ("main_column", "auxiliary_column")


def has_several_outputs(model: keras.Model) -> bool:
    """Return whether `model` is a Functional model with more than one output."""
    return is_plain_functional(model) and len(model.outputs) > 1


def get_auxiliary_attribute(model: keras.Model, train: Observations) -> tuple[str, np.ndarray]:
    """Return the name and values of the auxiliary attribute. Raise `InputError` if `model` does not fit it."""
    outputs = _get_named_outputs(model)
    if not train.auxiliary:
        raise InputError(
            f"A model with several outputs needs data that was loaded with {format_option('auxiliary')}. "
            f"Received: the outputs {list(outputs)}."
        )
    ((name, values),) = train.auxiliary.items()
    if len(outputs) != 2 or name not in outputs:
        raise InputError(
            f"A joint model needs two outputs, one of them named {name!r}. Received: the outputs {list(outputs)}."
        )
    shapes = [tensor.shape for tensor in outputs.values()]
    if any(shape[1:] not in ((), (1,)) for shape in shapes):
        raise InputError(f"Each output of a joint model must have one value for each pair. Received: shapes={shapes}.")
    return name, values


def join_outputs(model: keras.Model, auxiliary_name: str) -> keras.Model:
    """Return `model` with its two outputs as the columns of one: the main one, then the auxiliary one."""
    outputs = _get_named_outputs(model)
    auxiliary_output = outputs.pop(auxiliary_name)
    tensors = zip(_COLUMN_LAYERS, (*outputs.values(), auxiliary_output), strict=True)
    columns = [keras.layers.Reshape((1,), name=name)(tensor) for name, tensor in tensors]
    return _replace_output(model, keras.layers.Concatenate()(columns))


def build_joint_model(build: Any, auxiliary_name: str, *shape: int, **features: Any) -> keras.Model:
    """Call `build`, and join the outputs of its model."""
    return join_outputs(build(*shape, **features), auxiliary_name)


def list_column_models(joint_model: keras.Model) -> list[keras.Model]:
    """Return a model for each column of the output of `join_outputs`, with the same weights, loss and optimizer."""
    return [_replace_output(joint_model, joint_model.output[:, column]) for column in range(2)]


def select_main_output(joint_model: keras.Model) -> keras.Model:
    """Return the part of a model from `join_outputs` that predicts the main attribute."""
    return keras.Model(joint_model.input, joint_model.get_layer(_COLUMN_LAYERS[0]).input)


def make_auxiliary_columns(train: Observations, scaling: Scaling, weight: float) -> dict[str, np.ndarray]:
    """Make the batch columns of the auxiliary loss. The attribute is scaled separately, and its gaps are masked."""
    (values,) = train.auxiliary.values()
    is_measured = ~np.isnan(values)
    targets = np.ones(len(values), "float32")
    if is_measured.any():
        measured = TargetScaler.from_values(values[is_measured], scaling, clip=False).transform(values[is_measured])
        targets[:] = np.median(measured)  # a masked loss must still be finite, as 0 * NaN is NaN
        targets[is_measured] = measured
    return {
        "auxiliary_target": targets,
        "auxiliary_mask": is_measured.astype("float32"),
        "auxiliary_weight": np.full(len(values), weight, "float32"),  # as data, so that all weights share a loop
    }


def _get_named_outputs(model: keras.Model) -> dict[str, Any]:
    """Return the outputs by their keys if they are a dict, and otherwise by their layers' names."""
    if isinstance(model.output, dict):
        return dict(model.output)
    return dict(zip(model.output_names, model.outputs, strict=True))


def _replace_output(model: keras.Model, output: Any) -> keras.Model:
    replaced = keras.Model(model.input, output)
    if model.compiled:
        replaced.compile(optimizer=model.optimizer, loss=model.loss, loss_weights=get_loss_weights(model))
    return replaced

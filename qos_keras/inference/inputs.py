"""Conversion of named input columns to the structure, types and shapes that a Keras model takes."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

Inputs = Mapping[str, Any]  # `user`, `service` and any further inputs of a network, with a row for each cell


def bind_inputs(model: keras.Model, inputs: Inputs) -> Any:
    """Arrange `inputs` as `model` takes them: by name if its input names match, and otherwise as [user, service]."""
    model_inputs = model.input if isinstance(model, keras.Function) else []
    if isinstance(model_inputs, dict):
        return {name: inputs[name] for name in model_inputs}
    names = [tensor.name for tensor in keras.tree.flatten(model_inputs)]
    if names and set(names) <= set(inputs):
        return keras.tree.pack_sequence_as(model_inputs, [inputs[name] for name in names])
    return [inputs["user"], inputs["service"]]


def cast_to_32_bits(column: np.ndarray) -> np.ndarray:
    """Cast an integer column to int32, and any other to float32."""
    return column.astype("int32" if column.dtype.kind in "iu" else "float32", copy=False)


def pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Append rows of zeros up to `row_count`, as compiled functions take fixed shapes."""
    return pad_to_shape(array, (row_count, *array.shape[1:]))


def pad_to_shape(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Append zeros along each axis, up to `shape`."""
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded

"""Keras's built-in layers and operations in NumPy, as they act in prediction.

Each takes its config, its weights, and then the arguments of its call. A list of tensors arrives spread out.
"""

from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

Config = dict[str, Any]
Weights = list[np.ndarray]
Operation = Callable[..., np.ndarray]

_MAX_COLUMN_MAJOR_UNITS = 16
_TILE_SIZE = 2**13  # NumPy broadcasts a long row faster than a short one or a scalar, and this one stays in the cache


def _apply_to_rows(function: np.ufunc, x: np.ndarray, row: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    """Compute `function(x, row, out=out)`, with `row` repeated to a tile where the layout of `x` allows it."""
    if out is not x or not x.flags.c_contiguous or x.size % _TILE_SIZE or _TILE_SIZE % len(row):
        return function(x, row, out=out)
    tiles = x.reshape(-1, _TILE_SIZE)
    function(tiles, np.tile(row, _TILE_SIZE // len(row)), out=tiles)
    return x


def _relu(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return _apply_to_rows(np.maximum, x, np.zeros(x.shape[-1] if x.ndim > 1 else 1, x.dtype), out)


def compute_sigmoid(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Compute the logistic function without overflow."""
    return np.exp(-_softplus(-x), out=out)


def _softplus(x: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    return np.add(np.log1p(np.exp(-np.abs(x))), _relu(x), out=out)


ACTIVATIONS: dict[str, Operation] = {
    "linear": lambda x, out=None: x,
    "relu": _relu,
    "sigmoid": compute_sigmoid,
    "softplus": _softplus,
    "tanh": np.tanh,
}


def _dense(config: Config, weights: Weights, x: np.ndarray) -> np.ndarray:
    # NumPy is slow along a short last axis, so a narrow result is laid out by columns, and so is all that follows it.
    y = (weights[0].T @ x.T).T if x.ndim == 2 and config["units"] <= _MAX_COLUMN_MAJOR_UNITS else x @ weights[0]
    if config["use_bias"]:
        _apply_to_rows(np.add, y, weights[1], y)
    return ACTIVATIONS[config["activation"]](y, out=y)


def _sum_and_activate(config: Config, weights: Weights, first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    y = reduce(iadd, others[1:], first + others[0])
    return ACTIVATIONS[config["activation"]](y, out=y)


def _softmax(config: Config, weights: Weights, x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(config["axis"], keepdims=True))
    return powers / powers.sum(config["axis"], keepdims=True)


def compute_inverse_norms(x: np.ndarray) -> np.ndarray:
    """Compute the reciprocal of each row's L2 norm."""
    return 1 / np.maximum(np.sqrt(np.einsum("ij,ij->i", x, x))[:, None], 1e-7)


def _dot(config: Config, weights: Weights, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = np.einsum("ij,ij->i", a, b)[:, None]
    return product * compute_inverse_norms(a) * compute_inverse_norms(b) if config["normalize"] else product


def _make_merge_operation(function: np.ufunc) -> Operation:
    return lambda config, weights, *xs: reduce(function, xs)


def _wrap_function(function: Operation) -> Operation:
    return lambda config, weights, *arguments: function(*arguments)


def _identity(config: Config, weights: Weights, x: np.ndarray) -> np.ndarray:
    return x


def to_index(key: Any) -> Any:
    """Restore a tuple index that JSON stored as a list."""
    return tuple(key) if isinstance(key, list) else key


def get_axes(config: Config) -> Any:
    return to_index(config["axis"])


# Layers are named by their class, and the operations of `keras.ops` as "ops." and theirs.
OPERATIONS: dict[str, Any] = {
    "ActivatedSum": _sum_and_activate,  # no layer: `graph_optimizer` makes it
    "Activation": lambda config, weights, x: ACTIVATIONS[config["activation"]](x),
    "Add": _make_merge_operation(np.add),
    "Concatenate": lambda config, weights, *xs: np.concatenate(xs, config["axis"]),
    "Dense": _dense,
    "Dot": _dot,
    "Dropout": _identity,
    "Embedding": lambda config, weights, index: weights[0].take(index.astype("intp", copy=False), axis=0),
    "Flatten": lambda config, weights, x: x.reshape(len(x), -1),
    "GaussianNoise": _identity,
    "Multiply": _make_merge_operation(np.multiply),
    "ReLU": _wrap_function(_relu),
    "Reshape": lambda config, weights, x: x.reshape(len(x), *config["target_shape"]),
    "Softmax": _softmax,
    "Subtract": _make_merge_operation(np.subtract),
    "ops.Absolute": _wrap_function(np.abs),
    "ops.Add": _wrap_function(np.add),
    "ops.Cast": _identity,  # every result is cast to the type that the graph declares for it
    "ops.Concatenate": lambda config, weights, *xs: np.concatenate(xs, config["axis"]),
    "ops.Exp": _wrap_function(np.exp),
    "ops.GetItem": lambda config, weights, x, key: x[to_index(key)],
    "ops.Log": _wrap_function(np.log),
    "ops.Maximum": _wrap_function(np.maximum),
    "ops.Minimum": _wrap_function(np.minimum),
    "ops.Multiply": _wrap_function(np.multiply),
    "ops.Negative": _wrap_function(np.negative),
    "ops.Relu": _wrap_function(_relu),
    "ops.Sigmoid": _wrap_function(compute_sigmoid),
    "ops.Softplus": _wrap_function(_softplus),
    "ops.Sqrt": _wrap_function(np.sqrt),
    "ops.Square": _wrap_function(np.square),
    "ops.Subtract": _wrap_function(np.subtract),
    "ops.Sum": lambda config, weights, x: x.sum(get_axes(config), keepdims=config["keepdims"]),
    "ops.Tanh": _wrap_function(np.tanh),
    "ops.TrueDivide": _wrap_function(np.divide),
    "ops.ZerosLike": _wrap_function(np.zeros_like),
}

_SUPPORTED_OPTIONS = {
    "data_format": "channels_last",
    "lora_rank": None,
    "mask_zero": False,
    "max_value": None,
    "negative_slope": 0,
    "quantization_config": None,
    "threshold": 0,
}


def is_supported(kind: str, config: Config, ranks: set[int]) -> bool:
    """Return whether OPERATIONS[kind] matches Keras for this `config` and for tensors of these `ranks`."""
    policy = config.get("dtype")
    return (
        kind in OPERATIONS
        and all(config.get(name, expected) == expected for name, expected in _SUPPORTED_OPTIONS.items())
        and str(config.get("activation", "linear")) in ACTIVATIONS
        and (kind.startswith("ops.") or (policy["config"]["name"] if isinstance(policy, dict) else policy) == "float32")
        and len(ranks) == 1
        and (kind != "Dot" or ranks == {2})
        and (kind != "Softmax" or isinstance(config["axis"], int))
    )

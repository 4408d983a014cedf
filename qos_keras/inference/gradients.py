"""The vector-Jacobian product of each of `operations`, for fitting new ids' rows without Keras.

Each takes the gradient `g` at the result `y`, then the operation's own parameters. It gives the gradient at
each argument, perhaps still broadcast to the shape of the result.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from .operations import Config, Weights, compute_inverse_norms, get_axes, to_index

# From an activation's result to its gradient.
_ACTIVATION_DERIVATIVES: dict[str, Any] = {
    "linear": lambda y: 1,
    "relu": lambda y: y > 0,
    "sigmoid": lambda y: y * (1 - y),
    "softplus": lambda y: -np.expm1(-y),
    "tanh": lambda y: 1 - y * y,
}


def _make_activation_vjp(name: str | None = None) -> Any:
    return lambda g, y, config, weights, x: [g * _ACTIVATION_DERIVATIVES[name or config["activation"]](y)]


def _dense(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, x: np.ndarray) -> Weights:
    return [(g * _ACTIVATION_DERIVATIVES[config["activation"]](y)) @ weights[0].T]


def _concatenate(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, *xs: np.ndarray) -> Weights:
    return np.split(g, np.cumsum([x.shape[config["axis"]] for x in xs[:-1]], dtype=int), config["axis"])


def _dot(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, a: np.ndarray, b: np.ndarray) -> Weights:
    if not config["normalize"]:
        return [g * b, g * a]
    p, q = compute_inverse_norms(a), compute_inverse_norms(b)
    return [g * p * (b * q - y * a * p), g * q * (a * p - y * b * q)]


def _get_item(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, x: np.ndarray, key: Any) -> Weights:
    gradient = np.zeros_like(x)
    gradient[to_index(key)] = g
    return [gradient]


def _multiply(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, *xs: np.ndarray) -> Weights:
    return [reduce(np.multiply, xs[:index] + xs[index + 1 :], g) for index in range(len(xs))]


def _sum(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, x: np.ndarray) -> Weights:
    return [np.broadcast_to(g if config["keepdims"] else np.expand_dims(g, get_axes(config)), x.shape)]


def _pass_through(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, *xs: np.ndarray) -> Weights:
    return [g] * len(xs)


def _reshape(g: np.ndarray, y: np.ndarray, config: Config, weights: Weights, x: np.ndarray) -> Weights:
    return [g.reshape(x.shape)]


def _make_elementwise_vjp(derivatives: Any) -> Any:
    """From a function of the result and the arguments that gives the result's gradient at each."""
    return lambda g, y, config, weights, *xs: [g * gradient for gradient in derivatives(y, *xs)]


DERIVATIVES: dict[str, Any] = {
    **dict.fromkeys(("Add", "Dropout", "GaussianNoise", "ops.Add", "ops.Cast"), _pass_through),
    **dict.fromkeys(("Concatenate", "ops.Concatenate"), _concatenate),
    **dict.fromkeys(("Embedding", "ops.ZerosLike"), _make_elementwise_vjp(lambda y, x: [])),
    **dict.fromkeys(("Flatten", "Reshape"), _reshape),
    **dict.fromkeys(("Multiply", "ops.Multiply"), _multiply),
    **dict.fromkeys(("ReLU", "ops.Relu"), _make_activation_vjp("relu")),
    **dict.fromkeys(("Subtract", "ops.Subtract"), _make_elementwise_vjp(lambda y, a, b: [1, -1])),
    **dict.fromkeys(("ops.Maximum", "ops.Minimum"), _make_elementwise_vjp(lambda y, a, b: [y == a, y != a])),
    "Activation": _make_activation_vjp(),
    "Dense": _dense,
    "Dot": _dot,
    "Softmax": lambda g, y, config, weights, x: [y * (g - (g * y).sum(config["axis"], keepdims=True))],
    "ops.Absolute": _make_elementwise_vjp(lambda y, x: [np.sign(x)]),
    "ops.Exp": _make_elementwise_vjp(lambda y, x: [y]),
    "ops.GetItem": _get_item,
    "ops.Log": _make_elementwise_vjp(lambda y, x: [1 / x]),
    "ops.Negative": _make_elementwise_vjp(lambda y, x: [-1]),
    "ops.Sigmoid": _make_activation_vjp("sigmoid"),
    "ops.Softplus": _make_activation_vjp("softplus"),
    "ops.Sqrt": _make_elementwise_vjp(lambda y, x: [0.5 / y]),
    "ops.Square": _make_elementwise_vjp(lambda y, x: [2 * x]),
    "ops.Sum": _sum,
    "ops.Tanh": _make_activation_vjp("tanh"),
    "ops.TrueDivide": _make_elementwise_vjp(lambda y, a, b: [1 / b, -y / b]),
}


def unbroadcast(gradient: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Sum `gradient` over the axes along which an argument of `shape` was broadcast."""
    if gradient.shape == shape:
        return gradient
    return gradient.sum(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True)

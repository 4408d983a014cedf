"""GCF+'s optimizer and loss."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from ...inference.mixtures import split_components
from ...training.losses import resolve_loss

_MAX_EXPONENT = 3.0
_EPSILON = 1e-12


def make_optimizer() -> keras.Optimizer:
    """Make AdamW with a light decay on every weight. Training adds a stronger decay on the embeddings."""
    return keras.optimizers.AdamW(0.005, weight_decay=0.1, beta_2=0.99)


def make_loss(point: Callable[[], Any], on_values: float) -> keras.Loss:
    """Make the loss: the mixture's negative log-likelihood, plus the `point` loss of the point estimate.

    The share `on_values` of that is on the values, and the rest on their logs.
    """
    return _MixtureLoss(resolve_loss(point()), on_values)


def make_failure_loss(value_loss: Callable[[], keras.Loss]) -> keras.Loss:
    """Add the last output's log loss to `value_loss` on the successful probes. A failure's target is NaN."""
    return _FailureLoss(value_loss())


class _FailureLoss(keras.Loss):
    def __init__(self, value_loss: keras.Loss) -> None:
        super().__init__()
        self.value_loss = value_loss

    def call(self, y_true: Any, y_pred: Any) -> Any:
        is_failure, logit = ops.isnan(y_true), y_pred[:, -1]
        error = self.value_loss.call(ops.where(is_failure, 0.0, y_true), y_pred[:, :-1])
        return ops.softplus(logit) + ops.where(is_failure[:, 0], -logit, error)


class _MixtureLoss(keras.Loss):
    def __init__(self, point: keras.Loss, on_values: float) -> None:
        super().__init__()
        self.point, self.on_values = point, on_values

    def call(self, y_true: Any, y_pred: Any) -> Any:
        target, point = y_true[:, 0], y_pred[:, 0]
        error = (1 - self.on_values) * self._compute_point_loss(target, point)
        error += self.on_values * self._compute_point_loss(_compute_bounded_exp(target), _compute_bounded_exp(point))
        weight, location, scale = split_components(y_pred)
        z = ops.abs(y_true - location) / scale
        return error - ops.logsumexp(ops.log((weight + _EPSILON) / scale) - z - 2 * ops.softplus(-z), axis=1)

    def _compute_point_loss(self, actual: Any, predicted: Any) -> Any:
        return ops.ravel(self.point.call(actual[:, None], predicted[:, None]))


def _compute_bounded_exp(target: Any) -> Any:
    """Compute exp, continued as a straight line, so that no outlier can overflow it."""
    return ops.exp(ops.minimum(target, _MAX_EXPONENT)) * (1 + ops.relu(target - _MAX_EXPONENT))

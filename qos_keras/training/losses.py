"""Conversion of any loss that `compile` takes to a `keras.Loss`."""

from collections.abc import Callable
from typing import Any

import keras


class FunctionLoss(keras.Loss):
    """A function of (y_true, y_pred), summed or averaged over the batch."""

    def __init__(self, function: Callable[[Any, Any], Any], is_summed: bool) -> None:
        super().__init__(reduction="sum" if is_summed else "sum_over_batch_size")
        self.function = function

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return self.function(y_true, y_pred)


def resolve_loss(identifier: Any, is_summed: bool = False) -> keras.Loss:
    """Convert a Keras loss, its name, a function, or a list of one of these. `is_summed` forces the reduction "sum"."""
    (identifier,) = keras.tree.flatten(identifier)
    loss = keras.losses.get(identifier)
    if not isinstance(loss, keras.Loss):
        return FunctionLoss(loss, is_summed)
    return FunctionLoss(loss.call, is_summed) if is_summed and loss.reduction != "sum" else loss

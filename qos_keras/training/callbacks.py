"""Keras callbacks at epoch level.

A fit may train several networks: folds, ensemble members, and a final one on all cells. The callbacks observe one,
and the others then repeat what they decided: the learning rate of each epoch, and the last epoch.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from .._compat import is_profiling
from ..errors import InputError
from .config import TrainingConfig
from .objective import has_rate_schedule

_UNCALLED_HOOKS = (
    *(f"on_{phase}batch_{event}" for phase in ("", "train_", "test_", "predict_") for event in ("begin", "end")),
    "on_predict_begin",
    "on_predict_end",
)


def check_callbacks(callbacks: Sequence[Any]) -> None:
    """Raise `InputError` for anything but a Keras callback that needs only epoch-level hooks."""
    for callback in callbacks:
        if not isinstance(callback, keras.callbacks.Callback):
            raise InputError(f"callbacks must be instances of keras.callbacks.Callback. Received: {callback!r}.")
        base_class = _find_epoch_level_class(callback)
        for hook in _UNCALLED_HOOKS:
            if getattr(getattr(callback, hook), "__func__", None) is not getattr(base_class, hook):
                raise InputError(
                    f"{type(callback).__name__}.{hook} would never be called, as a whole epoch runs in one compiled "
                    "call. Use on_epoch_begin or on_epoch_end. TensorBoard needs update_freq='epoch' and "
                    "profile_batch=0, and ModelCheckpoint needs save_freq='epoch'."
                )


def _find_epoch_level_class(callback: keras.callbacks.Callback) -> type:
    """Return the built-in class whose batch-level hooks have no effect with this callback's options."""
    if isinstance(callback, keras.callbacks.TensorBoard):
        if callback.update_freq == "epoch" and not is_profiling(callback):
            return keras.callbacks.TensorBoard
    elif isinstance(callback, keras.callbacks.ModelCheckpoint) and callback.save_freq == "epoch":
        return keras.callbacks.ModelCheckpoint
    return keras.callbacks.Callback


class CallbackRunner:
    """Calls the hooks for one network, and records the callbacks' decisions.

    Args:
        callbacks: The callbacks, which have passed `check_callbacks`.
        model: A private copy of the network, which the callbacks see as `self.model`.
        config: The configuration that the network is trained with.
    """

    def __init__(self, callbacks: Sequence[Any], model: keras.Model, config: TrainingConfig) -> None:
        self._model, self._config = model, config
        self._epoch_rates: list[float] = []
        self._weight_digests: list[bytes] = []  # before the first epoch, and after each
        self.restored_epoch: int | None = None
        if config.optimizer:
            model.optimizer = config.optimizer()
        model.stop_training = False
        for callback in callbacks:
            # Keras infers the direction from the compiled metrics, and this model has none.
            if getattr(callback, "monitor", None) == "val_mae" and getattr(callback, "mode", None) == "auto":
                callback.mode = "min"
        self._callbacks = keras.callbacks.CallbackList(list(callbacks), model=model)

    @property
    def stop_training(self) -> bool:
        """Whether a callback has asked to stop."""
        return bool(self._model.stop_training)

    def begin_training(self, weights: Sequence[Any], learning_rate: float, steps_per_epoch: int) -> None:
        """Give the model its initial `weights` and `learning_rate`, and call `on_train_begin`."""
        self._initial_rate, self._steps_per_epoch = learning_rate, steps_per_epoch
        if not has_rate_schedule(self._model.optimizer):
            self._model.optimizer.learning_rate = learning_rate
        self._assign_weights(weights)
        self._callbacks.set_params({"epochs": self._config.epochs, "steps": steps_per_epoch, "verbose": 0})
        self._callbacks.on_train_begin()

    def begin_epoch(self, epoch_index: int) -> float:
        """Call `on_epoch_begin`, and return the epoch's learning rate before any warm-up and cosine decay."""
        self._callbacks.on_epoch_begin(epoch_index)
        optimizer = self._model.optimizer
        self._epoch_rates.append(self._initial_rate if has_rate_schedule(optimizer) else float(optimizer.learning_rate))
        return self._epoch_rates[-1]

    def end_epoch(self, epoch_index: int, weights: Sequence[Any], logs: dict[str, float]) -> None:
        """Give the model the trained `weights`, and call the hooks for validation and `on_epoch_end`."""
        if self._compute_weight_digest() != self._weight_digests[-1]:
            raise _make_weight_error()
        self._assign_weights(weights)
        if isinstance(iterations := self._model.optimizer.iterations, keras.Variable):  # not under accumulation
            iterations.assign((epoch_index + 1) * self._steps_per_epoch)
        if validation_logs := {name.removeprefix("val_"): logs[name] for name in logs if name.startswith("val_")}:
            self._callbacks.on_test_begin()
            self._callbacks.on_test_end(validation_logs)
        self._last_logs = dict(logs)
        self._callbacks.on_epoch_end(epoch_index, self._last_logs)

    def end_training(self) -> TrainingConfig:
        """Call `on_train_end`, and return the configuration with which any network repeats the callbacks' decisions."""
        self._callbacks.on_train_end(self._last_logs)
        if (digest := self._compute_weight_digest()) != self._weight_digests[-1]:
            if digest not in self._weight_digests[1:]:
                raise _make_weight_error()
            self.restored_epoch = self._weight_digests.index(digest, 1)  # as by EarlyStopping's restore_best_weights
        has_new_rates = any(rate != self._initial_rate for rate in self._epoch_rates)
        if not (self.stop_training or self.restored_epoch or has_new_rates):
            return self._config
        return replace(
            self._config,
            epochs=self.restored_epoch or len(self._epoch_rates),
            epoch_rates=tuple(self._epoch_rates) if has_new_rates else (),
        )

    def _assign_weights(self, weights: Sequence[Any]) -> None:
        for variable, value in zip(self._model.variables, weights, strict=True):
            variable.assign(np.asarray(value))
        self._weight_digests.append(self._compute_weight_digest())

    def _compute_weight_digest(self) -> bytes:
        return hashlib.sha256(b"".join(weights.tobytes() for weights in self._model.get_weights())).digest()


def _make_weight_error() -> InputError:
    return InputError(
        "A callback changed the model's weights, which the compiled loop would ignore. A callback may only restore "
        "an earlier epoch's weights at the end, as EarlyStopping(restore_best_weights=True) does."
    )

"""The hyperparameters of training a Keras model, as plain data."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data.observations import Observations
from ..inference.scaling import Scaling
from ..lazy_callable import LazyCallable
from ..splitting.validation import VALIDATION_CELLS, compute_validation_fraction

# Called after each epoch, with a function that predicts from the current weights.
EpochCallback = Callable[[Callable[[Observations], np.ndarray]], None]

_MIN_STEPS = 3000  # a small training set needs this many steps to move the weights from their initial values
_TINY_CELL_COUNT = 300
_TINY_MIN_STEPS = 300  # an ensemble on fewer than _TINY_CELL_COUNT cells converges within this many steps


@dataclass(frozen=True)
class Monitor:
    """What observes a fit. Any monitor makes it record the history of one network."""

    callbacks: Sequence[Any] = ()  # Keras callbacks
    on_epoch: EpochCallback | None = None


@dataclass(frozen=True)
class TrainingConfig:
    """How to build, train and validate the networks of one model."""

    build: LazyCallable  # takes the numbers of users and services, and the features in `feature_names`
    optimizer: LazyCallable | None  # None keeps what the model was compiled with; likewise `loss` and `learning_rate`
    loss: LazyCallable | None
    learning_rate: float | None = None
    epoch_rates: tuple[float, ...] = ()  # each epoch's learning rate, if callbacks have changed it
    scaling: Scaling = "raw"
    clip: bool = False  # clip predictions to the range of the training values
    batch_size: int = 256
    epochs: int = 80
    patience: int | None = None  # None trains exactly `epochs` epochs and keeps the last
    monitor_rmse: bool = False  # select the epoch by validation MAE plus RMSE, and not by MAE alone
    monitor_targets: bool = False  # compute that error on scaled targets, which are less noisy than heavy-tailed values
    validation: float = 0.05  # the fraction of the training cells in each validation set
    folds: int = 1  # the number of disjoint validation sets
    refit: bool = False  # after selecting the weight decay and epoch count, train again on all cells
    share_initial_weights: bool = False  # with `refit`: across folds and decays, and one network a fold calibrates
    cosine: bool = False  # linear warm-up and cosine decay of the learning rate
    summed: bool = False  # sum the loss over a batch, overriding its reduction
    can_pad_width: bool = False  # columns of zeros in the embeddings change no output and get no gradient
    penalty: float = 0.0  # the L2 coefficient on each batch's embedding rows
    decays: tuple[float, ...] = (0.0,)  # candidates for the embeddings' weight decay
    auxiliary_weight: float | None = None  # the weight of the second output's loss; None for a single output
    members: int = 1  # the ensemble size
    feature_names: tuple[str, ...] = ()  # a subset of `features.FEATURE_NAMES`
    fields: tuple[str, ...] | None = None  # the context fields to use; None selects all

    def adapt_to_data(self, train: Observations, fixed_fields: Collection[str] = ()) -> TrainingConfig:
        """Adapt every field outside `fixed_fields` to the size of `train`. The measured values are not read."""
        cell_count = len(train)
        fraction = self.validation if "validation" in fixed_fields else compute_validation_fraction(cell_count)
        if "batch_size" in fixed_fields:
            batch_size = self.batch_size
        elif self.summed:
            # A summed loss updates an id once for each of its cells in a batch, and many such updates overshoot.
            max_cells_per_id = max(np.bincount(train.user).max(), np.bincount(train.service).max())
            batch_size = _round_to_power_of_two(32 * cell_count / max_cells_per_id, 8, self.batch_size)
        else:
            steps_per_epoch = min(200 * max(1.0, math.sqrt(cell_count / 100_000)), 1200)
            batch_size = _round_to_power_of_two(cell_count / steps_per_epoch, 32, 8192)
        refit = fraction > 0.05
        is_tiny = cell_count < _TINY_CELL_COUNT and self.members > 1
        min_steps = _TINY_MIN_STEPS if is_tiny else _MIN_STEPS
        min_epochs = min(math.ceil(min_steps / math.ceil(cell_count / batch_size)), 400)
        return self._replace_except(
            fixed_fields,
            batch_size=batch_size,
            epochs=max(min_epochs, round(self.epochs * min(1.0, math.sqrt(200_000 / cell_count))), 5),
            patience=self.patience and max(self.patience, min_epochs // 4),
            validation=fraction,
            folds=min(5, math.ceil(VALIDATION_CELLS / 2 / (fraction * cell_count))) if refit else 1,
            refit=refit,
            share_initial_weights=is_tiny,
            members=min(self.members, 3) if cell_count > 2_000_000 else self.members,
        )

    def _replace_except(self, fixed_fields: Collection[str], **changes: Any) -> TrainingConfig:
        return replace(self, **{name: value for name, value in changes.items() if name not in fixed_fields})


def _round_to_power_of_two(value: float, minimum: int, maximum: int) -> int:
    return int(min(max(2 ** round(math.log2(value)), minimum), maximum))

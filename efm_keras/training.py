"""The loss of Equation 4 and the descent of Equations 5 and 6, with Keras's own training loop."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from .model import efm

BATCH_SIZE = 256


class SGD(keras.optimizers.SGD):
    """SGD in which `w0` takes the mean gradient of a batch of 256. Every row adds to it, so the sum would diverge."""

    is_plain_sgd_on_embeddings = True  # lets a training loop update only the embedding rows of a batch

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        is_w0 = len(variable.shape) == 1
        super().update_step(gradient, variable, learning_rate / BATCH_SIZE if is_w0 else learning_rate)


def optimizer(learning_rate: float = 0.01, *, adam: bool = False) -> keras.Optimizer:
    """Create the optimizer.

    Args:
        learning_rate: The learning rate.
        adam: Whether to use Adam instead of the paper's stochastic gradient descent.

    Returns:
        A Keras optimizer.

    >>> type(optimizer()).__name__
    'SGD'
    """
    return keras.optimizers.Adam(learning_rate) if adam else SGD(learning_rate)


class _HalfSquaredError(keras.Loss):
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return 0.5 * ops.square(ops.ravel(y_true) - ops.ravel(y_pred))


def loss(*, absolute: bool = False) -> keras.Loss:
    """Create the loss.

    Args:
        absolute: Whether to use the absolute error instead of Equation 4's half squared error.

    Returns:
        A Keras loss that is summed over the batch.

    >>> float(loss()(ops.ones(2), ops.zeros(2)))
    1.0
    """
    return keras.losses.MeanAbsoluteError(reduction="sum") if absolute else _HalfSquaredError(reduction="sum")


def train(
    training_set: np.ndarray,
    n_users: int,
    n_services: int,
    *,
    size: int = 70,
    user_fields: Sequence[np.ndarray] = (),
    service_fields: Sequence[np.ndarray] = (),
    learning_rate: float = 0.01,
    epochs: int = 10,
) -> keras.Model:
    """Build the factorization machine, and train it by Equations 4 to 6 in batches of 256.

    Args:
        training_set: Rows of (user index, service index, value).
        n_users: The number of users.
        n_services: The number of services.
        size: The size of an embedding.
        user_fields: Extra fields of the users, as for `efm`.
        service_fields: The same for services.
        learning_rate: The step size for each row. Large values, such as throughputs, need a smaller one.
        epochs: The number of epochs.

    Returns:
        The trained model. It is not compiled, so a saved copy loads without this package. For an index out of range
        it returns NaN, or its back end raises an error.

    Raises:
        FloatingPointError: If training diverges.

    >>> train(np.array([[0, 1, 0.3], [1, 0, 0.5]]), 2, 2, epochs=1).name
    'efm'
    """
    users, services, values = np.asarray(training_set).T
    # Compiled look-ups do not check their indices: a wrong one would train another id's row.
    if not (np.isin(users, range(n_users)).all() and np.isin(services, range(n_services)).all()):
        raise ValueError(
            f"The indices in training_set must be integers from 0, below n_users={n_users} and n_services={n_services}."
        )
    model = efm(n_users, n_services, size=size, user_fields=user_fields, service_fields=service_fields)
    model.compile(optimizer(learning_rate), loss(), jit_compile=True, steps_per_execution=32)
    indices = [users.astype("int32"), services.astype("int32")]
    model.fit(indices, values, BATCH_SIZE, epochs, verbose=0, callbacks=[keras.callbacks.TerminateOnNaN()])
    if not all(np.isfinite(weights).all() for weights in model.get_weights()):
        raise FloatingPointError(
            f"Training diverged. Lower learning_rate, or scale the values. Received: learning_rate={learning_rate}."
        )
    user, service = model.inputs
    is_valid = (user >= 0) & (user < n_users) & (service >= 0) & (service < n_services)
    return keras.Model(model.inputs, ops.where(ops.expand_dims(is_valid, 1), model.output, np.nan), name=model.name)

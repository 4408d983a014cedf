"""Algorithm 2, with Keras's own training loop."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from .models import hyresnet_cf


def optimizer(learning_rate: float = 0.001) -> keras.Optimizer:
    """Create Algorithm 2's optimizer.

    Args:
        learning_rate: The learning rate.

    Returns:
        Adam with `beta_1=0.5`.

    >>> optimizer().beta_1
    0.5
    """
    return keras.optimizers.Adam(learning_rate, beta_1=0.5)


def loss() -> keras.Loss:
    """Create the loss (reconstructed: the paper leaves the choice open).

    Returns:
        The mean squared error.

    >>> float(loss()(np.array([1.0]), np.array([3.0])))
    4.0
    """
    return keras.losses.MeanSquaredError()


def train(
    training_set: np.ndarray,
    n_users: int,
    n_services: int,
    *,
    latent: int = 10,
    learning_rate: float = 0.001,
    batch_size: int = 256,
    loss: Callable[[], keras.Loss] = loss,
    epochs: int = 10,
    build: Callable[..., keras.Model] = hyresnet_cf,
) -> keras.Model:
    """Build a model and train it by Algorithm 2.

    Args:
        training_set: Rows of (user index, service index, value).
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of the latent vectors.
        learning_rate: Adam's learning rate.
        batch_size: The rows in a step.
        loss: A function that creates the loss.
        epochs: The number of epochs.
        build: One of the five builders.

    Returns:
        The trained model. For an index out of range it returns NaN, or its back end raises an error.

    >>> train(np.array([[0, 1, 0.3], [1, 0, 0.5]]), 2, 2, epochs=1).name
    'hyresnet_cf'
    """
    users, services, values = np.asarray(training_set).T  # the paper's Split
    # Compiled look-ups do not check their indices: a wrong one would train another id's row.
    if not (np.isin(users, range(n_users)).all() and np.isin(services, range(n_services)).all()):
        raise ValueError(
            f"The indices in training_set must be integers from 0, below n_users={n_users} and n_services={n_services}."
        )
    model = _mask_invalid_indices(build(n_users, n_services, latent=latent), n_users, n_services)
    model.compile(optimizer(learning_rate), loss(), jit_compile=True, steps_per_execution=32)
    model.fit([users.astype("int32"), services.astype("int32")], values, batch_size, epochs, verbose=0)
    return model


def _mask_invalid_indices(model: keras.Model, n_users: int, n_services: int) -> keras.Model:
    """Wrap `model` so that it returns NaN for an index out of range."""
    user, service = model.inputs
    is_valid = (user >= 0) & (user < n_users) & (service >= 0) & (service < n_services)
    return keras.Model(model.inputs, ops.where(ops.expand_dims(is_valid, 1), model.output, np.nan), name=model.name)

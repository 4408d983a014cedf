"""The building blocks of the GCF models (Sections 3.1 and 3.2)."""

from collections.abc import Iterable

import keras
from keras import KerasTensor
from keras.layers import Add, Dense, Dropout, Embedding, ReLU


def embed(n_users: int, n_services: int, latent: int) -> tuple[list[KerasTensor], KerasTensor, KerasTensor]:
    """Create the two index inputs and their latent vectors (Equation 13, Figure 2).

    Args:
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of a latent vector.

    Returns:
        The inputs `[user, service]`, and the latent vectors `p` and `q`.

    >>> inputs, p, q = embed(339, 5825, 10)
    >>> p.shape
    (None, 10)
    """
    user = keras.Input((), dtype="int32", name="user")
    service = keras.Input((), dtype="int32", name="service")
    p = Embedding(n_users, latent, name="user_embedding")(user)
    q = Embedding(n_services, latent, name="service_embedding")(service)
    return [user, service], p, q


def tower(t_factor: int, depth: int) -> list[int]:
    """Compute layer widths that halve down to the t-Factor (Section 4.3).

    Args:
        t_factor: The width of the last layer.
        depth: The number of layers.

    Returns:
        The widths, from the first layer to the last.

    >>> tower(32, 3)
    [128, 64, 32]
    """
    if t_factor < 1 or depth < 1:
        raise ValueError(f"t_factor and depth must be at least 1. Received: t_factor={t_factor}, depth={depth}.")
    return [t_factor * 2**level for level in reversed(range(depth))]


def dropout(x: KerasTensor, rate: float | None = None) -> KerasTensor:
    """Apply dropout (Section 4.2).

    Args:
        x: The input tensor.
        rate: The dropout rate. The default is the paper's: 0.5 for 64 units or more, and otherwise 0.2.

    Returns:
        A tensor of the same shape.

    >>> dropout(keras.Input((64,))).shape
    (None, 64)
    """
    if rate is None:
        rate = 0.5 if x.shape[-1] >= 64 else 0.2
    return Dropout(rate)(x)


def relu_layers(x: KerasTensor, widths: Iterable[int], rate: float | None = None) -> KerasTensor:
    """Apply a series of ReLU layers, each followed by dropout.

    Args:
        x: The input tensor.
        widths: The units of each layer.
        rate: As in `dropout`.

    Returns:
        The output of the last dropout.

    >>> relu_layers(keras.Input((20,)), [64, 32]).shape
    (None, 32)
    """
    for width in widths:
        x = dropout(Dense(width, activation="relu")(x), rate)
    return x


def cru(x: KerasTensor, width: int, rate: float | None = None, *, drop: bool = True) -> KerasTensor:
    """Apply a crossing residual unit (Equation 17 and Figure 3, reconstructed from the prose).

        h   = relu(W1 x + b1)
        out = relu(W2 dropout(h) + b2 + h)

    The skip starts at `h` and not at `x`, so it crosses the dropout, and the width may change between units.

    Args:
        x: The input tensor.
        width: The units of both Dense layers.
        rate: As in `dropout`.
        drop: Whether to apply dropout at all.

    Returns:
        The tensor `out`.

    >>> cru(keras.Input((20,)), 64).shape
    (None, 64)
    """
    h = Dense(width, activation="relu")(x)
    return ReLU()(Add()([Dense(width)(dropout(h, rate) if drop else h), h]))

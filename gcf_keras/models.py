"""The five models of Table 1."""

import keras
from keras.layers import Concatenate, Dense, Dot, Multiply

from .layers import cru, embed, relu_layers, tower

Widths = tuple[int, ...]


def ucmf(n_users: int, n_services: int, *, latent: int = 10) -> keras.Model:
    """Build UCMF: matrix factorization, `p · q`, without regularization.

    Args:
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of the latent vectors `p` and `q`.

    Returns:
        An uncompiled model on `[user indices, service indices]`.

    >>> ucmf(339, 5825).output_shape
    (None, 1)
    """
    inputs, p, q = embed(n_users, n_services, latent)
    return keras.Model(inputs, Dot(axes=1)([p, q]), name="ucmf")


def nlmf(
    n_users: int,
    n_services: int,
    *,
    latent: int = 10,
    t_factor: int = 32,
    depth: int = 1,
    layers: Widths = (),
    dropout: float | None = None,
) -> keras.Model:
    """Build NLMF: `p` and `q` pass through separate ReLU layers, and are then multiplied.

    Args:
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of the latent vectors `p` and `q`.
        t_factor: The width of the last layer. Each earlier one is twice as wide.
        depth: The number of ReLU layers.
        layers: Explicit widths, which override `t_factor` and `depth`.
        dropout: The dropout rate. The default is the paper's, which depends on the width.

    Returns:
        An uncompiled model on `[user indices, service indices]`.

    >>> nlmf(339, 5825).output_shape
    (None, 1)
    """
    inputs, p, q = embed(n_users, n_services, latent)
    widths = layers or tower(t_factor, depth)
    x = Multiply()([relu_layers(p, widths, dropout), relu_layers(q, widths, dropout)])
    return keras.Model(inputs, Dense(1)(x), name="nlmf")


def dnn_cf(
    n_users: int,
    n_services: int,
    *,
    latent: int = 10,
    t_factor: int = 32,
    depth: int = 3,
    layers: Widths = (),
    dropout: float | None = None,
) -> keras.Model:
    """Build DNN-CF: ReLU layers on the concatenated latent vectors.

    Args:
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of the latent vectors `p` and `q`.
        t_factor: The width of the last layer. Each earlier one is twice as wide.
        depth: The number of ReLU layers.
        layers: Explicit widths, which override `t_factor` and `depth`.
        dropout: The dropout rate. The default is the paper's, which depends on the width.

    Returns:
        An uncompiled model on `[user indices, service indices]`.

    >>> dnn_cf(339, 5825).output_shape
    (None, 1)
    """
    inputs, p, q = embed(n_users, n_services, latent)
    x = relu_layers(Concatenate()([p, q]), layers or tower(t_factor, depth), dropout)
    return keras.Model(inputs, Dense(1)(x), name="dnn_cf")


def resnet_cf(
    n_users: int,
    n_services: int,
    *,
    latent: int = 10,
    t_factor: int = 32,
    depth: int = 3,
    layers: Widths = (),
    dropout: float | None = None,
) -> keras.Model:
    """Build ResNet-CF: crossing residual units on the concatenated latent vectors.

    Args:
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of the latent vectors `p` and `q`.
        t_factor: The width of the last layer. Each earlier one is twice as wide.
        depth: The number of crossing residual units.
        layers: Explicit widths, which override `t_factor` and `depth`.
        dropout: The dropout rate. The default is the paper's, which depends on the width.

    Returns:
        An uncompiled model on `[user indices, service indices]`.

    >>> resnet_cf(339, 5825).output_shape
    (None, 1)
    """
    inputs, p, q = embed(n_users, n_services, latent)
    x = Concatenate()([p, q])
    for width in layers or tower(t_factor, depth):
        x = cru(x, width, dropout)
    return keras.Model(inputs, Dense(1)(x), name="resnet_cf")


def hyresnet_cf(
    n_users: int,
    n_services: int,
    *,
    latent: int = 10,
    t_factor: int = 32,
    depth: int = 3,
    layers: Widths = (),
    dropout: float | None = None,
) -> keras.Model:
    """Build HyResNet-CF: NLMF's branch beside ResNet-CF's (Algorithm 1).

    Args:
        n_users: The number of users.
        n_services: The number of services.
        latent: The size of the latent vectors `p` and `q`.
        t_factor: The width of the last layer. Each earlier one is twice as wide.
        depth: The number of layers or units in each branch.
        layers: Explicit widths, which override `t_factor` and `depth`.
        dropout: The dropout rate. The default is the paper's, which depends on the width.

    Returns:
        An uncompiled model on `[user indices, service indices]`.

    >>> hyresnet_cf(339, 5825).output_shape
    (None, 1)
    """
    inputs, p, q = embed(n_users, n_services, latent)
    widths = layers or tower(t_factor, depth)
    product = Multiply()([relu_layers(p, widths, dropout), relu_layers(q, widths, dropout)])
    x = Concatenate()([p, q])
    for width in widths:
        x = cru(x, width, dropout)
    return keras.Model(inputs, Dense(1)(Concatenate()([product, x])), name="hyresnet_cf")

"""The factorization machine of Equations 1 to 3."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor, ops
from keras.layers import Add, Dense, Dropout, Embedding


def efm(
    n_users: int,
    n_services: int,
    *,
    size: int = 70,
    user_fields: Sequence[np.ndarray] = (),
    service_fields: Sequence[np.ndarray] = (),
    dropout: float = 0.0,
) -> keras.Model:
    """Build the embedding factorization machine.

        y = w0 + Σ w_i + Σ_{i<j} <V_i, V_j>                       (Equations 1 and 2)
        Σ_{i<j} <V_i, V_j> = ½ Σ_l ((Σ_i v_il)² - Σ_i v_il²)      (Equation 3)

    `i` and `j` run over the fields: the user, the service, and any extra ones.

    Args:
        n_users: The number of users.
        n_services: The number of services.
        size: The size of an embedding.
        user_fields: Extra fields, such as the country. Each holds every user's category as an integer from 0.
        service_fields: The same for services.
        dropout: The dropout rate on the interaction term.

    Returns:
        An uncompiled model on `[user indices, service indices]`.

    >>> efm(3, 5, size=8, user_fields=[np.array([0, 1, 1])]).output_shape
    (None, 1)
    """
    user = keras.Input((), dtype="int32", name="user")
    service = keras.Input((), dtype="int32", name="service")
    fields = {"user": (user, n_users), "service": (service, n_services)}
    for side, extra in ("user", user_fields), ("service", service_fields):
        for field_index, codes in enumerate(extra):
            name = f"{side}_field_{field_index}"
            fields[name] = _look_up_category(*fields[side], np.asarray(codes), name)

    w, v = [], []
    for name, (index, row_count) in fields.items():
        w.append(Embedding(row_count, 1, "zeros", name=f"{name}_weight")(index))
        v.append(
            Embedding(row_count, size, keras.initializers.RandomNormal(stddev=0.01), name=f"{name}_embedding")(index)
        )

    # For two fields Equation 3 reduces to their product, which takes half the passes over memory.
    interaction = v[0] * v[1] if len(v) == 2 else 0.5 * (ops.square(Add()(v)) - Add()([ops.square(v_i) for v_i in v]))
    if dropout:
        interaction = Dropout(dropout)(interaction)
    w0 = Dense(1, kernel_initializer="zeros", name="w0")(ops.zeros_like(w[0]))  # a layer on zeros is its bias
    return keras.Model([user, service], Add()([w0, *w, ops.sum(interaction, axis=-1, keepdims=True)]), name="efm")


def _look_up_category(index: KerasTensor, row_count: int, codes: np.ndarray, name: str) -> tuple[KerasTensor, int]:
    """Look up each id's category in a fixed table. Return it with the number of categories."""
    if codes.shape != (row_count,) or codes.min() < 0:
        raise ValueError(
            f"{name} must hold a category from 0 for each of {row_count} ids. Received: shape={codes.shape}."
        )
    table = Embedding(row_count, 1, weights=[codes[:, None]], trainable=False, name=name)
    return ops.cast(table(index)[:, 0], "int32"), int(codes.max()) + 1

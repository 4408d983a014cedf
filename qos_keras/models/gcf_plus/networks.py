"""GCF+'s networks: one for a pair's usual value, and one for its next probe."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor, ops
from keras.layers import Add, Concatenate, Dense, Embedding, GaussianNoise, Multiply, Softmax

from gcf_keras import cru

from ..embeddings import embed_ids, look_up_features

_NO_FEATURES = np.zeros((0, 0))
_INITIAL_STDDEV = 0.02  # of the first weights that make a latent vector
_MIN_SCALE = 0.005  # or a component could shrink onto a value that rounding repeats
_DISTANCE_OFFSET = 0.01  # in radii of the map: distances below it count as alike


def build_network(
    n_users: int,
    n_services: int,
    *,
    user_fields: Sequence[np.ndarray] = (),
    service_fields: Sequence[np.ndarray] = (),
    user_numbers: np.ndarray = _NO_FEATURES,
    service_numbers: np.ndarray = _NO_FEATURES,
    user_places: np.ndarray = _NO_FEATURES,
    service_places: np.ndarray = _NO_FEATURES,
    latent: int = 32,
    layers: tuple[int, ...] = (128, 64),
    components: int = 3,
    noise: float = 0.05,
    product: bool = True,
) -> keras.Model:
    """Build CRUs on `[p, q, p * q]` and the pair's distance, where `p` and `q` sum id and context embeddings.

    The outputs are a point estimate of the target, and a mixture of logistics around it: see `inference.mixtures`.

    >>> build_network(3, 5, user_fields=[np.array([0, 1, 1])]).output_shape
    (None, 10)
    """
    user, p, user_coordinates = _encode_side("user", n_users, user_fields, user_numbers, user_places, latent, noise)
    service, q, service_coordinates = _encode_side(
        "service", n_services, service_fields, service_numbers, service_places, latent, noise
    )
    inputs = [p, q, Multiply()([p, q])] if product else [p, q]
    if user_coordinates is not None and service_coordinates is not None:
        inputs += _compute_distance_features(user_coordinates, service_coordinates)
    x = _apply_residual_units(inputs, layers, 1 + 3 * components)
    return keras.Model([user, service], Concatenate()(_make_mixture_outputs(x, x[:, :1], components)), name="gcf_plus")


def build_history_network(
    n_users: int,
    n_services: int,
    *,
    width: int,
    slots: int,
    latent: int,
    layers: tuple[int, ...],
    components: int,
    product: bool,
) -> keras.Model:
    """Build CRUs on `[p, q, p * q, history]`, centred on the pair's median. The last output is the failure logit.

    With `slots`, the last history feature is a slot index, whose embedding is multiplied by `q`.
    """
    user, p, _ = _encode_side("user", n_users + 1, (), _NO_FEATURES, _NO_FEATURES, latent, noise=0)
    service, q, _ = _encode_side("service", n_services + 1, (), _NO_FEATURES, _NO_FEATURES, latent, noise=0)
    history = keras.Input((width,), name="history")
    inputs = [p, q, Multiply()([p, q])] if product else [p, q]
    if slots:
        initializer = keras.initializers.RandomNormal(stddev=0.3)
        slot = Embedding(slots, latent, initializer, name="slot_embedding")(ops.cast(history[:, -1], "int32"))
        inputs += [Multiply()([q, slot]), history[:, :-1]]
    else:
        inputs += [history]
    x = _apply_residual_units(inputs, layers, 2 + 3 * components)
    outputs = Concatenate()([*_make_mixture_outputs(x, x[:, :1] + history[:, :1], components), x[:, -1:]])
    return keras.Model([user, service, history], outputs, name="gcf_plus_with_history")


def _apply_residual_units(inputs: list[KerasTensor], layers: tuple[int, ...], outputs: int) -> KerasTensor:
    x = Concatenate()(inputs)
    for width in layers:
        x = cru(x, width, drop=False)
    return Dense(outputs)(x)


def _make_mixture_outputs(x: KerasTensor, point: KerasTensor, components: int) -> list[KerasTensor]:
    weight, shift, scale = (x[:, 1 + part * components : 1 + (part + 1) * components] for part in range(3))
    return [point, Softmax()(weight), point + shift, ops.softplus(scale) + _MIN_SCALE]


def _encode_side(
    name: str,
    id_count: int,
    fields: Sequence[np.ndarray],
    numbers: np.ndarray,
    places: np.ndarray,
    latent: int,
    noise: float,
) -> tuple[KerasTensor, KerasTensor, KerasTensor | None]:
    index, vectors = embed_ids(name, id_count, fields, latent, _INITIAL_STDDEV)
    tables = {"numbers": numbers, "places": places}
    features = {kind: look_up_features(index, table, f"{name}_{kind}") for kind, table in tables.items() if table.size}
    for values in features.values():
        vectors.append(Dense(latent, None, False, keras.initializers.RandomNormal(stddev=_INITIAL_STDDEV))(values))
    vector = Add(name=f"{name}_latent")(vectors) if len(vectors) > 1 else vectors[0]
    # With the weight decay, noise keeps the embedding of a rare id from overfitting its few values.
    return index, GaussianNoise(noise)(vector) if noise else vector, features.get("places")


def _compute_distance_features(user_coordinates: KerasTensor, service_coordinates: KerasTensor) -> list[KerasTensor]:
    """Compute the Euclidean distance and its log, scaled like a latent vector, or 0 without coordinates."""
    has_coordinates = user_coordinates[:, -1:] * service_coordinates[:, -1:]
    distance = ops.sqrt(
        ops.sum(ops.square(user_coordinates[:, :-1] - service_coordinates[:, :-1]), axis=1, keepdims=True)
    )
    return [0.3 * has_coordinates * (distance - 1), 0.1 * has_coordinates * ops.log(distance + _DISTANCE_OFFSET)]

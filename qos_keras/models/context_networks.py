"""Two neural baselines that use context, reimplemented from their descriptions."""

from collections.abc import Sequence

import keras
import numpy as np
from keras.layers import Add, Concatenate, Dense, Dot, ReLU

from .embeddings import embed_ids, look_up_features

_INITIAL_STDDEV = 0.03  # about that of Keras's own embeddings


def build_ldcf(
    n_users: int,
    n_services: int,
    *,
    user_fields: Sequence[np.ndarray] = (),
    service_fields: Sequence[np.ndarray] = (),
    latent: int = 16,
    layers: tuple[int, ...] = (32, 16, 8),
) -> keras.Model:
    """Build LDCF: ReLU layers on all embeddings, beside the cosine between the two sides' locations.

    Its authors' code is at github.com/ChunhuiYin/Location-aware_Deep_Collaborative_Filtering.
    """
    user, p = embed_ids("user", n_users, user_fields, latent, _INITIAL_STDDEV)
    service, q = embed_ids("service", n_services, service_fields, latent, _INITIAL_STDDEV)
    x = Concatenate()([*p, *q])
    for width in layers:
        x = Dense(width, activation="relu")(x)
    if shared_count := min(len(user_fields), len(service_fields)):
        locations = [Concatenate()(vectors[1 : 1 + shared_count]) for vectors in (p, q)]
        x = Concatenate()([x, Dot(axes=1, normalize=True)(locations)])
    return keras.Model([user, service], Dense(1)(x), name="ldcf")


def build_plres(
    n_users: int,
    n_services: int,
    *,
    user_histograms: np.ndarray,
    service_histograms: np.ndarray,
    user_fields: Sequence[np.ndarray] = (),
    service_fields: Sequence[np.ndarray] = (),
    latent: int = 16,
    layers: tuple[int, ...] = (128, 64),
) -> keras.Model:
    """Build PLRes: residual blocks on all embeddings, and on the histograms of the two ids' training values.

    Zhang, Xu, Yan, Wang and Fu, Journal of Web Engineering, 2021, arXiv 2011.07780.
    """
    user, p = embed_ids("user", n_users, user_fields, latent, _INITIAL_STDDEV)
    service, q = embed_ids("service", n_services, service_fields, latent, _INITIAL_STDDEV)
    histograms = (
        look_up_features(user, user_histograms, "user_histograms"),
        look_up_features(service, service_histograms, "service_histograms"),
    )
    x = Concatenate()([*p, *q, *histograms])
    for width in layers:
        x = ReLU()(Add()([Dense(width)(Dense(width, activation="relu")(x)), Dense(width)(x)]))
    return keras.Model([user, service], Dense(1)(x), name="plres")

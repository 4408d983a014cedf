"""A joint model of response time and throughput, with shared embeddings. From this directory:

qos evaluate simulated:30x60 --auxiliary tp --models "joint:joint,joint:joint[auxiliary_weight=0]" --densities 0.3
"""

import keras
from keras import layers


def joint(n_users: int, n_services: int, size: int = 16) -> keras.Model:
    """Build a shared layer with a head for each attribute. The output `tp` is trained on the auxiliary attribute."""
    user, service = keras.Input((), dtype="int32", name="user"), keras.Input((), dtype="int32", name="service")
    p, q = layers.Embedding(n_users, size)(user), layers.Embedding(n_services, size)(service)
    shared = layers.Dense(64, activation="relu")(layers.Concatenate()([p, q, p * q]))
    outputs = {name: layers.Dense(1)(layers.Dense(32, activation="relu")(shared)) for name in ("rt", "tp")}
    return keras.Model([user, service], outputs)

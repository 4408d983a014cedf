"""Readings of the GCF paper that we did not take, as models to set beside the ones that we did. From this directory:

qos-reproduce gcf-table2 --models nlmf,other_readings:nlmf_product_first --densities 0.05 --runs 3
"""

import keras
from keras.layers import Add, Concatenate, Dense, Multiply, ReLU

from gcf_keras import dropout, embed, relu_layers, tower


def nlmf_product_first(n_users: int, n_services: int, seed: int) -> keras.Model:
    """NLMF with its ReLU layer after the product of `p` and `q`, and not before it."""
    inputs, p, q = embed(n_users, n_services, 10)
    return keras.Model(inputs, Dense(1)(relu_layers(Multiply()([p, q]), [32])))


def resnet_cf_input_skip(n_users: int, n_services: int, seed: int) -> keras.Model:
    """ResNet-CF with ordinary residual units: the skip starts at the input, projected to the unit's width."""
    inputs, p, q = embed(n_users, n_services, 10)
    x = Concatenate()([p, q])
    for width in tower(32, 3):
        h = Dense(width, activation="relu")(x)
        x = ReLU()(Add()([Dense(width)(dropout(h)), Dense(width, use_bias=False)(x)]))
    return keras.Model(inputs, Dense(1)(x))

"""Extraction of each id's latent vector from a network."""

import numpy as np

from ..data.features import SIDES
from ..errors import InputError
from ..inference.network import Network


def extract_embeddings(network: Network, side: int, indices: np.ndarray) -> np.ndarray:
    """Return a latent vector for each of `indices`, of users if `side` is 0 and of services if it is 1.

    For users it is the output of the layer `user_latent`, else the row of `user_embedding`, else the concatenated
    rows of all trainable user tables. Services are treated likewise.
    """
    name, table_names = SIDES[side], network.get_table_names(side)
    if table_names and f"{name}_latent" in network.layer_names:
        return network(dict.fromkeys(SIDES, np.zeros_like(indices)) | {name: indices}, f"{name}_latent")
    if f"{name}_embedding" in network.layer_names:
        table_names = [f"{name}_embedding"]
    rows = [table.rows[indices] for table in map(network.get_table, table_names) if table.trainable]
    if not rows:
        raise InputError(f"The model has no Embedding on its {name} input, and none called {name}_embedding.")
    return np.concatenate(rows, axis=1)

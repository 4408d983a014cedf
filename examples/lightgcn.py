"""LightGCN (He et al., 2020), with a regression head. From this directory:

qos evaluate simulated:30x60 --models lightgcn:lightgcn,imedian --densities 0.3 --runs 1
"""

import keras
import numpy as np
import pandas as pd
from keras import ops


class GraphEmbedding(keras.layers.Layer):
    """The mean of the nodes' embeddings after 0 to `depth` rounds of propagation along the edges."""

    def __init__(self, node_count: int, sources: np.ndarray, targets: np.ndarray, size: int, depth: int) -> None:
        super().__init__()
        degree = np.bincount(targets, minlength=node_count)
        self.edge_weights = (degree[sources] * degree[targets])[:, None].astype("float32") ** -0.5
        self.node_count, self.sources, self.targets, self.depth = node_count, sources, targets, depth
        self.table = self.add_weight((node_count, size), "random_normal")

    def call(self, nodes: list) -> list:
        total = current = ops.convert_to_tensor(self.table)
        for _ in range(self.depth):
            messages = ops.take(current, self.sources, axis=0) * self.edge_weights
            current = ops.segment_sum(messages, self.targets, num_segments=self.node_count)
            total = total + current
        return [ops.take(total / (self.depth + 1), indices, axis=0) for indices in nodes]


def lightgcn(n_users: int, n_services: int, train: pd.DataFrame, size: int = 16, depth: int = 2) -> keras.Model:
    """Build the network on the bipartite graph of `train`, which holds no validation or test cell."""
    user_nodes, service_nodes = train.user.to_numpy(), train.service.to_numpy() + n_users
    sources, targets = np.r_[user_nodes, service_nodes], np.r_[service_nodes, user_nodes]
    user, service = keras.Input((), dtype="int32", name="user"), keras.Input((), dtype="int32", name="service")
    p, q = GraphEmbedding(n_users + n_services, sources, targets, size, depth)([user, service + n_users])
    return keras.Model([user, service], keras.layers.Dense(1)(keras.layers.Concatenate()([p, q, p * q])))

"""CLUS: means within clusters of slots, of users and of services."""

import warnings
from functools import partial

import numpy as np

from ...data.observations import Observations, encode_pairs
from .means import Predict, compute_user_means, look_up_values


def clus(train: Observations, slot: np.ndarray, seed: int, clusters: int) -> list[Predict]:
    """Fit CLUS, and return a prediction function for each slot.

    A prediction is the first of these means that exists: the pair's in the slot's cluster, that of the user's,
    service's and slot's clusters, the service's in the slot, the user's in the slot, and the global mean.
    """
    model = _ClusterMeans(train, slot, seed, clusters)
    return [partial(model.predict, index) for index in range(int(slot.max()) + 1)]


class _ClusterMeans:
    def __init__(self, train: Observations, slot: np.ndarray, seed: int, cluster_count: int) -> None:
        self._shape, self._cluster_count = train.shape, cluster_count
        slot_means = np.bincount(slot, train.value) / np.bincount(slot)
        self._slot_cluster = _assign_clusters(slot_means[:, None], cluster_count, seed)
        self._user_cluster, self._service_cluster = (
            _assign_clusters(_compute_profiles(side, self._slot_cluster[slot]), cluster_count, seed)
            for side in (train, train.transpose())
        )
        self._tables = []
        for key in self._compute_keys(train.user, train.service, slot):
            keys, group = np.unique(key, return_inverse=True)
            self._tables.append((keys, np.bincount(group, train.value) / np.bincount(group)))

    def predict(self, slot: int, user: np.ndarray, service: np.ndarray) -> np.ndarray:
        prediction = np.full(len(user), np.nan)
        for table, key in zip(self._tables, self._compute_keys(user, service, np.full(len(user), slot)), strict=True):
            is_missing = np.isnan(prediction)
            prediction[is_missing] = look_up_values(*table, key[is_missing])
        return prediction

    def _compute_keys(self, user: np.ndarray, service: np.ndarray, slot: np.ndarray) -> list[np.ndarray]:
        """Compute each row's group at each level, from the most specific to the global one."""
        user_count, service_count = self._shape
        slot_cluster = self._slot_cluster[slot]
        slot_and_user_cluster = encode_pairs(slot_cluster, self._user_cluster[user], self._cluster_count)
        return [
            encode_pairs(encode_pairs(slot_cluster, user, user_count), service, service_count),
            encode_pairs(slot_and_user_cluster, self._service_cluster[service], self._cluster_count),
            encode_pairs(slot, service, service_count),
            encode_pairs(slot, user, user_count),
            np.zeros_like(user),
        ]


def _compute_profiles(train: Observations, slot_cluster: np.ndarray) -> np.ndarray:
    """Compute each user's mean in each cluster of slots, or its overall mean where it has no value there."""
    shape = train.shape[0], int(slot_cluster.max()) + 1
    key = encode_pairs(train.user, slot_cluster, shape[1])
    total = np.bincount(key, train.value, shape[0] * shape[1]).reshape(shape)
    count = np.bincount(key, minlength=shape[0] * shape[1]).reshape(shape)
    return np.where(count > 0, total / np.maximum(count, 1), compute_user_means(train)[:, None])


def _assign_clusters(points: np.ndarray, cluster_count: int, seed: int) -> np.ndarray:
    """Cluster `points` by k-means with random initialization."""
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.exceptions import ConvergenceWarning

    k_means = KMeans(min(cluster_count, len(points)), init="random", n_init=1, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # duplicate points leave fewer clusters, which is harmless
        return k_means.fit_predict(points).astype("int64")

"""UPCC, IPCC and UIPCC. Similarities are computed for one user at a time, so memory is linear in the observations."""

from functools import partial

import numpy as np
from scipy import sparse

from ...data.observations import Observations
from .kernels import compile_kernel
from .means import Predict, compute_user_means, predict_transposed

CsrArrays = tuple[np.ndarray, np.ndarray, np.ndarray]  # row offsets, column indices and values


def upcc(train: Observations, neighbours: int) -> Predict:
    """Fit UPCC: the user's mean, plus the weighted deviations of the most similar users who observed the service."""
    return partial(_predict_from_neighbours, *_compute_deviations(train), neighbours)


def ipcc(train: Observations, neighbours: int) -> Predict:
    """Fit IPCC: UPCC on the transposed matrix."""
    return partial(predict_transposed, upcc(train.transpose(), neighbours))


def uipcc(train: Observations, neighbours: int, blend: float) -> Predict:
    """Fit UIPCC: `blend * UPCC + (1 - blend) * IPCC`."""
    return partial(_predict_blend, upcc(train, neighbours), ipcc(train, neighbours), blend)


def compute_neighbour_weights(train: Observations, neighbours: int) -> sparse.csr_array:
    """Compute a users x users matrix of each user's largest positive similarities, normalized to sum to 1."""
    _, by_user, by_service = _compute_deviations(train)
    weights, indices = _find_nearest_users(by_user, by_service, neighbours)
    user_count = len(weights)
    offsets = np.arange(user_count + 1) * neighbours
    return sparse.csr_array((weights.ravel(), indices.ravel(), offsets), (user_count, user_count))


def compress_rows(observations: Observations, values: np.ndarray) -> CsrArrays:
    """Group `values` by user. The indices are unsigned, so that the kernels need no check for negative ones."""
    matrix = sparse.csr_array((values, (observations.user, observations.service)), observations.shape)
    return matrix.indptr.astype("uint32"), matrix.indices.astype("uint32"), matrix.data


def _predict_blend(first: Predict, second: Predict, blend: float, user: np.ndarray, service: np.ndarray) -> np.ndarray:
    return blend * first(user, service) + (1 - blend) * second(user, service)


def _compute_deviations(train: Observations) -> tuple[np.ndarray, CsrArrays, CsrArrays]:
    """Compute the users' means, and each value's deviation from its user's mean, grouped by user and by service."""
    means = compute_user_means(train)
    deviation = train.value - means[train.user]
    deviation[np.abs(deviation) < 1e-12 * train.value] = 0  # equal values must not correlate through rounding
    return means, compress_rows(train, deviation), compress_rows(train.transpose(), deviation)


@compile_kernel()
def _rank_similar_users(
    u: int, by_user: CsrArrays, by_service: CsrArrays, sums: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the users with a positive Pearson similarity to `u`, most similar first, and those similarities.

    `sums` is a zeroed users x 4 buffer, and is zeroed again on return. Only the rows of users who share a service with
    `u` are touched, so the cost does not grow with the number of users.
    """
    offsets, services, user_deviations = by_user
    service_offsets, users, service_deviations = by_service
    visited = np.empty(len(sums) + 1, np.uint32)
    visited_count = 0
    for i in range(offsets[u], offsets[u + 1]):
        a, s = user_deviations[i], services[i]
        for j in range(service_offsets[s], service_offsets[s + 1]):
            b, v = service_deviations[j], users[j]
            visited[visited_count] = v
            visited_count += sums[v, 3] == 0
            sums[v, 0] += a * b
            sums[v, 1] += a * a
            sums[v, 2] += b * b
            sums[v, 3] += 1
    visited = visited[:visited_count]
    # Sorted by index, so that the stable sort below breaks ties as the toolkit does.
    similar = np.sort(visited[(visited != u) & (sums[visited, 0] > 0) & (sums[visited, 3] >= 2)])
    similarity = sums[similar, 0] / np.sqrt(sums[similar, 1] * sums[similar, 2])
    sums[visited] = 0
    order = np.argsort(-similarity, kind="mergesort")
    return similar[order], similarity[order]


@compile_kernel()
def _find_nearest_users(by_user: CsrArrays, by_service: CsrArrays, neighbours: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized similarities and the indices of each user's neighbours, padded with zeros."""
    user_count = len(by_user[0]) - 1
    weights = np.zeros((user_count, neighbours))
    indices = np.zeros((user_count, neighbours), np.int64)
    sums = np.zeros((user_count, 4))
    for u in range(user_count):
        similar, similarity = _rank_similar_users(u, by_user, by_service, sums)
        total = similarity[:neighbours].sum()
        for n in range(min(neighbours, len(similar))):
            indices[u, n], weights[u, n] = similar[n], similarity[n] / total
    return weights, indices


@compile_kernel()
def _predict_from_neighbours(
    means: np.ndarray, by_user: CsrArrays, by_service: CsrArrays, neighbours: int, user: np.ndarray, service: np.ndarray
) -> np.ndarray:
    """Visit each user's neighbours in order of similarity, until each queried service has `neighbours` of them."""
    offsets, services, deviations = by_user
    # The queried pairs of each user form a linked list.
    head, successor = np.full(len(means), -1), np.empty(len(user), np.int64)
    for pair in range(len(user)):
        successor[pair], head[user[pair]] = head[user[pair]], pair

    predictions, sums = np.empty(len(user)), np.zeros((len(means), 4))
    capacity = np.minimum(np.diff(by_service[0].astype(np.int64)), neighbours)
    remaining = np.zeros_like(capacity)
    weighted_sum, weight_sum = np.zeros(len(capacity)), np.zeros(len(capacity))
    for u in np.flatnonzero(head >= 0):
        total_remaining, pair = 0, head[u]
        while pair >= 0:
            s = service[pair]
            total_remaining += capacity[s] - remaining[s]  # a repeated query counts once
            remaining[s], weighted_sum[s], weight_sum[s] = capacity[s], 0.0, 0.0
            pair = successor[pair]
        similar, similarity = _rank_similar_users(u, by_user, by_service, sums)
        for n in range(len(similar)):
            for i in range(offsets[similar[n]], offsets[similar[n] + 1]):
                s = services[i]
                if remaining[s]:
                    remaining[s] -= 1
                    total_remaining -= 1
                    weighted_sum[s] += similarity[n] * deviations[i]
                    weight_sum[s] += similarity[n]
            if not total_remaining:
                break
        pair = head[u]
        while pair >= 0:
            s = service[pair]
            estimate = means[u] + weighted_sum[s] / weight_sum[s] if weight_sum[s] else 0.0
            predictions[pair] = estimate if estimate > 0 else means[u]
            remaining[s], pair = 0, successor[pair]
    return predictions

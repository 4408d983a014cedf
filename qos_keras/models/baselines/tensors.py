"""TF, WSPred and NTF: a value is a sum of products of its user's, its service's and its slot's factors.

The tensor is unfolded to a matrix with a row for each (user, slot), whose factors are the product of the user's and
the slot's, so the kernels of `factors` apply. Each model returns a prediction function for each slot.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from ...data.observations import Observations, encode_pairs
from .factors import (
    Axes,
    apply_multiplicative_update,
    compute_dot,
    compute_gradients,
    compute_row_sums,
    predict_products,
    search_step_size,
)
from .kernels import compile_kernel
from .means import Predict
from .neighbours import CsrArrays


def tf(
    train: Observations, slot: np.ndarray, seed: int, rank: int, iterations: int, penalty: float, step: float
) -> list[Predict]:
    """Fit TF: full-batch gradient descent on half the squared error plus `penalty / 2` times the squared factors."""
    (u, s, t), axes = initialize_factors(train, slot, rank, seed), tuple(range(rank))
    tensor, error = _UnfoldedTensor.from_probes(train, slot), np.empty(len(train))
    for _ in range(iterations):
        ur, tr = u[tensor.user], t[tensor.slot]
        dw, ds = compute_gradients(axes, tensor.rows, ur * tr, s, error, False)
        du, ds = tensor.to_users @ (dw * tr) + penalty * u, ds + penalty * s
        dt = tensor.to_slots @ (dw * ur) + penalty * t
        dur, dtr = du[tensor.user], dt[tensor.slot]
        coefficients = _compute_loss_polynomial(
            axes, tensor.rows, ur * tr, dur * tr + ur * dtr, dur * dtr, s, ds, error
        )
        step_size = search_step_size(coefficients, step, penalty, (u, s, t), (du, ds, dt))
        u, s, t = u - step_size * du, s - step_size * ds, t - step_size * dt
    return [partial(_predict_slot, axes, u, s, slot_factors) for slot_factors in t]


def wspred(
    train: Observations,
    slot: np.ndarray,
    seed: int,
    rank: int,
    iterations: int,
    penalty: float,
    step: float,
    pull: float,
) -> list[Predict]:
    """Fit WSPred: TF plus `pull / 2` times the squared difference between each prediction and its pair's mean."""
    pair = np.unique(encode_pairs(train.user, train.service, train.shape[1]), return_inverse=True)[1]
    mean = (np.bincount(pair, train.value) / np.bincount(pair))[pair]
    # Up to a constant, that objective is `1 + pull` times TF's on a blend of the value and the mean.
    blended = replace(train, value=(train.value + pull * mean) / (1 + pull))
    return tf(blended, slot, seed, rank, iterations, penalty / (1 + pull), step * (1 + pull))


def ntf(train: Observations, slot: np.ndarray, seed: int, rank: int, iterations: int, penalty: float) -> list[Predict]:
    """Fit NTF by multiplicative updates of the user, service and slot factors in turn."""
    (u, s, t), axes = initialize_factors(train, slot, rank, seed), tuple(range(rank))
    tensor, penalty = _UnfoldedTensor.from_probes(train, slot), float(penalty)
    offsets, services, values = tensor.rows
    row = np.repeat(np.arange(len(tensor.user)), np.diff(offsets))
    by_service = _compress_probes(services, row, values, len(s))
    for _ in range(iterations):
        tr = t[tensor.slot]
        sums = compute_row_sums(axes, tensor.rows, u[tensor.user] * tr, s)
        apply_multiplicative_update(u, *(tensor.to_users @ (row_sum * tr) for row_sum in sums), penalty)
        ur = u[tensor.user]
        apply_multiplicative_update(s, *compute_row_sums(axes, by_service, s, ur * tr), penalty)
        sums = compute_row_sums(axes, tensor.rows, ur * tr, s)
        apply_multiplicative_update(t, *(tensor.to_slots @ (row_sum * ur) for row_sum in sums), penalty)
    return [partial(_predict_slot, axes, u, s, slot_factors) for slot_factors in t]


def initialize_factors(train: Observations, slot: np.ndarray, rank: int, seed: int) -> list[np.ndarray]:
    """Draw user, service and slot factors uniformly from [0, 1)."""
    rng = np.random.default_rng(seed)
    return [rng.random((row_count, rank)) for row_count in (*train.shape, int(slot.max()) + 1)]


@dataclass(frozen=True)
class _UnfoldedTensor:
    """The probes as a sparse matrix with a row for each (user, slot) and a column for each service."""

    rows: CsrArrays
    user: np.ndarray  # of each row
    slot: np.ndarray
    to_users: sparse.csr_array  # sums the rows of each user
    to_slots: sparse.csr_array

    @classmethod
    def from_probes(cls, train: Observations, slot: np.ndarray) -> _UnfoldedTensor:
        user_count, slot_count = train.shape[0], int(slot.max()) + 1
        row_keys, row = np.unique(encode_pairs(slot, train.user, user_count), return_inverse=True)
        row_slot, row_user = np.divmod(row_keys, user_count)
        to_users, to_slots = (
            sparse.csr_array((np.ones(len(ids)), (ids, np.arange(len(ids)))), (row_count, len(ids)))
            for ids, row_count in ((row_user, user_count), (row_slot, slot_count))
        )
        return cls(
            _compress_probes(row, train.service, train.value, len(row_keys)), row_user, row_slot, to_users, to_slots
        )


def _compress_probes(row: np.ndarray, column: np.ndarray, values: np.ndarray, row_count: int) -> CsrArrays:
    """Build CSR arrays that keep the repeated probes of a cell separate, where SciPy would sum them."""
    order = np.argsort(row, kind="stable")
    offsets = np.r_[0, np.cumsum(np.bincount(row, minlength=row_count))]
    return offsets.astype("uint32"), column[order].astype("uint32"), values[order]


def _predict_slot(
    axes: Axes, u: np.ndarray, s: np.ndarray, slot_factors: np.ndarray, user: np.ndarray, service: np.ndarray
) -> np.ndarray:
    return predict_products(axes, u * slot_factors, s, user, service)


@compile_kernel(fastmath=True)
def _compute_loss_polynomial(
    axes: Axes,
    rows: CsrArrays,
    w: np.ndarray,
    w1: np.ndarray,
    w2: np.ndarray,
    s: np.ndarray,
    ds: np.ndarray,
    error: np.ndarray,
) -> tuple[float, ...]:
    """Compute the coefficients of t to t⁶ in half the squared error of `(w - t w1 + t² w2) (s - t ds)ᵀ`."""
    offsets, services, _ = rows
    first = second = third = fourth = fifth = sixth = 0.0
    for i in range(len(w)):
        for cell in range(offsets[i], offsets[i + 1]):
            j, e = services[cell], error[cell]
            b = compute_dot(axes, w1, i, s, j) + compute_dot(axes, w, i, ds, j)
            c = compute_dot(axes, w2, i, s, j) + compute_dot(axes, w1, i, ds, j)
            d = compute_dot(axes, w2, i, ds, j)
            first -= e * b
            second += e * c + b * b / 2
            third -= e * d + b * c
            fourth += b * d + c * c / 2
            fifth -= c * d
            sixth += d * d / 2
    return first, second, third, fourth, fifth, sixth

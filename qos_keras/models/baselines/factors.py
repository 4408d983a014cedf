"""PMF, NMF, NIMF and CMF. Each minimises half a summed loss plus `penalty / 2 (|U|² + |S|²)`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import sparse

from ...data.observations import Observations
from .kernels import compile_kernel
from .means import Predict
from .neighbours import CsrArrays, compress_rows, compute_neighbour_weights

MAX_HALVINGS = 20
_BLOCK_SIZE = 128  # rows

# A tuple as long as the rank. Its length is part of its type, so the loops over it are compiled unrolled.
Axes = tuple[int, ...]


def pmf(train: Observations, seed: int, rank: int, iterations: int, penalty: float, step: float) -> Predict:
    """Fit PMF: full-batch gradient descent on `U Sᵀ`."""
    return _fit_by_gradient_descent(
        train, sparse.eye_array(train.shape[0], format="csr"), seed, rank, iterations, penalty, step
    )


def nimf(
    train: Observations,
    seed: int,
    rank: int,
    iterations: int,
    penalty: float,
    step: float,
    neighbours: int,
    own_share: float,
) -> Predict:
    """Fit NIMF: PMF on `B U Sᵀ`, where `B` blends each user with its nearest neighbours."""
    identity = sparse.eye_array(train.shape[0], format="csr")
    blend = own_share * identity + (1 - own_share) * compute_neighbour_weights(train, neighbours)
    return _fit_by_gradient_descent(train, blend, seed, rank, iterations, penalty, step)


def nmf(train: Observations, seed: int, rank: int, iterations: int, penalty: float) -> Predict:
    """Fit NMF by multiplicative updates, which keep both factors non-negative."""
    (u, s), axes = initialize_factors(train.shape, rank, seed), tuple(range(rank))
    by_user, by_service = compress_rows(train, train.value), compress_rows(train.transpose(), train.value)
    for _ in range(iterations):
        _update_in_blocks(axes, by_user, u, s, float(penalty))
        _update_in_blocks(axes, by_service, s, u, float(penalty))
    return partial(predict_products, axes, u, s)


def cmf(train: Observations, seed: int, rank: int, iterations: int, penalty: float, step: float) -> Predict:
    """Fit CMF: full-batch descent on the Cauchy loss `log(1 + r²)`. The step shrinks by 10% every 50 iterations."""
    (u, s), axes = initialize_factors(train.shape, rank, seed), tuple(range(rank))
    rows, error = compress_rows(train, train.value), np.empty(len(train))
    for iteration in range(iterations):
        du, ds = compute_gradients(axes, rows, u, s, error, True)
        step_size = step * 0.9 ** (iteration / 50)
        u, s = u - step_size * (du + penalty * u), s - step_size * (ds + penalty * s)
    return partial(predict_products, axes, u, s)


def initialize_factors(shape: tuple[int, int], rank: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw user and service factors uniformly from [0, 1)."""
    rng = np.random.default_rng(seed)
    return rng.random((shape[0], rank)), rng.random((shape[1], rank))


def search_step_size(
    coefficients: Sequence[float],
    step: float,
    penalty: float,
    factors: Sequence[np.ndarray],
    gradients: Sequence[np.ndarray],
) -> float:
    """Halve `step` until the objective does not increase, at most `MAX_HALVINGS` times.

    Along the gradient the loss is a polynomial in the step size, so one pass over the data evaluates every halving.
    `coefficients` holds that polynomial, from the linear term up.
    """
    linear = coefficients[0] - penalty * sum(map(np.vdot, factors, gradients, strict=False))
    square = coefficients[1] + penalty / 2 * sum(map(np.vdot, gradients, gradients, strict=False))
    steps = step / 2.0 ** np.arange(MAX_HALVINGS + 1)
    is_descent = np.polyval([*coefficients[:1:-1], square, linear], steps) <= 0
    return steps[is_descent.argmax() if is_descent.any() else -1]


def _fit_by_gradient_descent(
    train: Observations, blend: sparse.csr_array, seed: int, rank: int, iterations: int, penalty: float, step: float
) -> Predict:
    (u, s), axes = initialize_factors(train.shape, rank, seed), tuple(range(rank))
    rows, blend_transposed = compress_rows(train, train.value), blend.T.tocsr()
    error = np.empty(len(train))
    for _ in range(iterations):
        blended = blend @ u
        du, ds = compute_gradients(axes, rows, blended, s, error, False)
        du, ds = blend_transposed @ du + penalty * u, ds + penalty * s
        step_size = search_step_size(
            _compute_loss_polynomial(axes, rows, blended, s, blend @ du, ds, error), step, penalty, (u, s), (du, ds)
        )
        u, s = u - step_size * du, s - step_size * ds
    return partial(predict_products, axes, blend @ u, s)


@compile_kernel(fastmath=True, inline="always")
def compute_dot(axes: Axes, a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Compute the dot product of `a[i]` and `b[j]`."""
    total = 0.0
    for k in range(len(axes)):
        total += a[i, k] * b[j, k]
    return total


@compile_kernel(fastmath=True)
def predict_products(axes: Axes, u: np.ndarray, s: np.ndarray, user: np.ndarray, service: np.ndarray) -> np.ndarray:
    """Compute the dot product of each pair's user factors `u` and service factors `s`."""
    return np.array([compute_dot(axes, u, user[pair], s, service[pair]) for pair in range(len(user))])


@compile_kernel(fastmath=True)
def compute_gradients(
    axes: Axes, rows: CsrArrays, u: np.ndarray, s: np.ndarray, error: np.ndarray, is_cauchy: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the gradients of the squared error or of the Cauchy loss, and write each cell's residual to `error`."""
    offsets, services, values = rows
    du, ds = np.zeros_like(u), np.zeros_like(s)
    for i in range(len(u)):
        for cell in range(offsets[i], offsets[i + 1]):
            j = services[cell]
            e = error[cell] = compute_dot(axes, u, i, s, j) - values[cell]
            if is_cauchy:
                e /= 1 + e * e
            for k in range(len(axes)):
                du[i, k] += e * s[j, k]
                ds[j, k] += e * u[i, k]
    return du, ds


@compile_kernel(fastmath=True)
def _compute_loss_polynomial(
    axes: Axes, rows: CsrArrays, u: np.ndarray, s: np.ndarray, du: np.ndarray, ds: np.ndarray, error: np.ndarray
) -> tuple[float, float, float, float]:
    """Compute the coefficients of t to t⁴ in half the squared error of `(u - t du) (s - t ds)ᵀ`."""
    offsets, services, _ = rows
    linear = square = cubic = quartic = 0.0
    for i in range(len(u)):
        for cell in range(offsets[i], offsets[i + 1]):
            j, e = services[cell], error[cell]
            b, c = compute_dot(axes, du, i, s, j) + compute_dot(axes, u, i, ds, j), compute_dot(axes, du, i, ds, j)
            linear -= e * b
            square += e * c + b * b / 2
            cubic -= b * c
            quartic += c * c / 2
    return linear, square, cubic, quartic


@compile_kernel(fastmath=True)
def compute_row_sums(axes: Axes, rows: CsrArrays, u: np.ndarray, s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute `R S` and `(M ⊙ U Sᵀ) S`, where `M` masks the observed cells."""
    offsets, services, values = rows
    observed, estimated = np.empty_like(u), np.empty_like(u)
    numerator, denominator = np.empty(len(axes)), np.empty(len(axes))
    for i in range(len(u)):
        for k in range(len(axes)):
            numerator[k], denominator[k] = 0.0, 0.0
        for cell in range(offsets[i], offsets[i + 1]):
            j, value = services[cell], values[cell]
            estimate = compute_dot(axes, u, i, s, j)
            for k in range(len(axes)):
                numerator[k] += value * s[j, k]
                denominator[k] += estimate * s[j, k]
        for k in range(len(axes)):
            observed[i, k], estimated[i, k] = numerator[k], denominator[k]
    return observed, estimated


@compile_kernel(fastmath=True)
def apply_multiplicative_update(u: np.ndarray, observed: np.ndarray, estimated: np.ndarray, penalty: float) -> None:
    """Apply `U ← U ⊙ observed ⊘ (estimated + penalty U)`, in place."""
    for i in range(u.shape[0]):
        for k in range(u.shape[1]):
            denominator = estimated[i, k] + penalty * u[i, k]
            # Flush a vanishing factor to zero: subnormal numbers would slow every later pass.
            u[i, k] = u[i, k] * observed[i, k] / denominator if u[i, k] > 1e-100 and denominator > 0 else 0.0


@compile_kernel(fastmath=True)
def _update_in_blocks(axes: Axes, rows: CsrArrays, u: np.ndarray, s: np.ndarray, penalty: float) -> None:
    """Update `u` multiplicatively, in blocks of rows whose sums stay in the processor's cache."""
    offsets, services, values = rows
    for start in range(0, len(u), _BLOCK_SIZE):
        block = u[start : start + _BLOCK_SIZE]
        observed, estimated = compute_row_sums(axes, (offsets[start:], services, values), block, s)
        apply_multiplicative_update(block, observed, estimated, penalty)

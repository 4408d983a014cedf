"""A network's output as a distribution: a mixture of logistics over the target.

The output is a point estimate, and then each component's weight, location and scale. Functions take `xp`, NumPy or
`keras.ops`, so that a saved graph and the NumPy runtime share their code.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .scaling import TargetScaler

_BISECTION_STEPS, _NEWTON_STEPS = 12, 10
_TOLERANCE = 0.01  # convergence is quadratic, so the error after a step of this size is about its square
# The trapezoid rule, which converges fast on a smooth density such as the standard logistic's.
_NODES = np.linspace(-9, 9, 13, dtype="float32")
_DENSITY = (_density := np.cosh(_NODES / 2) ** -2) / _density.sum()


class Mixture(NamedTuple):
    """Arrays of shape (components, pairs). The long axis is last, where NumPy vectorizes best."""

    weight: Any
    location: Any
    scale: Any


def split_components(output: Any) -> tuple[Any, Any, Any]:
    """Split a network's output into weights, locations and scales, with a row for each cell."""
    count = output.shape[1] // 3
    return output[:, 1 : 1 + count], output[:, 1 + count : 1 + 2 * count], output[:, 1 + 2 * count :]


def pool_mixtures(outputs: Sequence[Any], xp: Any = np) -> Mixture:
    """Combine the networks' mixtures into one, with equal weights."""
    weight, location, scale = (
        xp.concatenate([xp.transpose(part) for part in parts], axis=0)
        for parts in zip(*map(split_components, outputs), strict=True)
    )
    if xp is np:
        weight, location, scale = map(np.ascontiguousarray, (weight, location, scale))
    return Mixture(weight / len(outputs), location, scale)


def compute_quantiles(mixture: Mixture, levels: Sequence[float], xp: Any = np) -> Any:
    """Compute a row of quantiles for each level: by bisection in a graph, and first by Newton's method in NumPy."""
    if xp is not np:
        return _solve_by_bisection(mixture, levels, xp)
    quantiles = np.array([_solve_by_newton(mixture, level) for level in levels])
    if len(unconverged := np.flatnonzero(np.isnan(quantiles).any(axis=0))):
        bisected = _solve_by_bisection(Mixture(*(part.take(unconverged, axis=1) for part in mixture)), levels, np)
        quantiles[:, unconverged] = np.where(np.isnan(quantiles[:, unconverged]), bisected, quantiles[:, unconverged])
    return quantiles


def _solve_by_newton(mixture: Mixture, level: float) -> np.ndarray:
    """Apply Newton's method to the log odds, which are linear for one logistic. Unconverged cells get NaN."""
    weight, location, scale = mixture
    if level > 0.5:  # probabilities near 0 have more significant digits than those near 1
        return -_solve_by_newton(Mixture(weight, -location, scale), 1 - level)
    target_logit, inverse_scale = math.log(level / (1 - level)), 1 / scale
    component_quantiles, density_weight = location + target_logit * scale, weight * inverse_scale
    estimate = np.einsum("kn,kn->n", weight, component_quantiles)
    low, high = component_quantiles.min(axis=0), component_quantiles.max(axis=0)
    quantiles, pending = np.full_like(estimate, np.nan), np.arange(len(estimate))
    converged = np.zeros(len(estimate), bool)
    with np.errstate(all="ignore"):
        for _ in range(_NEWTON_STEPS):
            component_cdfs = location - estimate
            component_cdfs *= inverse_scale
            np.exp(component_cdfs, out=component_cdfs)
            component_cdfs += 1
            np.divide(1, component_cdfs, out=component_cdfs)
            cdf = np.einsum("kn,kn->n", weight, component_cdfs)
            component_cdfs -= component_cdfs * component_cdfs
            residual = target_logit - np.log(cdf / (1 - cdf))
            step = residual * cdf * (1 - cdf) / np.einsum("kn,kn->n", density_weight, component_cdfs)
            step[converged] = 0  # so that a cell's result does not depend on the others
            converged |= np.maximum(np.abs(residual), np.abs(step)) < _TOLERANCE
            low, high = np.where(residual > 0, estimate, low), np.where(residual < 0, estimate, high)
            estimate = estimate + step
            estimate = np.where(converged | ((low < estimate) & (estimate < high)), estimate, (low + high) / 2)
            if 2 * np.count_nonzero(converged) > len(pending):  # with fewer, compacting costs more than it saves
                quantiles[pending[converged]] = estimate[converged]
                remaining = np.flatnonzero(~converged)
                pending, estimate, low, high, converged = (
                    part[remaining] for part in (pending, estimate, low, high, converged)
                )
                location, inverse_scale = location.take(remaining, axis=1), inverse_scale.take(remaining, axis=1)
                weight, density_weight = weight.take(remaining, axis=1), density_weight.take(remaining, axis=1)
            if not len(pending):
                break
    quantiles[pending[converged]] = estimate[converged]
    return quantiles


def _solve_by_bisection(mixture: Mixture, levels: Sequence[float], xp: Any) -> Any:
    """Bisect between the components' quantiles, which bound the mixture's, and end with a Newton step."""
    probability = np.array(levels, "float32")[:, None]
    weight, location, scale = (xp.expand_dims(part, 1) for part in mixture)
    component_quantiles = location + scale * np.log(probability / (1 - probability))
    lowest, highest = xp.min(component_quantiles, axis=0), xp.max(component_quantiles, axis=0)
    estimate, radius, slope = (lowest + highest) / 2, (highest - lowest) / 2, 0.5 / scale

    def compute_residual(estimate: Any) -> tuple[Any, Any]:
        """Return 2 * (level - CDF) and the components' tanh(z / 2). A logistic's CDF is (1 + tanh(z / 2)) / 2."""
        tanh_values = xp.tanh((estimate - location) * slope)
        return xp.subtract(2 * probability - 1, xp.sum(weight * tanh_values, axis=0)), tanh_values

    for _ in range(_BISECTION_STEPS):
        radius = radius / 2
        estimate = estimate + radius * xp.sign(compute_residual(estimate)[0])
    residual, tanh_values = compute_residual(estimate)
    step = residual / (xp.sum(weight * slope * (1 - tanh_values * tanh_values), axis=0) + 1e-9)
    return estimate + xp.minimum(xp.maximum(step, -radius), radius)


def compute_mean(mixture: Mixture, scaler: TargetScaler, xp: Any = np) -> Any:
    """Compute each cell's expected value, in the data's unit and within the scaler's limits."""
    location, width = (xp.expand_dims(part * scaler.unit, 1) for part in mixture[1:])
    values = scaler.invert_log_and_clip(location + scaler.centre + width * _NODES[:, None], xp)
    return xp.sum(mixture.weight * xp.matmul(_DENSITY[None, None, :], values)[:, 0, :], axis=0)

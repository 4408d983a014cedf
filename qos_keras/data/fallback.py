"""The median fall-back, for a pair whose user or service has no training value.

Arrays here are indexed by an id's index plus 1, so that entry 0 stands for the unknown id, -1.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .observations import Observations


def compute_fallback_medians(train: Observations) -> np.ndarray:
    """Compute the global median, followed by each user's. A user without values gets the global median."""
    global_median = np.median(train.value)
    return np.r_[global_median, np.nan_to_num(train.compute_user_medians(), nan=global_median)]


def mark_measured_ids(train: Observations) -> list[np.ndarray]:
    """Mark the users, and the services, that have a value in `train`."""
    sides = zip((train.user, train.service), train.shape, strict=True)
    return [np.bincount(indices + 1, minlength=count + 1) > 0 for indices, count in sides]


def select_fallback(is_measured_service: Any, service_median: Any, user_median: Any, xp: Any = np) -> Any:
    """Select the service's median if it is measured, and otherwise the user's. `xp` is NumPy or `keras.ops`."""
    return xp.where(is_measured_service, service_median, user_median)


def predict_fallback_medians(train: Observations, user: np.ndarray, service: np.ndarray) -> np.ndarray:
    """Predict each pair by the service's median, else the user's, else the global one."""
    user_median = compute_fallback_medians(train)[user + 1]
    service_median = compute_fallback_medians(train.transpose())[service + 1]
    return select_fallback(mark_measured_ids(train)[1][service + 1], service_median, user_median)


def predict_with_fallback(
    predict: Callable[[np.ndarray, np.ndarray], np.ndarray], train: Observations, user: np.ndarray, service: np.ndarray
) -> np.ndarray:
    """Call `predict` for pairs of measured ids. Others get the service's median, the user's, or the global one."""
    is_measured_user, is_measured_service = mark_measured_ids(train)
    is_warm = is_measured_user[user + 1] & is_measured_service[service + 1]
    if is_warm.all():
        return predict(user, service)
    prediction = predict_fallback_medians(train, user, service)
    if is_warm.any():
        prediction[is_warm] = predict(user[is_warm], service[is_warm])
    return prediction

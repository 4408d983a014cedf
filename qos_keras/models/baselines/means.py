"""UMEAN, IMEAN, UMEDIAN and IMEDIAN, and lookups of group statistics."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

from ...data.observations import Observations

Predict = Callable[[np.ndarray, np.ndarray], np.ndarray]


def umean(train: Observations) -> Predict:
    """Fit UMEAN: the user's mean."""
    return partial(_get_user_values, compute_user_means(train))


def imean(train: Observations) -> Predict:
    """Fit IMEAN: the service's mean."""
    return partial(predict_transposed, umean(train.transpose()))


def umedian(train: Observations) -> Predict:
    """Fit UMEDIAN: the user's median."""
    return partial(_get_user_values, train.compute_user_medians())


def imedian(train: Observations) -> Predict:
    """Fit IMEDIAN: the service's median."""
    return partial(predict_transposed, umedian(train.transpose()))


def predict_transposed(predict: Predict, user: np.ndarray, service: np.ndarray) -> np.ndarray:
    """Call a model that was fitted on the transposed matrix."""
    return predict(service, user)


def compute_user_means(train: Observations) -> np.ndarray:
    """Compute each user's mean. A user without values gets the global mean."""
    count = np.bincount(train.user, minlength=train.shape[0])
    total = np.bincount(train.user, train.value, minlength=train.shape[0])
    return np.where(count > 0, total / np.maximum(count, 1), train.value.mean())


def look_up_values(keys: np.ndarray, values: np.ndarray, query: np.ndarray) -> np.ndarray:
    """Return the value of each key in `query`, or NaN if it is not among the sorted `keys`."""
    index = np.minimum(np.searchsorted(keys, query), len(keys) - 1)
    return np.where(keys[index] == query, values[index], np.nan)


def coalesce_predictions(predictors: Iterable[Callable[..., np.ndarray]], *columns: np.ndarray) -> np.ndarray:
    """Return each row's first prediction that is not NaN. A predictor gets only the rows that are still NaN."""
    prediction = np.full(len(columns[0]), np.nan)
    for predict in predictors:
        if len(rows := np.flatnonzero(np.isnan(prediction))):
            prediction[rows] = predict(*(column[rows] for column in columns))
    return prediction


def _get_user_values(values: np.ndarray, user: np.ndarray, service: np.ndarray) -> np.ndarray:
    return values[user]

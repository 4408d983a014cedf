"""Grid search on a validation set."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import InputError
from .fitted import FittedModel
from .notation import format_settings

log = logging.getLogger(__name__)


def search_grid(
    fit: Callable[[dict[str, Any], Dataset, int], FittedModel],
    grid: dict[str, list[Any]],
    max_candidates: int,
    train: Dataset,
    validation: Dataset,
    seed: int,
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Fit each combination in `grid`, or a random sample of `max_candidates` of them.

    Returns:
        The combination with the lowest MAE on `validation`, and every candidate with its `validation_mae`.
    """
    from sklearn.model_selection import ParameterGrid, ParameterSampler  # slow to import

    candidates = list(ParameterGrid(grid))
    if len(candidates) > max_candidates:
        candidates = list(ParameterSampler(grid, max_candidates, random_state=seed))
    if not len(validation):
        raise InputError(
            "A search needs validation cells, but every training cell is its user's or service's only one."
        )
    actual = validation.rows.value
    errors: list[float | None] = []
    for settings in candidates:
        log.info("Trying %s.", format_settings(settings))
        try:
            prediction = fit(settings, train, seed).predict(validation)
            errors.append(float(np.abs(prediction - actual)[~np.isnan(actual)].mean()))
        except ArithmeticError:  # divergence eliminates only this candidate
            errors.append(None)
    if not (finite_errors := [error for error in errors if error is not None]):
        raise ArithmeticError("training diverged with every candidate of the search")
    results = [settings | {"validation_mae": error} for settings, error in zip(candidates, errors, strict=True)]
    return candidates[errors.index(min(finite_errors))], results

"""The tables by which recent measurements change an ensemble's predictions. A saved model's graph applies them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ProbeScatter:
    """How a single probe differs from its pair's typical value. Arrays have an entry for each service, then one for -1.

    With `x` for the log of a shifted column, as in `Adjustments`:

        lower, upper = exp(x_prediction ∓ hypot(distance, x_column - x_prediction)) - log_offset
        mean         = mean * mean_scale + mean_bias

    Attributes:
        lower_distance: The log distance from a pair's level to the lower end of its probes' interval.
        upper_distance: The same for the upper end.
        mean_scale: The factor on the mean.
        mean_bias: The term that is added to the mean.
        ceiling: The maximum of `prediction`, `lower` and `upper`. It may be infinite.
    """

    lower_distance: np.ndarray
    upper_distance: np.ndarray
    mean_scale: np.ndarray
    mean_bias: np.ndarray
    ceiling: float


@dataclass(frozen=True, eq=False)
class Adjustments:
    """The difference between an ensemble's columns and the current predictions, in three steps.

    1. Where a pair's `shift` is not 0, each column becomes `max(exp(x) - log_offset, 0)`, with
       `x = log(max(column, 0) + log_offset) + shift`. A pair that is not listed has `user_shift + service_shift`.
    2. `scatter` is applied, if there is one.
    3. The listed pairs get `pair_columns`, if there are any.

    Attributes:
        log_offset: A positive number that is added to a value before its log is taken.
        user_shift: The log factor of each user, followed by that of the unknown id, -1.
        service_shift: The same for services.
        pair_user: The user index of each listed pair. The pairs are distinct, and may be in any order.
        pair_service: The service index of each listed pair.
        pair_shift: Each listed pair's shift. Exactly one of this and `pair_columns` is given.
        pair_columns: Each listed pair's final values, for at least the ensemble's columns.
        scatter: Given if the predictions are those of a single probe.
    """

    log_offset: float
    user_shift: np.ndarray
    service_shift: np.ndarray
    pair_user: np.ndarray
    pair_service: np.ndarray
    pair_shift: np.ndarray | None = None
    pair_columns: Mapping[str, np.ndarray] | None = None
    scatter: ProbeScatter | None = None

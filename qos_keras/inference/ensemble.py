"""A trained model on indices, and the conversion of its networks' outputs to predictions.

Functions take `xp`, NumPy or `keras.ops`, so that a saved graph and the NumPy runtime share their code. They exchange a
*summary*, which has a row for each pair. Its columns are the median, as a target; for a mixture, the mean, as a value;
and, if there are intervals, the distance in targets from the median to each quantile.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from ..data.fallback import compute_fallback_medians, mark_measured_ids, select_fallback
from ..data.features import SIDES, FeatureEncoder
from ..data.observations import Observations
from . import mixtures
from .calibration import INTERVAL, decode_summary
from .divergence import check_finite
from .network import Network
from .parallel import map_slices
from .scaling import TargetScaler

# The columns of a fallback table: the id has a value; it has a value or context; and, from there on, its summary.
# Row 0 serves any unknown id, and row i + 1 the id with index i.
KNOWN, MODELLED, FALLBACK = 0, 1, 2

_LEGACY_OUTPUT_WIDTH = 3  # the outputs of format 1's GCF+: a median, and its distances to the interval's ends
_MIXTURE_BLOCK_SIZE = 8192  # pairs per block, so that its arrays fit in the CPU cache
_CHUNK_SIZE = 2**17


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Networks of one architecture, each of which outputs a target or a distribution of it.

    Attributes:
        members: The networks.
        scaler: Converts between values and targets.
        observations: The measured pairs, with the id tables.
        encoders: The context encoders of users and of services.
        conformal_scale: The calibrated factor on the distances from the median, or None without intervals.
        notes: Diagnostics of training.
        stored_tables: A loaded model's `fallback_tables`, which keep its predictions unchanged.
        source_files: Keras's members of the file that it was loaded from, so that saving needs no Keras.
    """

    members: list[Network]
    scaler: TargetScaler
    observations: Observations
    encoders: list[FeatureEncoder]
    conformal_scale: float | None
    notes: dict[str, Any]
    stored_tables: list[np.ndarray] | None = None
    source_files: Mapping[str, bytes] | None = None

    @property
    def is_mixture(self) -> bool:
        """Whether the networks output distributions."""
        return self.members[0].output_width > _LEGACY_OUTPUT_WIDTH

    def predict(self, user: np.ndarray, service: np.ndarray, quantiles: Sequence[float] = ()) -> dict[str, np.ndarray]:
        """Return `prediction`, with `lower` and `upper` if there are intervals. The index -1 is an unknown id.

        A mixture adds its `mean`, and each of `quantiles` under a name such as `q0.99`.
        """
        for side, indices, count in zip(SIDES, (user, service), self.observations.shape, strict=True):
            if len(indices) and not -1 <= indices.min() <= indices.max() < count:
                raise IndexError(
                    f"{side} indices must lie between -1 and {count - 1}. Received: {indices.min()} to {indices.max()}."
                )
        chunks = [slice(start, start + _CHUNK_SIZE) for start in range(0, max(len(user), 1), _CHUNK_SIZE)]
        summary = np.concatenate([self._predict_summary(user[chunk], service[chunk], quantiles) for chunk in chunks])
        is_cold = ~(self.measured_ids[0][user + 1] & self.measured_ids[1][service + 1])
        if is_cold.any():
            user_table, service_table = (
                np.c_[table, self._compute_quantile_distances(side, quantiles)] if quantiles else table
                for side, table in enumerate(self.fallback_tables)
            )
            user_rows, service_rows = user_table[user[is_cold] + 1], service_table[service[is_cold] + 1]
            summary[is_cold] = self.apply_fallback(summary[is_cold], user_rows, service_rows)
        return self.decode(summary, quantiles)

    def summarize(self, outputs: Sequence[Any], quantiles: Sequence[float] = (), xp: Any = np) -> Any:
        """Pool the members' `outputs` into a calibrated summary."""
        return summarize_outputs(outputs, self.scaler, self.conformal_scale or 1.0, quantiles, xp)

    def apply_fallback(self, summary: Any, user_rows: Any, service_rows: Any, xp: Any = np) -> Any:
        """Replace the summary of pairs with an unmeasured id, given the ids' rows of `fallback_tables`.

        If such an id has context, the networks' point estimates are kept. Otherwise they are the service's median, else
        the user's, else the global one. The distances are always the fallback's, as calibration used measured ids.
        """

        def is_set_for_both(column: int) -> Any:
            return user_rows[:, column : column + 1] * service_rows[:, column : column + 1] > 0.5

        is_measured_service = service_rows[:, KNOWN : KNOWN + 1] > 0.5
        fallback = select_fallback(is_measured_service, service_rows[:, FALLBACK:], user_rows[:, FALLBACK:], xp)
        point_count = 2 if self.is_mixture else 1  # the median and any mean
        from_context = xp.concatenate([summary[:, :point_count], fallback[:, point_count:]], axis=1)
        return xp.where(is_set_for_both(KNOWN), summary, xp.where(is_set_for_both(MODELLED), from_context, fallback))

    def decode(self, summary: Any, quantiles: Sequence[float] = (), xp: Any = np) -> dict[str, Any]:
        """Convert a summary to named columns in the data's unit."""
        return decode_summary(summary, self.scaler, quantiles, xp)

    @cached_property
    def measured_ids(self) -> list[np.ndarray]:
        """For users and for services, whether each row of the side's table is an id with a measured value."""
        return mark_measured_ids(self.observations)

    @cached_property
    def fallback_tables(self) -> list[np.ndarray]:
        """For users and for services, each id's flags and the summary of its values."""
        return self.stored_tables or [self._compute_fallback_table(side) for side in range(len(SIDES))]

    def _compute_fallback_table(self, side: int) -> np.ndarray:
        observations, is_measured = self._get_side_observations(side), self.measured_ids[side]
        has_context = np.r_[False, self.encoders[side].mark_informative_ids(observations.users)]
        columns = [
            is_measured,
            is_measured | has_context,
            self.scaler.transform(compute_fallback_medians(observations)),
        ]
        if self.is_mixture:
            clipped_values = self.scaler.inverse_transform(self.scaler.transform(observations.value))
            totals = np.bincount(observations.user + 1, clipped_values, len(is_measured))
            counts = np.bincount(observations.user + 1, minlength=len(is_measured))
            columns.append(np.where(is_measured, totals / np.maximum(counts, 1), clipped_values.mean()))
        if self.conformal_scale is not None:
            columns += list(self._compute_quantile_distances(side, INTERVAL).T)
        return np.stack(columns, axis=1).astype("float32")

    def _predict_summary(self, user: np.ndarray, service: np.ndarray, quantiles: Sequence[float]) -> np.ndarray:
        inputs = {"user": np.maximum(user, 0), "service": np.maximum(service, 0)}
        outputs = [check_finite(member(inputs)) for member in self.members]
        size = _MIXTURE_BLOCK_SIZE if self.is_mixture else _CHUNK_SIZE
        return map_slices(lambda rows: self.summarize([output[rows] for output in outputs], quantiles), len(user), size)

    def _compute_quantile_distances(self, side: int, quantiles: Sequence[float]) -> np.ndarray:
        """Compute the distances from the fallback median to `quantiles`, for each row of a side's table."""
        observations = self._get_side_observations(side)
        targets = self.scaler.transform(observations.value)
        median_targets = self.scaler.transform(compute_fallback_medians(observations))
        around_id_median, around_global_median = (
            np.maximum(np.quantile(targets - median, quantiles) * np.sign(np.subtract(quantiles, 0.5)), 0)
            for median in (median_targets[observations.user + 1], median_targets[0])
        )
        return np.where(self.measured_ids[side][:, None], around_id_median, around_global_median).astype("float32")

    def _get_side_observations(self, side: int) -> Observations:
        """Return the observations with the ids of `side` as their users."""
        return self.observations.transpose() if side else self.observations


def summarize_outputs(
    outputs: Sequence[Any],
    scaler: TargetScaler,
    conformal_scale: float = 1.0,
    quantiles: Sequence[float] = (),
    xp: Any = np,
) -> Any:
    """Pool the networks' `outputs` into a summary, with its distances multiplied by `conformal_scale`."""
    if outputs[0].shape[1] > _LEGACY_OUTPUT_WIDTH:
        mixture = mixtures.pool_mixtures(outputs, xp)
        quantile_rows = mixtures.compute_quantiles(mixture, (0.5, *INTERVAL, *quantiles), xp)
        median = quantile_rows[:1, :]
        mean = xp.expand_dims(mixtures.compute_mean(mixture, scaler, xp), 0)
        distances = xp.abs(quantile_rows[1:, :] - median) * conformal_scale
        return xp.transpose(xp.concatenate([median, mean, distances], axis=0))
    median = outputs[0][:, :1]
    if len(outputs) > 1:  # the targets are logs, so log-mean-exp averages the values
        largest = reduce(xp.maximum, (output[:, :1] for output in outputs))
        median = largest + xp.log(reduce(add, (xp.exp(output[:, :1] - largest) for output in outputs)) / len(outputs))
    if outputs[0].shape[1] == 1:
        return median
    return xp.concatenate([median, reduce(add, outputs)[:, 1:] / len(outputs) * conformal_scale], axis=1)

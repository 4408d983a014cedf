"""The features that a network builder can request: encoded context, histograms, and the training cells."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from .numbers import CoordinateEncoder, parse_context_numbers, require_context_numbers
from .observations import Observations

SIDES = ("user", "service")
FIELDS, NUMBERS, PLACES, HISTOGRAMS = (
    (f"user_{kind}", f"service_{kind}") for kind in ("fields", "numbers", "places", "histograms")
)
CONTEXT = (*FIELDS, *NUMBERS, *PLACES)
TRAIN = "train"  # the cells that the network is fitted on, as a DataFrame
VALUE_FEATURES = (*HISTOGRAMS, TRAIN)  # these depend on the cells, so they differ between the folds of one fit
FEATURE_NAMES = (*CONTEXT, *VALUE_FEATURES)

_BIN_COUNT, _KNOT_COUNT = 20, 33
_TREND_Z_SCORE = 3.3  # a two-sided p-value of 0.001


@dataclass(frozen=True)
class FeatureEncoder:
    """Encodes the context of one side. It is fixed by the fit, so that later ids are encoded in the same way."""

    groups: dict[str, list[str]] = field(default_factory=dict)  # for each field, the values that two or more ids share
    knots: dict[str, list[float]] = field(default_factory=dict)  # for each field of numbers, some of its quantiles
    coordinates: CoordinateEncoder | None = None

    @property
    def field_names(self) -> list[str]:
        """The context columns in use."""
        return list(dict.fromkeys([*self.groups, *self.knots, *(self.coordinates.fields if self.coordinates else ())]))

    def describe_field(self, name: str) -> str:
        """Describe how the column `name` is encoded, for a log message."""
        uses = {
            "a coordinate": self.coordinates is not None and name in self.coordinates.fields,
            "a number": name in self.knots,
            f"a category with {len(self.groups.get(name, ())):,} shared value(s)": name in self.groups,
        }
        return " and ".join(use for use, applies in uses.items() if applies) or "not used, as no two ids share a value"

    def encode_categories(self, context: pd.DataFrame) -> np.ndarray:
        """Encode each categorical field as a row of codes from 1, with 0 for a rare or missing value."""
        context = context.reindex(columns=list(self.groups)).astype(object)
        codes = [
            pd.Index(values, dtype=object).get_indexer(pd.Index(context[name])) + 1
            for name, values in self.groups.items()
        ]
        return np.array(codes, "int32").reshape(len(self.groups), len(context))

    def encode_numbers(self, context: pd.DataFrame) -> np.ndarray:
        """Encode each numeric field as its rank, from -1 to 1, and a presence flag. A missing value is (0, 0)."""
        columns = [np.zeros((len(context), 0), "float32")]
        for name, knots in self.knots.items():
            ranks = np.interp(require_context_numbers(context, name), knots, np.linspace(-1, 1, len(knots)))
            columns.append(_append_presence_flag(ranks[:, None]))
        return np.hstack(columns)

    def encode_coordinates(self, context: pd.DataFrame) -> np.ndarray:
        """Encode each id's point and a presence flag. There are no columns if the side has no coordinates."""
        if self.coordinates is None:
            return np.zeros((len(context), 0), "float32")
        return _append_presence_flag(self.coordinates.encode(context))

    def encode_tables(self, context: pd.DataFrame) -> list[np.ndarray]:
        """Encode `context` in every form in which a network may store it as a fixed table."""
        fields = self.encode_categories(context).T.astype("float32")
        return [
            fields,
            self.encode_numbers(context),
            self.encode_coordinates(context),
            *np.split(fields, range(1, fields.shape[1]), axis=1),
        ]

    def mark_informative_ids(self, context: pd.DataFrame) -> np.ndarray:
        """Mark the ids that have any nonzero feature."""
        return np.any(np.hstack(self.encode_tables(context)), axis=1)


def fit_feature_encoders(
    observations: Observations, feature_names: Collection[str], fields: Collection[str] | None = None
) -> list[FeatureEncoder]:
    """Fit an encoder for the users and one for the services.

    Args:
        observations: The training pairs, with their context.
        feature_names: The builder's parameters, from `FEATURE_NAMES`.
        fields: The context columns to use. The default is all.
    """
    encoders = []
    for side, side_observations in enumerate((observations, observations.transpose())):
        context = side_observations.users
        if fields is not None:
            context = context[[name for name in context if name in fields]]
        coordinates = CoordinateEncoder.from_context(context) if {*feature_names} & {*CONTEXT} else None
        if coordinates and (PLACES[side] in feature_names or NUMBERS[side] not in feature_names):
            context = context.drop(columns=list(coordinates.fields))
        groups = _find_shared_values(context) if FIELDS[side] in feature_names else {}
        knots = _fit_quantile_knots(context, side_observations) if NUMBERS[side] in feature_names else {}
        encoders.append(FeatureEncoder(groups, knots, coordinates if PLACES[side] in feature_names else None))
    return _normalize_coordinates(encoders, (observations.users, observations.services))


def encode_features(
    observations: Observations, encoders: Sequence[FeatureEncoder], feature_names: Collection[str]
) -> dict[str, Any]:
    """Compute a builder's keyword arguments for `feature_names`."""
    features: dict[str, Any] = {TRAIN: observations.to_index_frame()} if TRAIN in feature_names else {}
    for side, side_observations in enumerate((observations, observations.transpose())):
        encoder, context = encoders[side], side_observations.users
        features[FIELDS[side]] = list(encoder.encode_categories(context))
        features[NUMBERS[side]] = encoder.encode_numbers(context)
        features[PLACES[side]] = encoder.encode_coordinates(context)
        if HISTOGRAMS[side] in feature_names:
            features[HISTOGRAMS[side]] = _compute_histograms(side_observations)
    return {name: features[name] for name in feature_names}


def _find_shared_values(context: pd.DataFrame) -> dict[str, list[str]]:
    """Find each column's values that two or more ids share. A unique value adds nothing to the id."""
    counts = {str(name): column.value_counts() for name, column in context.items()}
    return {name: sorted(count.index[count > 1]) for name, count in counts.items() if (count > 1).any()}


def _fit_quantile_knots(context: pd.DataFrame, observations: Observations) -> dict[str, list[float]]:
    """Compute quantiles of each numeric column.

    Integers may be labels, such as AS numbers, so they count only if the measurements are correlated with them.
    """
    knots = {}
    for name, column in context.items():
        values, is_text = parse_context_numbers(column)
        if is_text.any() or len(distinct := np.unique(values[np.isfinite(values)])) < 2:
            continue
        has_fractions = (distinct % 1).any()
        if has_fractions or _has_monotonic_trend(observations.compute_user_medians(), values):
            knots[str(name)] = np.unique(np.nanquantile(values, np.linspace(0, 1, _KNOT_COUNT))).tolist()
    return knots


def _has_monotonic_trend(id_medians: np.ndarray, field_values: np.ndarray) -> bool:
    """Test by rank correlation whether the ids' median values rise or fall with `field_values`."""
    medians = pd.Series(id_medians).groupby(field_values).median().dropna()
    if medians.nunique() < 2:
        return False
    rank_correlation = np.corrcoef(medians.rank(), np.arange(len(medians)))[0, 1]
    return bool(abs(rank_correlation) * (len(medians) - 1) ** 0.5 > _TREND_Z_SCORE)


def _normalize_coordinates(encoders: list[FeatureEncoder], contexts: Sequence[pd.DataFrame]) -> list[FeatureEncoder]:
    """Give both sides' coordinate encoders one centre and radius, so that distances between them are preserved."""
    coordinate_encoders = {side: encoder.coordinates for side, encoder in enumerate(encoders) if encoder.coordinates}
    if len({(coordinates.on_earth, len(coordinates.fields)) for coordinates in coordinate_encoders.values()}) > 1:
        raise InputError(
            "Users and services have different kinds of coordinates. Give both the same, or only one side any."
        )
    points = {
        side: pd.DataFrame(coordinates.encode(contexts[side])).dropna()
        for side, coordinates in coordinate_encoders.items()
    }
    points = {side: table for side, table in points.items() if len(table)}
    if not points:
        return [replace(encoder, coordinates=None) for encoder in encoders]
    all_points = pd.concat(points.values())
    centre, radius = all_points.mean().tolist(), float(all_points.var(ddof=0).sum()) ** 0.5 or 1.0
    normalized = {side: replace(coordinate_encoders[side], centre=centre, radius=radius) for side in points}
    return [replace(encoder, coordinates=normalized.get(side)) for side, encoder in enumerate(encoders)]


def _compute_histograms(observations: Observations) -> np.ndarray:
    """Compute each user's normalized histogram of values. A user without values gets the global histogram."""
    bins = np.minimum(observations.value / (observations.value.max() or 1) * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
    flat_indices = observations.user.astype("int64") * _BIN_COUNT + bins
    counts = np.bincount(flat_indices, minlength=observations.shape[0] * _BIN_COUNT).reshape(-1, _BIN_COUNT)
    counts = np.where(counts.any(axis=1, keepdims=True), counts, counts.sum(axis=0))
    return (counts / counts.sum(axis=1, keepdims=True)).astype("float32")


def _append_presence_flag(values: np.ndarray) -> np.ndarray:
    """Replace NaN by 0, and append a column that is 1 where the row was present."""
    return np.c_[np.nan_to_num(values), np.isfinite(values[:, 0])].astype("float32")

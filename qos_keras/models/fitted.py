"""The result of `Model.fit`, and the predictors that adapt plain functions and ensembles to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, TemporalTestSet
from ..data.fallback import mark_measured_ids, predict_with_fallback
from ..data.observations import Observations
from ..errors import InputError
from ..inference.ensemble import MODELLED, Ensemble
from ..inference.export import export_ensemble
from ..options import parse_fractions
from .protocols import ColumnPredictor, Columns, PredictValues, TemporalPredictor
from .walk_forward import predict_at_times, predict_unique_pairs, predict_walk_forward

if TYPE_CHECKING:
    import keras


class NotFiniteError(InputError, ArithmeticError):
    """Predictions include NaN or infinity, as when training has diverged."""


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A trained model.

    Attributes:
        settings: The hyperparameters, with each "auto" and each list resolved.
        observations: The training set.
        predictor: The model on indices.
        notes: Diagnostics of training, such as validation errors.
        ensemble: The networks of a Keras model, or None.
        parameter_count: The number of trained parameters, over all members of an ensemble. None if there is no such
            count, as for a model of neighbours.
        epoch_logs: The rows of `history`.
    """

    settings: dict[str, Any]
    observations: Observations = field(repr=False)
    predictor: ColumnPredictor = field(repr=False)
    notes: dict[str, Any] = field(default_factory=dict, repr=False)
    ensemble: Ensemble | None = field(default=None, repr=False)
    parameter_count: int | None = field(default=None, repr=False)
    epoch_logs: Sequence[dict[str, float]] = field(default=(), repr=False)

    @property
    def history(self) -> pd.DataFrame:
        """The training curve: `epoch` from 1, `loss`, `val_mae` in the data's unit, and `learning_rate`.

        It describes the network of the first validation fold, with the selected settings. `val_mae` is NaN without
        validation cells. A model without epochs has no rows.
        """
        return pd.DataFrame(list(self.epoch_logs), columns=["epoch", "loss", "val_mae", "learning_rate"])

    def predict(self, pairs: Dataset | pd.DataFrame) -> np.ndarray:
        """Predict one value for each row of `pairs`. The model does not change.

        Args:
            pairs: A test set, or a table with the columns `user`, `service` and optionally `time`. A model that uses
                time predicts for a row's `time`, or else for the present. On a forecast's test set, it receives each
                slot's seen probes after it has predicted that slot.

        Returns:
            The predictions, in row order.

        >>> import qos_keras as qk
        >>> train, test = qk.split(qk.load("simulated:20x30"), 0.5)
        >>> qk.model("umean").fit(train).predict(test).shape == (len(test),)
        True
        """
        return self.predict_columns(pairs)["prediction"]

    def in_full(self, pairs: Dataset | pd.DataFrame, quantiles: Sequence[float] = ()) -> Columns:
        """Predict every column that the model has.

        Args:
            pairs: As for `predict`.
            quantiles: The quantile levels to add, if the model has a distribution.

        Returns:
            `prediction`. A distribution adds `lower`, `upper`, `mean` and quantiles such as `q0.99`. A model that
            predicts failures adds `failure_rate`, and possibly the `cost` to rank by.

        >>> import qos_keras as qk
        >>> train, test = qk.split(qk.load("simulated:20x30"), 0.5)
        >>> list(qk.model("umean").fit(train).in_full(test))
        ['prediction']
        """
        columns = self.predict_columns(pairs, quantiles)
        del columns["is_fallback"]
        return columns

    def to_keras(self) -> keras.Model:
        """Export the networks as a plain Keras model, which holds no ids or measurements.

        It gives `predict`'s values for ids that have a training value. It has no median fall-back for other ids, and
        for a model that uses time it gives each pair's usual value, whatever the recent probes.

        Returns:
            An uncompiled Functional model with its own weights. It maps `[user, service]`, which are integer indices,
            to a column of values in the data's unit.

        >>> import qos_keras as qk
        >>> qk.model("ucmf", epochs=1).fit(qk.load("simulated:20x30")).to_keras().output_shape
        (None, 1)
        """
        if self.ensemble is None:
            raise InputError("to_keras needs a Keras model whose only inputs are the user and the service.")
        return export_ensemble(self.ensemble)

    def predict_columns(self, pairs: Dataset | pd.DataFrame, quantiles: Sequence[float] = ()) -> Columns:
        """Return the columns of `in_full`, and `is_fallback`, which marks the rows of the median fall-back."""
        columns = self._predict_rows(pairs, parse_fractions("quantiles", quantiles))
        return {"is_fallback": np.zeros(len(columns["prediction"]), bool)} | columns

    def _predict_rows(self, pairs: Dataset | pd.DataFrame, quantiles: Sequence[float]) -> Columns:
        if isinstance(self.predictor, TemporalPredictor):
            if isinstance(pairs, TemporalTestSet):
                return predict_walk_forward(self.predictor, self.observations, pairs, quantiles)
            if isinstance(pairs, pd.DataFrame) and "time" in pairs:
                user, service = self.observations.get_indices(pairs)
                return predict_at_times(self.predictor, user, service, convert_times(pairs.time), quantiles)
        if isinstance(pairs, TemporalTestSet):
            return predict_unique_pairs(partial(self._predict_present, quantiles=quantiles), pairs)
        return self._predict_present(pairs.observations if isinstance(pairs, Dataset) else pairs, quantiles)

    def _predict_present(self, pairs: Observations | pd.DataFrame, quantiles: Sequence[float]) -> Columns:
        user, service = self.observations.get_indices(pairs)
        columns = self.predictor.predict_columns(user, service, None, quantiles)
        columns.pop("cost", None)  # reported only for rows that have a time
        return columns


@dataclass(frozen=True, eq=False)
class FallbackPredictor:
    """A function of indices, with the median fall-back for the pairs that it cannot predict."""

    predict_values: PredictValues
    train: Observations
    supports_cold_start: bool = False  # `predict_values` also accepts listed ids that have no training value

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Return `prediction` and `is_fallback`."""
        if self.supports_cold_start:
            is_supported = (user >= 0) & (service >= 0)
        else:
            is_measured_user, is_measured_service = mark_measured_ids(self.train)
            is_supported = is_measured_user[user + 1] & is_measured_service[service + 1]
        is_fallback, prediction = ~is_supported, np.empty(len(user))
        if is_supported.any():
            output = self.predict_values(user[is_supported], service[is_supported])
            prediction[is_supported] = validate_predictions(output, int(is_supported.sum()))
        if is_fallback.any():
            prediction[is_fallback] = predict_with_fallback(
                self.predict_values, self.train, user[is_fallback], service[is_fallback]
            )
        return {"prediction": prediction, "is_fallback": is_fallback}


@dataclass(frozen=True, eq=False)
class EnsemblePredictor:
    """An ensemble of networks, which applies the median fall-back itself."""

    ensemble: Ensemble

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Return the ensemble's columns and `is_fallback`."""
        columns = self.ensemble.predict(user, service, quantiles if self.ensemble.is_mixture else ())
        is_modelled_user, is_modelled_service = (table[:, MODELLED] > 0 for table in self.ensemble.fallback_tables)
        return columns | {"is_fallback": ~(is_modelled_user[user + 1] & is_modelled_service[service + 1])}


def convert_times(column: pd.Series) -> np.ndarray:
    """Convert datetimes to seconds since 1970, and keep numbers. A datetime without a zone is in UTC."""
    try:
        if pd.api.types.is_datetime64_any_dtype(column):
            column = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
        time = column.to_numpy("float64")
    except (TypeError, ValueError) as error:
        raise InputError(f"The column time takes numbers, as in a test set's frame, or datetimes: {error}") from error
    if not np.isfinite(time).all():
        raise InputError(f"{(~np.isfinite(time)).sum():,} row(s) have no time.")
    return time


def validate_predictions(output: Any, row_count: int) -> np.ndarray:
    """Convert `output` to a vector of `row_count` finite floats, or raise `InputError`."""
    try:
        prediction = np.asarray(output, "float64")
    except (TypeError, ValueError) as error:
        raise InputError(f"The predictions are not numbers: {error}") from error
    if prediction.shape not in ((row_count,), (row_count, 1)):
        raise InputError(
            f"The predictions have shape {prediction.shape} for {row_count:,} pairs, not one value for each."
        )
    if not np.isfinite(prediction).all():
        raise NotFiniteError(f"{(~np.isfinite(prediction)).sum():,} of the predictions are not finite.")
    return prediction.ravel()

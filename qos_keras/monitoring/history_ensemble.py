"""GCF+'s trained networks that predict a probe from the pair's history."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..data.probes import ProbeLog
from ..inference.calibration import decode_summary
from ..inference.ensemble import summarize_outputs
from ..inference.numpy_network import NumpyNetwork
from ..inference.operations import compute_sigmoid
from ..inference.parallel import map_slices
from .history_features import FeatureConfig, HistoryFeatures
from .timeline import Timeline

type Columns = dict[str, np.ndarray]

_BATCH_SIZE = 2**12


@dataclass(frozen=True, eq=False)
class HistoryEnsemble:
    """Networks whose output is a mixture over a successful probe's target, followed by the log odds of a failure.

    Attributes:
        members: The networks.
        feature_config: How their input is computed from a timeline.
        shape: The numbers of users and of services that have an embedding. Later ids are known by their history alone.
        conformal_scale: The calibrated factor on each quantile's distance from the median.
        has_seen_incidents: Whether the training data held enough outages and level shifts to learn from.
    """

    members: list[NumpyNetwork]
    feature_config: FeatureConfig
    shape: tuple[int, int]
    conformal_scale: float
    has_seen_incidents: bool = False

    def predict(
        self,
        features: HistoryFeatures,
        user: np.ndarray,
        service: np.ndarray,
        time: np.ndarray,
        quantiles: Sequence[float],
    ) -> Columns:
        """Predict each probe's distribution and, in a forecast, its `failure_rate`."""
        scaler = self.feature_config.scaler

        def summarize_batch(batch: slice) -> np.ndarray:
            inputs = make_network_inputs(user[batch], service[batch], self.shape)
            inputs["history"] = features(user[batch], service[batch], time[batch])
            outputs = [member(inputs) for member in self.members]
            failure_rate = np.mean([compute_sigmoid(output[:, -1]) for output in outputs], axis=0)
            mixtures = [output[:, :-1] for output in outputs]
            summary = summarize_outputs(mixtures, scaler, self.conformal_scale, quantiles)
            return np.c_[summary, failure_rate].astype("float32")

        features(user[:1], service[:1], time[:1])  # fills the cached tables before the threads share them
        summary = map_slices(summarize_batch, len(user), _BATCH_SIZE)
        columns = decode_summary(summary[:, :-1], scaler, quantiles)
        return columns if self.feature_config.sees_later_slots else columns | {"failure_rate": summary[:, -1]}


@dataclass(frozen=True, eq=False)
class GapFiller:
    """GCF+ for probes that lie between the training probes, none of which has failed."""

    history_ensemble: HistoryEnsemble
    timeline: Timeline

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Predict each probe's distribution. `time` defaults to the last slot."""
        time = np.full(len(user), self.timeline.distinct_times[-1]) if time is None else time
        return self.history_ensemble.predict(self._features, user, service, time, quantiles)

    def with_probes(self, probes: ProbeLog) -> GapFiller:
        """Return a copy that also reads `probes`."""
        return GapFiller(self.history_ensemble, self.timeline + Timeline.from_probes(probes))

    @cached_property
    def _features(self) -> HistoryFeatures:
        return HistoryFeatures(self.timeline, self.history_ensemble.feature_config)


def make_network_inputs(user: np.ndarray, service: np.ndarray, shape: tuple[int, int]) -> Columns:
    """Convert indices to embedding rows. Row 0 serves every id that is unknown or beyond `shape`."""
    sides = zip(("user", "service"), (user, service), shape, strict=True)
    return {name: np.where(index < count, index + 1, 0).astype("int32") for name, index, count in sides}

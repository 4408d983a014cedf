"""Current predictions: the fitted networks, corrected by the filter's state."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..data.dataset import Dataset
from ..data.observations import Observations
from ..data.probes import ProbeLog
from ..inference.adjustments import Adjustments, ProbeScatter
from ..inference.calibration import INTERVAL, get_quantile_levels
from ..inference.ensemble import Ensemble
from ..inference.operations import compute_sigmoid
from .clocks import align_clocks, undo_backward_steps
from .estimates import Estimates
from .filtering import run_filter
from .history import Clock, History, get_clock, make_timeline
from .history_ensemble import Columns, HistoryEnsemble
from .history_features import HistoryFeatures
from .levels import compute_median_logs
from .outages import DOWN_PROBABILITY
from .state import FilterParameters, FilterState
from .timeline import Timeline

_PRIOR_ERROR = 0.2  # of the networks' log prediction, as an estimate of a measured pair's level
_UNMEASURED_SCALE = 0.3  # the logistic scale of that error for an unmeasured pair, if they give no distribution
# The weight of the networks on history in a mean or a failure rate, and in a quantile. A quiet past teaches them to
# overlook incidents, so they count for more if they were trained on many.
_NETWORK_WEIGHTS = {False: (0.5, 0.5), True: (0.8, 1.0)}
_MIN_INCIDENT_PAIRS, _MIN_INCIDENT_SERVICES = 200, 20
_CDF_LOG_ODDS = np.array([-7, -5, -3.5, -2.4, -1.5, -0.7, 0, 0.7, 1.5, 2.4, 3.5, 5, 7])  # where a CDF is tabulated


@dataclass(frozen=True, eq=False)
class Nowcast:
    """A fitted ensemble that follows later probes. Methods take user and service indices, and -1 is an unknown id.

    Attributes:
        ensemble: The networks that predict a pair's typical value.
        history: The retained probes.
        state: The filter's state for each pair of `history`.
        is_higher_better: Whether high values rank first.
        failure_cost: The value of a failed call.
        log_offset: The number that is added to a value before its log is taken.
        predicts_next_probe: Whether predictions are of a single probe, as GCF+'s are on data with time.
        history_ensemble: The networks for that, if the log was long enough to train them.
        first_choices: Each user's first service after the last update, or None before any.
    """

    ensemble: Ensemble
    history: History
    state: FilterState
    is_higher_better: bool
    failure_cost: float
    log_offset: float
    predicts_next_probe: bool = False
    history_ensemble: HistoryEnsemble | None = None
    first_choices: np.ndarray | None = None

    @classmethod
    def from_dataset(
        cls, ensemble: Ensemble, data: Dataset, timeline: Timeline | None = None, predicts_next_probe: bool = False
    ) -> Nowcast:
        """Filter the probes that `ensemble` was fitted on. Pass `timeline` if they are already sorted."""
        timeline = make_timeline(data) if timeline is None else timeline
        if data.has_time and data.split is None:  # a split's test probes are predicted at their logged times
            probes, logged_time = data.timed_probes
            if (time := undo_backward_steps(probes, timeline.round_duration)) is not logged_time:
                timeline = make_timeline(data, time)
            timeline = align_clocks(timeline, timeline.round_duration)
        nowcast = cls.from_timeline(ensemble, timeline, get_clock(data), data.better == "higher", data.failure_cost)
        nowcast._fill_priors(nowcast.state, nowcast.parameters)
        return replace(nowcast, predicts_next_probe=predicts_next_probe)

    @classmethod
    def from_timeline(
        cls,
        ensemble: Ensemble,
        timeline: Timeline,
        clock: Clock,
        is_higher_better: bool,
        failure_cost: float,
        baseline: np.ndarray | None = None,
    ) -> Nowcast:
        """Filter `timeline` from an initial state. `baseline` is the value that the networks have for each pair."""
        successes = timeline[~timeline.is_failure]
        log_offset = _choose_log_offset(successes.value)
        parameters = FilterParameters(timeline, ensemble.observations.shape, is_higher_better, failure_cost, log_offset)
        state = FilterState.from_pair_count(len(timeline.pair_starts))
        run_filter(state, parameters, timeline)
        state.is_fitted[:] = np.isfinite(state.level)
        if baseline is None:
            state.baseline[state.is_fitted] = compute_median_logs(successes, parameters)
        else:
            state.baseline[:] = parameters.to_log(baseline)
        # The filter and the median estimate the same level, unless it has changed within the log.
        is_unchanged = np.abs(state.level - state.baseline) < 3 * np.sqrt(state.variance)
        np.copyto(state.baseline, state.level, where=is_unchanged | (len(timeline.distinct_times) == 1))
        return cls(ensemble, History.from_timeline(timeline, clock), state, is_higher_better, failure_cost, log_offset)

    def with_history_ensemble(self, history_ensemble: HistoryEnsemble) -> Nowcast:
        """Return a copy that also uses networks that were trained on this history."""
        has_seen_incidents = all(
            is_affected.sum() >= _MIN_INCIDENT_PAIRS
            and len(np.unique(self.parameters.service[is_affected])) >= _MIN_INCIDENT_SERVICES
            for is_affected in self._mark_recent_incidents()
        )
        return replace(self, history_ensemble=replace(history_ensemble, has_seen_incidents=has_seen_incidents))

    def with_probes(self, probes: ProbeLog) -> Nowcast:
        """Return a copy that has taken in later `probes`, at their logged times. Nothing is trained."""
        return self.with_timeline(Timeline.from_probes(probes))

    def with_timeline(self, probes: Timeline, trained: Observations | None = None) -> Nowcast:
        """Return a copy that has taken in `probes`, whose times continue those of the history.

        `trained` holds the pairs on which rows of the ensemble have been trained since the last call.
        """
        merged = self.history.timeline + probes
        parameters = replace(self.parameters, timeline=merged)
        state = self.state.select_pairs(self.history.timeline.find_pairs(parameters.user, parameters.service))
        run_filter(state, parameters, probes)
        if trained:
            pair = merged.find_pairs(trained.user, trained.service)
            state.baseline[pair], state.prior[pair] = parameters.to_log(trained.value), np.nan
        self._fill_priors(state, parameters)
        return replace(self, history=self.history.with_probes(probes, merged), state=state)

    def predict(self, user: np.ndarray, service: np.ndarray, quantiles: Sequence[float] = ()) -> Columns:
        """Predict the ensemble's columns as of now, and with `predicts_next_probe` also `failure_rate`."""
        if not self.predicts_next_probe:
            return self._predict_typical(user, service, self.history.timeline.find_pairs(user, service), quantiles)
        columns = self.predict_columns(user, service, None, quantiles)
        del columns["cost"]
        return columns

    def predict_columns(
        self, user: np.ndarray, service: np.ndarray, time: np.ndarray | None = None, quantiles: Sequence[float] = ()
    ) -> Columns:
        """Add `failure_rate` and `cost`: the expected value of a call, negated if higher is better."""
        pair = self.history.timeline.find_pairs(user, service)
        if self.predicts_next_probe:
            columns = probe = self._predict_probe(user, service, pair, time, quantiles)
        else:
            columns = self._predict_typical(user, service, pair, quantiles)
            probe = self._predict_by_filter(user, service, pair, None, columns)
        mean, failure_rate = probe["mean"], probe["failure_rate"]
        if self.is_higher_better:
            cost = (failure_rate - 1) * mean
        else:
            cost = mean + failure_rate * np.maximum(self.failure_cost - mean, 0)
        return columns | {"failure_rate": failure_rate, "cost": cost}

    def predict_slo_probability(self, user: np.ndarray, service: np.ndarray, slo: float) -> np.ndarray:
        """Predict the probability that a call succeeds with a value that is no worse than `slo`."""
        levels = compute_sigmoid(_CDF_LOG_ODDS).tolist()
        columns = self._predict_probe(user, service, self.history.timeline.find_pairs(user, service), None, levels)
        logs = self.parameters.to_log(np.sort([columns[f"q{level}"] for level in levels], axis=0))
        # The log odds are linear in the log value between two quantiles, and so each segment adds its covered part.
        distance = self.parameters.to_log(np.array(slo)) - logs[:-1]
        covered = np.clip(distance / np.maximum(np.diff(logs, axis=0), 1e-12), 0, 1)
        share_below = compute_sigmoid(_CDF_LOG_ODDS[0] + np.diff(_CDF_LOG_ODDS) @ covered)
        return (1 - columns["failure_rate"]) * (1 - share_below if self.is_higher_better else share_below)

    def compute_adjustments(self) -> Adjustments:
        """Compute the tables with which a saved graph gives the columns of `predict`."""
        user, service, estimates = self.parameters.user, self.parameters.service, self.estimates
        adjustments = Adjustments(self.log_offset, estimates.user_shift, estimates.service_shift, user, service)
        if not self.predicts_next_probe:
            return replace(adjustments, pair_shift=estimates.compute_shifts(user, service, np.arange(len(user))))
        services = np.arange(self.parameters.service_count)
        no_pair = np.full(len(services), -1)
        lower, upper = np.abs(estimates.compute_quantile_distances(services, no_pair, INTERVAL))
        scatter = ProbeScatter(lower, upper, *estimates.compute_mean_terms(services, no_pair), self._ceiling)
        return replace(adjustments, pair_columns=self.predict(user, service), scatter=scatter)

    @cached_property
    def parameters(self) -> FilterParameters:
        """The filter's parameters, as of the retained probes."""
        shape = self.ensemble.observations.shape
        return FilterParameters(self.history.timeline, shape, self.is_higher_better, self.failure_cost, self.log_offset)

    @cached_property
    def estimates(self) -> Estimates:
        """What the state says about each pair, user and service."""
        return Estimates(self.state, self.parameters)

    def _predict_typical(
        self, user: np.ndarray, service: np.ndarray, pair: np.ndarray, quantiles: Sequence[float]
    ) -> Columns:
        """Scale the ensemble's columns by each pair's change since the fit."""
        columns = self.ensemble.predict(user, service, quantiles)
        shift = self.estimates.compute_shifts(user, service, pair)
        is_shifted = shift != 0
        for values in columns.values():
            values[is_shifted] = self.parameters.from_log(
                self.parameters.to_log(values[is_shifted]) + shift[is_shifted]
            )
        return columns

    def _predict_probe(
        self,
        user: np.ndarray,
        service: np.ndarray,
        pair: np.ndarray,
        time: np.ndarray | None,
        quantiles: Sequence[float],
    ) -> Columns:
        """Predict the next probe's `failure_rate`, `mean`, median, interval and `quantiles`."""
        columns = self._predict_by_filter(user, service, pair, quantiles)
        networks, rows = self.history_ensemble, (pair >= 0) & self._is_predicted_by_networks[pair]
        if networks and rows.any():
            if time is None:
                time = np.full(len(pair), self.history.timeline.distinct_times[-1] + networks.feature_config.tick)
            outputs = networks.predict(self._features, user[rows], service[rows], time[rows], quantiles)
            mean_weight, quantile_weight = _NETWORK_WEIGHTS[networks.has_seen_incidents]
            for name, values in columns.items():
                weight = mean_weight if name in ("failure_rate", "mean") else quantile_weight
                values[rows] = weight * outputs[name] + (1 - weight) * values[rows]
        return columns

    def _predict_by_filter(
        self,
        user: np.ndarray,
        service: np.ndarray,
        pair: np.ndarray,
        quantiles: Sequence[float] | None,
        typical: Columns | None = None,
    ) -> Columns:
        """Predict a measured pair from its level, and any other from the ensemble.

        There is no interval if `quantiles` is None. Pass `typical` if `_predict_typical` has been called for all rows.
        """
        estimates, parameters, is_mixture = self.estimates, self.parameters, self.ensemble.is_mixture
        measured_pair = np.where(np.isfinite(self.state.level[pair]), pair, -1)
        rows = np.flatnonzero(measured_pair < 0)
        if typical:
            typical = {name: values[rows] for name, values in typical.items()}
        else:
            mixture_quantiles = quantiles if quantiles and is_mixture else ()
            typical = self._predict_typical(user[rows], service[rows], pair[rows], mixture_quantiles)
        level = self._estimate_levels(user, service, measured_pair)
        level[rows] = parameters.to_log(typical["prediction"])
        columns = {"prediction": parameters.from_log(level)}
        mean = columns["prediction"].copy()
        mean[rows] = typical.get("mean", typical["prediction"])
        scale, bias = estimates.compute_mean_terms(service, measured_pair)

        if quantiles is not None:
            levels = get_quantile_levels(quantiles)
            distances = estimates.compute_quantile_distances(service, measured_pair, list(levels.values()))
            for (name, quantile), distance in zip(levels.items(), distances, strict=True):
                if is_mixture:
                    error = parameters.to_log(typical[name]) - level[rows]
                else:
                    error = _UNMEASURED_SCALE * np.log(quantile / (1 - quantile))
                distance[rows] = np.sign(quantile - 0.5) * np.hypot(distance[rows], error)
                columns[name] = parameters.from_log(level + distance)
        columns = {name: np.minimum(values, self._ceiling).astype("float32") for name, values in columns.items()}
        return columns | {"mean": mean * scale + bias, "failure_rate": estimates.failure_rate.get(service, pair)}

    def _estimate_levels(self, user: np.ndarray, service: np.ndarray, pair: np.ndarray) -> np.ndarray:
        """Combine the filter's levels with the networks' prior. Without time, the values are taken as they are."""
        state, level = self.state, self.state.level[pair]
        if self.history.clock == "none":
            return level
        prior, variance = state.prior[pair], state.variance[pair]
        if (rows := np.flatnonzero(np.isnan(prior) & (pair >= 0))).size:
            prior[rows] = self.parameters.to_log(self.ensemble.predict(user[rows], service[rows])["prediction"])
        # The prior follows a pair's own change only once that is confirmed.
        shifted_pair = np.where(np.isfinite(state.shift_time[pair]), pair, -1)
        gap = prior + self.estimates.compute_shifts(user, service, shifted_pair) - level
        prior_variance = _PRIOR_ERROR**2 + gap**2 / 4  # heavy tails: a prior that is far off has little weight
        return level + gap * variance / (variance + prior_variance)

    def _fill_priors(self, state: FilterState, parameters: FilterParameters) -> None:
        """Store the networks' predictions in `state` where they are needed. They are a new pair's baseline."""
        is_new = np.isnan(state.baseline) & np.isfinite(state.level)
        pair = np.flatnonzero(is_new | (np.isnan(state.prior) & (self.history.clock != "none")))
        predictions = self.ensemble.predict(parameters.user[pair], parameters.service[pair])["prediction"]
        state.prior[pair] = parameters.to_log(predictions)
        state.baseline[is_new] = state.prior[is_new]

    def _mark_recent_incidents(self) -> tuple[np.ndarray, np.ndarray]:
        """Mark the pairs whose retained probes include an outage, and those whose include a level shift."""
        timeline, state = self.history.timeline, self.state
        start_time = timeline.time[timeline.pair_starts]
        was_down = np.maximum(state.down_time, state.service_down_time) >= start_time
        return was_down | (self.estimates.outage.pair >= DOWN_PROBABILITY), state.shift_time > start_time

    @cached_property
    def _is_predicted_by_networks(self) -> np.ndarray:
        """Whether the networks on history count for each pair: not after an incident of a kind that they never saw."""
        if not self.history_ensemble or self.history_ensemble.has_seen_incidents:
            return np.full(len(self.state.time), bool(self.history_ensemble))
        had_outage, had_shift = self._mark_recent_incidents()
        return ~had_outage & ~had_shift & np.isfinite(self.state.level)

    @cached_property
    def _features(self) -> HistoryFeatures:
        assert self.history_ensemble
        return HistoryFeatures(self.history.timeline, self.history_ensemble.feature_config)

    @cached_property
    def _ceiling(self) -> float:
        """The largest value that a prediction of a successful probe may have."""
        if self.is_higher_better:
            return np.inf
        return max(self.failure_cost, float(np.nanmax(self.history.timeline.value, initial=0)))


def _choose_log_offset(values: np.ndarray) -> float:
    """Choose an offset that gives zero a log, and is negligible if no value is zero."""
    positive = values[values > 0]
    if not len(positive):
        return 1.0
    return float(np.median(positive)) / 10 if len(positive) < len(values) else float(positive.min()) * 1e-9

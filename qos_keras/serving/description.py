"""A summary of a model: its data, its age, current incidents, and whether it needs a new fit."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..monitoring.nowcast import Nowcast
from ..monitoring.outages import DOWN_PROBABILITY
from ..monitoring.timeline import get_probe_counts
from .ranking import find_reasons

_MAX_SAMPLE_SIZE = 20_000  # pairs on which an error is measured
_MIN_RECENT_PAIRS = 5
# A new fit is due if the recent error exceeds both this multiple of the fit's and this share of the mean value.
_MAX_ERROR_RATIO, _MIN_RELATIVE_ERROR = 1.5, 0.1


def describe_model(data: Dataset, nowcast: Nowcast) -> dict[str, Any]:
    """Return the entries `data`, `age`, `incidents` and `errors` of `Predictor.describe`."""
    probe_count, failure_count = get_probe_counts(data.pairs)
    return {
        "data": {
            "name": data.name,
            "attribute": data.attribute,
            "users": len(data.users),
            "services": len(data.services),
            "pairs": len(data.pairs),
            "probes": int(probe_count.sum()),
            "failures": int(failure_count.sum()),
        },
        "age": _describe_age(nowcast),
        "incidents": _list_incidents(data, nowcast),
        "errors": _measure_errors(nowcast),
    }


def _describe_age(nowcast: Nowcast) -> dict[str, Any]:
    history, timeline = nowcast.history, nowcast.history.timeline
    last_time = timeline.distinct_times[-1]
    age: dict[str, Any] = {"rounds_since_fit": round(float(last_time - history.fit_time) / timeline.round_duration, 1)}
    if history.clock != "none":
        logged_time = float(np.quantile(timeline.logged_time[timeline.time == last_time], 0.5, method="lower"))
        age |= {"round": timeline.round_duration, "last_probe": logged_time}
        if history.clock == "dates":
            age["last_probe"] = np.datetime_as_string(np.datetime64(round(logged_time), "s"), timezone="UTC").item()
            age["hours_since_last_probe"] = round((datetime.now(UTC).timestamp() - logged_time) / 3600, 1)
    return age


def _list_incidents(data: Dataset, nowcast: Nowcast) -> list[dict[str, str]]:
    """List the services that have a reason, the offline users, and the pairs that are down by themselves."""
    users, services, estimates = data.users.index, data.services.index, nowcast.estimates
    reasons = find_reasons(nowcast, np.arange(len(services)), np.full(len(services), -1))
    incidents = [
        {"service": service, "reason": reason} for service, reason in zip(services, reasons, strict=True) if reason
    ]
    is_offline = estimates.posteriors.user[:-1] >= DOWN_PROBABILITY
    incidents += [{"user": user, "reason": "offline"} for user in users[is_offline]]
    user, service = nowcast.parameters.user, nowcast.parameters.service
    is_down = (estimates.outage.pair >= DOWN_PROBABILITY) & (reasons[service] != "down")
    pairs = zip(users[user[is_down]], services[service[is_down]], strict=True)
    return incidents + [{"user": user, "service": service, "reason": "down"} for user, service in pairs]


def _measure_errors(nowcast: Nowcast) -> dict[str, Any]:
    """Compare the networks' error on the pairs that were probed after the fit with their error at the fit.

    Changes that a user's or a service's pairs share are left out, as predictions follow them without a new fit.
    """
    state, parameters, estimates = nowcast.state, nowcast.parameters, nowcast.estimates

    def compute_error(is_selected: np.ndarray, logs: np.ndarray) -> float:
        pair = np.random.default_rng(0).permutation(np.flatnonzero(is_selected))[:_MAX_SAMPLE_SIZE]
        predictions = nowcast.ensemble.predict(parameters.user[pair], parameters.service[pair])["prediction"]
        return float(np.abs(predictions - parameters.from_log(logs[pair])).sum() / max(len(pair), 1))

    fit_error = max(compute_error(state.is_fitted, state.baseline), nowcast.ensemble.notes.get("held_out_mae", 0))
    is_recent = (state.time > nowcast.history.fit_time) & np.isfinite(state.level)
    errors = {"fit_mae": fit_error, "recent_mae": None, "recent_pairs": int(is_recent.sum()), "needs_refit": False}
    if is_recent.sum() >= _MIN_RECENT_PAIRS:
        logs = state.level - estimates.user_shift[parameters.user] - estimates.service_shift[parameters.service]
        limit = max(_MAX_ERROR_RATIO * fit_error, _MIN_RELATIVE_ERROR * parameters.from_log(logs[is_recent]).mean())
        recent_error = compute_error(is_recent, logs)
        errors |= {"recent_mae": recent_error, "needs_refit": bool(recent_error > limit)}
    return errors

"""What an update changed, as records for programs and as log messages."""

import logging
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from ..data.dataset import Dataset
from ..data.ids import format_count, format_sample
from ..monitoring.levels import MIN_SHIFT
from ..monitoring.nowcast import Nowcast
from ..monitoring.outages import DOWN_PROBABILITY
from .ranking import find_reasons

log = logging.getLogger(__name__)

type Event = dict[str, Any]

_SERVICE_MESSAGES = {
    "down": "Down",
    "still_down": "Still down",
    "recovering": "Answering again",
    "recovered": "Recovered",
    "losing_calls": "Losing calls",
    "stale": "No longer probed",
    "slower": "Slower",
    "faster": "Faster",
}


def list_events(
    data: Dataset,
    before: Nowcast,
    after: Nowcast,
    previous_choices: np.ndarray,
    choices: np.ndarray,
    clock_errors: pd.Series,
) -> list[Event]:
    """Compare two nowcasts, and log the differences.

    Args:
        data: The ids of `after`, which start with those of `before`.
        before: The model before the update.
        after: The model after it.
        previous_choices: Each user's first service before the update, or -1.
        choices: The same after it.
        clock_errors: By user index, how far its clock is ahead.
    """
    users, services, events = data.users.index, data.services.index, []
    for user, error in zip(users[clock_errors.index.astype(int)], clock_errors, strict=True):
        events.append({"event": "clock_skew", "user": user, "offset": error})
    if events:
        error = events[0]["offset"]
        amount = timedelta(seconds=round(abs(error))) if after.history.clock == "dates" else f"{abs(error):g}"
        log.warning(
            "Wrong clock or late log for %s: %r is %s %s. The probes count in the order of arrival.",
            format_sample([event["user"] for event in events]),
            events[0]["user"],
            amount,
            "ahead" if error > 0 else "behind",
        )

    for name, is_affected in _compare_services(before, after, len(services)).items():
        events += [{"event": name, "service": service} for service in services[is_affected]]
        if is_affected.any():
            log.info("%s: %s.", _SERVICE_MESSAGES[name], format_sample(services[is_affected]))
    if (is_offline := after.estimates.posteriors.user[:-1] >= DOWN_PROBABILITY).any():
        events += [{"event": "offline", "user": user} for user in users[is_offline]]
        log.info("Reaching nothing, which counts against no service: %s.", format_sample(users[is_offline]))

    choices = choices[: len(previous_choices)]
    moved = np.flatnonzero((choices != previous_choices) & (choices >= 0) & (previous_choices >= 0))
    for user, service, previous in zip(
        users[moved], services[choices[moved]], services[previous_choices[moved]], strict=True
    ):
        events.append({"event": "first_choice", "user": user, "service": service, "previous": previous})
    log.info(f"The first choice moved for {len(moved):,} of {format_count(len(choices), 'users')}.")
    return events


def _compare_services(before: Nowcast, after: Nowcast, service_count: int) -> dict[str, np.ndarray]:
    """Mark the services that each kind of event applies to."""
    service, no_pair = np.arange(service_count), np.full(service_count, -1)
    previous_service = np.where(service < before.parameters.shape[1], service, -1)
    previous, current = find_reasons(before, previous_service, no_pair), find_reasons(after, service, no_pair)
    change = after.estimates.service_shift[service] - before.estimates.service_shift[previous_service]
    slowdown = -change if after.is_higher_better else change
    return {
        "down": (current == "down") & (previous != "down"),
        "still_down": (current == "down") & (previous == "down"),
        "recovering": current == "recovering",
        "recovered": previous.isin(["down", "recovering"]) & ~current.isin(["down", "recovering", "stale"]),
        "losing_calls": (current == "loses calls") & (previous != "loses calls"),
        "stale": (current == "stale") & (previous != "stale"),
        "slower": slowdown >= MIN_SHIFT,
        "faster": slowdown <= -MIN_SHIFT,
    }

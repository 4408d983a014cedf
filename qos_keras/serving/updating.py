"""Applying a later log to a model: its probes go to the filter, and its new ids get embedding rows."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from ..data.dataset import Dataset, UpdateBatch
from ..data.ids import format_count
from ..data.observations import Observations
from ..errors import InputError, format_option
from ..inference.ensemble import Ensemble
from ..monitoring.clocks import align_clocks, find_clock_errors, undo_backward_steps
from ..monitoring.history import Clock, get_clock
from ..monitoring.merging import align_ids, merge_probes
from ..monitoring.nowcast import Nowcast
from ..monitoring.state import TIME_FIELDS
from ..monitoring.timeline import Timeline
from .events import Event, list_events
from .fold_in import extend_embeddings, fit_new_embeddings
from .ranking import Ranker
from .unit_check import check_unit

log = logging.getLogger(__name__)

_SECONDS_PER_DAY = 86_400.0


def apply_update(
    data: Dataset, nowcast: Nowcast, batch: Dataset, loss: object, same_unit: bool
) -> tuple[Dataset, Nowcast, list[Event]]:
    """Apply `batch`, and return the new data, the new nowcast and what changed. The arguments are not modified.

    Args:
        data: The model's ids and pairs.
        nowcast: The model.
        batch: The later measurements.
        loss: The model's `loss` setting, with which new ids' rows are trained.
        same_unit: Whether to accept values that appear to be in another unit.
    """
    new_data, updated, probes, clock_errors = _select_new_probes(data, nowcast, batch)
    if len(probes):
        if not same_unit:
            overdue = batch.overdue if isinstance(batch, UpdateBatch) else None
            overdue_probes = align_ids(data, replace(batch, probes=overdue, read_options=None))[1] if overdue else None
            check_unit(nowcast, probes + overdue_probes if overdue_probes else probes, new_data)
        new_data = merge_probes(new_data, probes)
    ensemble, trained_pairs = _fold_in_ids(nowcast, new_data.observations, loss)
    failure_cost = nowcast.failure_cost if nowcast.is_higher_better else batch.timeout or nowcast.failure_cost
    updated = replace(updated, ensemble=ensemble, failure_cost=failure_cost)
    previous_choices = nowcast.first_choices
    if previous_choices is None:
        previous_choices = Ranker(data, nowcast).select_first_choices()
    choices = previous_choices
    if len(probes):
        updated = replace(updated, first_choices=previous_choices).with_timeline(probes, trained_pairs)
        choices = Ranker(new_data, updated).select_first_choices()
        updated = replace(updated, first_choices=choices)
    return new_data, updated, list_events(new_data, nowcast, updated, previous_choices, choices, clock_errors)


def _select_new_probes(data: Dataset, nowcast: Nowcast, batch: Dataset) -> tuple[Dataset, Nowcast, Timeline, pd.Series]:
    """Drop the replayed probes of `batch`, and put the others on the model's clock.

    Returns:
        `data` with the batch's ids; `nowcast` with the batch's kind of time; the probes; and each wrong clock's error.
    """
    new_data, probes = align_ids(data, batch)
    clock_errors, probe_count, timeline = pd.Series(dtype=float), probes.count.sum(), nowcast.history.timeline
    if len(probes) and not batch.has_time:
        time = np.full(len(probes), timeline.distinct_times[-1] + timeline.round_duration)
        probes = replace(probes, time=time, logged_time=time)
    elif len(probes):
        nowcast = _convert_clock(nowcast, probes, get_clock(batch))
        timeline = nowcast.history.timeline
        round_duration = (timeline if len(timeline.distinct_times) > 1 else probes).round_duration
        if (time := undo_backward_steps(batch.timed_probes[0], round_duration)) is not batch.timed_probes[1]:
            probes = align_ids(data, batch, time)[1]
        probes = probes[~nowcast.history.mark_replays(probes)]
        if len(probes):
            probes = align_clocks(probes, round_duration, timeline)
            clock_errors = find_clock_errors(probes, round_duration)
    skipped_count = probe_count - probes.count.sum()
    note = f", and skipped {skipped_count:,} that the model has seen" if skipped_count else ""
    log.info(f"Took in {format_count(probes.count.sum(), 'probes')}{note}.")
    return new_data, nowcast, probes, clock_errors


def _convert_clock(nowcast: Nowcast, probes: Timeline, clock: Clock) -> Nowcast:
    """Give a model without time the kind of time that `probes` have, so that its last round just precedes them."""
    history, timeline = nowcast.history, nowcast.history.timeline
    if history.clock == clock:
        return nowcast
    if history.clock != "none":
        kinds = {"dates": "dates", "counter": "a plain counter"}
        raise InputError(
            f"The model's times are {kinds[history.clock]}, but these are {kinds[clock]}. Give times of the same kind, "
            f"or pass {format_option('time', 'none')} to count this log as one later round."
        )
    # A log with one date does not show how long a round is, and a day is the likeliest.
    has_duration = clock == "counter" or len(probes.distinct_times) > 1
    round_duration = probes.round_duration if has_duration else _SECONDS_PER_DAY

    def convert_time[T: (np.ndarray, float)](time: T) -> T:
        rounds = 1 + (timeline.distinct_times[-1] - time) / timeline.round_duration
        return probes.distinct_times[0] - round_duration * rounds

    time = convert_time(timeline.time)
    converted = replace(timeline, time=time, logged_time=time)
    return replace(
        nowcast,
        history=replace(history, timeline=converted, clock=clock, fit_time=float(convert_time(history.fit_time))),
        state=replace(nowcast.state, **{name: convert_time(getattr(nowcast.state, name)) for name in TIME_FIELDS}),
    )


def _fold_in_ids(nowcast: Nowcast, observations: Observations, loss: object) -> tuple[Ensemble, Observations]:
    """Train the rows of the ids that came after the fit and have more measured pairs now.

    Returns:
        The ensemble for `observations`, and the pairs that were trained on.
    """
    ensemble, previous = nowcast.ensemble, nowcast.ensemble.observations
    frozen_masks = []
    for side, count in zip(("user", "service"), observations.shape, strict=True):
        previous_count, current_count = (
            np.bincount(getattr(pairs, side), minlength=count) for pairs in (previous, observations)
        )
        is_fitted = np.bincount(getattr(nowcast.parameters, side), nowcast.state.is_fitted, count) > 0
        frozen_masks.append(is_fitted | ((previous_count == current_count) & (current_count > 0)))
    train = observations[~(frozen_masks[0][observations.user] & frozen_masks[1][observations.service])]
    if not len(train) and previous.users.equals(observations.users) and previous.services.equals(observations.services):
        return replace(ensemble, observations=observations, stored_tables=ensemble.fallback_tables), train
    ensemble = extend_embeddings(ensemble, observations)
    if len(train):
        masks = zip(ensemble.measured_ids, frozen_masks, strict=True)
        user_count, service_count = (int((is_measured[1:] & ~is_frozen).sum()) for is_measured, is_frozen in masks)
        log.info(
            f"Fitted {format_count(user_count, 'new users')} and {format_count(service_count, 'new services')} "
            f"on {format_count(len(train), 'pairs')}."
        )
        ensemble = fit_new_embeddings(ensemble, train, frozen_masks, loss, seed=0)
    return ensemble, train

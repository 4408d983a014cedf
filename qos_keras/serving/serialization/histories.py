"""A model's history, its filter state and the networks on history, as members of its file."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ...data.dataset import Dataset
from ...inference.ensemble import Ensemble
from ...inference.numpy_network import NumpyNetwork
from ...inference.scaling import TargetScaler
from ...monitoring.history import Clock, History
from ...monitoring.history_ensemble import HistoryEnsemble
from ...monitoring.history_features import FeatureConfig, HistoryFeatures
from ...monitoring.nowcast import Nowcast
from ...monitoring.state import FilterState
from ...monitoring.timeline import Timeline, compute_pair_keys, get_probe_counts
from .archive import Archive, pack_arrays, unpack_arrays
from .ensembles import SCALER_SCHEMA
from .legacy import upgrade_nowcast
from .validation import ABSENT, check_schema, check_stored, wrap_read_errors

_HISTORY_MEMBER, _STATE_MEMBER, _NETWORK_MEMBER = "qos/history.npz", "qos/state.npz", "qos/history_network_{}.npz"
_TIMELINE_DTYPE_KINDS = {"user": "i", "service": "i", "time": "f", "value": "f", "count": "i"}
_HISTORY_DTYPE_KINDS = _TIMELINE_DTYPE_KINDS | {
    "logged_time": ("f", ABSENT),
    "digests": ("u", ABSENT),
    # Format 2 has these two instead of digests and a state.
    "usual": ("f", ABSENT),
    "fitted": ("i", "f", ABSENT),
}
_STATE_KEYS = (  # in the order of the fields of FilterState
    "time", "arrival", "success_arrival", "run_length", "user_run_length", "service_run_length", "explained",
    "down_time", "service_down_time", "loss_count", "probe_count", "level", "variance", "residual",
    "previous_residual", "shift_time",
    "slow_count", "slow_excess", "success_count", "baseline", "prior", "is_fitted",
)  # fmt: skip
_NETWORKS_SCHEMA = {
    "scale": SCALER_SCHEMA,
    "tick": float,
    "shared": bool,
    "count": int,
    "ids": [int, int],
    "widening": float,
    "seasoned": bool,
}
_DESCRIPTION_SCHEMA = {
    "failure_cost": (float, None, ABSENT),
    "history": ({"clock": get_args(Clock), "next_probe": bool, "networks": (_NETWORKS_SCHEMA, ABSENT)}, ABSENT),
}


def serialize_nowcast(nowcast: Nowcast, data: Dataset) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the nowcast's entries of the file's description, and its members."""
    history, timeline = nowcast.history, nowcast.history.timeline
    description: dict[str, Any] = {"failure_cost": nowcast.failure_cost}
    if history.clock == "none" and not timeline.time.any() and (get_probe_counts(data.pairs)[0] == 1).all():
        return description, {}  # the pairs determine the history and the state
    history_arrays = {name: getattr(timeline, name) for name in _TIMELINE_DTYPE_KINDS} | {"digests": history.digests}
    if not np.array_equal(timeline.logged_time, timeline.time):
        history_arrays["logged_time"] = timeline.logged_time
    state_arrays = dict(zip(_STATE_KEYS, vars(nowcast.state).values(), strict=True))
    if nowcast.first_choices is not None:
        state_arrays["first_choices"] = nowcast.first_choices
    members = {_HISTORY_MEMBER: pack_arrays(history_arrays), _STATE_MEMBER: pack_arrays(state_arrays)}
    description["history"] = {
        "clock": history.clock,
        "next_probe": nowcast.predicts_next_probe,
        "fit_time": history.fit_time,
        "sample_start": history.sample_start if math.isfinite(history.sample_start) else None,
        "log_offset": nowcast.log_offset,
    }
    if ensemble := nowcast.history_ensemble:
        description["history"]["networks"] = {
            "scale": ensemble.feature_config.scaler.to_config(),
            "tick": ensemble.feature_config.tick,
            "shared": ensemble.feature_config.uses_other_pairs,
            "count": len(ensemble.members),
            "ids": ensemble.shape,
            "widening": ensemble.conformal_scale,
            "seasoned": ensemble.has_seen_incidents,
        }
        members |= {_NETWORK_MEMBER.format(index): member.to_bytes() for index, member in enumerate(ensemble.members)}
    return description, members


def deserialize_nowcast(path: Path, archive: Archive, ensemble: Ensemble) -> Nowcast:
    """Invert `serialize_nowcast`. A file without a history has one round: each pair's value, and its failures."""
    is_higher_better, config, data = archive.better == "higher", archive.description.get("history"), archive.data
    with wrap_read_errors(path):
        check_schema(archive.description, _DESCRIPTION_SCHEMA)
        failure_cost = archive.description.get("failure_cost")
        failure_cost = float((0 if is_higher_better else data.failure_cost) if failure_cost is None else failure_cost)
        check_stored(failure_cost >= 0, "cost of a failure")
        if config is None:
            return Nowcast.from_timeline(
                ensemble, Timeline.from_pairs(data.pairs), "none", is_higher_better, failure_cost
            )
        check_stored(ensemble.is_mixture or not config["next_probe"], "kind of model")
        arrays = unpack_arrays(path, archive.members, _HISTORY_MEMBER, _HISTORY_DTYPE_KINDS)
        timeline = _read_timeline(arrays, data)
        if "usual" in arrays and "fitted" in arrays:
            nowcast = Nowcast.from_timeline(
                ensemble, timeline, config["clock"], is_higher_better, failure_cost, arrays["usual"]
            )
            nowcast = upgrade_nowcast(nowcast, arrays["fitted"], data)
        else:
            check_schema(config, {"fit_time": float, "sample_start": (float, None), "log_offset": float})
            check_stored(config["log_offset"] > 0 and "digests" in arrays, "history")
            sample_start = -math.inf if config["sample_start"] is None else config["sample_start"]
            history = History(timeline, config["clock"], config["fit_time"], arrays["digests"], sample_start)
            state, choices = _read_state(path, archive, len(timeline.pair_starts))
            nowcast = Nowcast(
                ensemble, history, state, is_higher_better, failure_cost, config["log_offset"], first_choices=choices
            )
        networks = _read_networks(archive, config["networks"], timeline) if "networks" in config else None
        return replace(nowcast, predicts_next_probe=config["next_probe"], history_ensemble=networks)


def _read_timeline(arrays: dict[str, np.ndarray], data: Dataset) -> Timeline:
    user, service, time, value, count = (arrays[name] for name in _TIMELINE_DTYPE_KINDS)
    timeline = Timeline(user, service, value, time, count=count, logged_time=arrays.get("logged_time", time))
    check_stored(len({column.shape for column in vars(timeline).values()}) == 1, "length of the history")
    keys = np.sort(compute_pair_keys(data.pairs.user, data.pairs.service))
    check_stored(np.array_equal(timeline.pair_keys, keys), "pairs of the history")
    is_sorted = ((np.diff(time) >= 0) | timeline.is_pair_start[1:]).all()
    check_stored(is_sorted and np.isfinite(time + timeline.logged_time).all(), "times")
    check_stored(not (np.isinf(value) | (value < 0) | (count <= 0)).any(), "probes")
    return timeline


def _read_state(path: Path, archive: Archive, pair_count: int) -> tuple[FilterState, np.ndarray | None]:
    """Read the filter's state, and the first choices if the model has been updated."""
    dtype_kinds = dict.fromkeys(_STATE_KEYS, ("f", "b")) | {"first_choices": ("i", ABSENT)}
    arrays = unpack_arrays(path, archive.members, _STATE_MEMBER, dtype_kinds)
    state = FilterState(*(arrays[name] for name in _STATE_KEYS))
    for values, initial in zip(vars(state).values(), vars(FilterState.from_pair_count(1)).values(), strict=True):
        is_valid = np.isfinite(values) | (values == initial) | (np.isnan(values) & np.isnan(initial))
        check_stored(values.shape == (pair_count,) and values.dtype == initial.dtype and is_valid.all(), "state")
    choices, (user_count, service_count) = arrays.get("first_choices"), archive.data.shape
    if choices is not None:
        check_stored(len(choices) <= user_count and ((choices >= -1) & (choices < service_count)).all(), "choices")
    return state, choices


def _read_networks(archive: Archive, config: dict[str, Any], timeline: Timeline) -> HistoryEnsemble:
    """Read the networks on history, and run them once, so that damage shows at load time."""
    check_stored(config["count"] > 0 and config["tick"] > 0, "networks of the history")
    contents = (archive.members.get(_NETWORK_MEMBER.format(index), b"") for index in range(config["count"]))
    members, tick, shape = list(map(NumpyNetwork.from_bytes, contents)), config["tick"], tuple(config["ids"])
    feature_config = FeatureConfig(TargetScaler.from_config(config["scale"]), tick, (), config["shared"])
    ensemble = HistoryEnsemble(members, feature_config, shape, config["widening"], config["seasoned"])
    user, service = np.array(shape)[:, None] - 1
    features = HistoryFeatures(timeline[:1], feature_config)
    columns = ensemble.predict(features, user, service, timeline.time[:1] + tick, ())
    check_stored(np.isfinite(list(columns.values())).all(), "networks of the history")
    return ensemble

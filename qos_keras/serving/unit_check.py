"""Detection of later values that are in another unit than the model's."""

import numpy as np

from ..data.dataset import Dataset
from ..data.groups import compute_group_medians
from ..errors import InputError, format_option
from ..monitoring.nowcast import Nowcast
from ..monitoring.timeline import Timeline

_MIN_LOG_RATIO = np.log(25)  # of a whole log. The nearest other units, such as minutes for seconds, differ by more
_MIN_ID_LOG_RATIO = np.log(300)  # of one user or service, which can really improve by more than a whole log
_MIN_SHARE = 0.8
_MIN_PROBE_COUNT = 3


def check_unit(nowcast: Nowcast, probes: Timeline, data: Dataset) -> None:
    """Raise `InputError` if nearly all `probes` are far from their levels, or those of one id are far better.

    One service may really slow down by any factor, so that is accepted. `data` has the ids of `probes`.
    """
    state, parameters = nowcast.state, nowcast.parameters
    probes = probes[probes.value > 0]
    has_level = parameters.from_log(state.level) > parameters.log_offset
    service_level = compute_group_medians(parameters.service[has_level], state.level[has_level], data.shape[1])[0]
    pair, logs = nowcast.history.timeline.find_pairs(probes.user, probes.service), parameters.to_log(probes.value)
    is_measured = (pair >= 0) & has_level[pair]
    log_ratio = logs - np.where(is_measured, state.level[pair], service_level[probes.service])
    # A return to the level at the fit is no change of unit either.
    fit_log_ratio = logs - np.where(is_measured, state.baseline[pair], np.nan)
    log_ratio = np.where(np.abs(fit_log_ratio) < np.abs(log_ratio), fit_log_ratio, log_ratio)
    is_compared = np.isfinite(log_ratio)
    probes, log_ratio = probes[is_compared], log_ratio[is_compared]
    gain = log_ratio if nowcast.is_higher_better else -log_ratio

    def check_groups(group: np.ndarray, is_far: np.ndarray, subject: str, ids: list[str]) -> None:
        count = np.bincount(group, probes.count)
        is_suspect = (count >= _MIN_PROBE_COUNT) & (np.bincount(group, probes.count * is_far) >= _MIN_SHARE * count)
        if is_suspect.any():
            index = is_suspect.argmax()
            median = float(np.median(log_ratio[group == index]))
            raise InputError(
                f"{subject.format(ids[index])} are about {np.exp(abs(median)):,.0f} times "
                f"{'larger' if median > 0 else 'smaller'} than the model's, as if in another unit. Convert them, or "
                f"pass {format_option('same_unit', True)} if the change is real."
            )

    whole_log = np.zeros(len(probes), int)
    check_groups(whole_log, gain > _MIN_LOG_RATIO, "These values", [""])
    if len(np.unique(probes.service)) > 1:
        check_groups(whole_log, gain < -_MIN_LOG_RATIO, "These values", [""])
    check_groups(
        probes.service, gain > _MIN_ID_LOG_RATIO, "The values of the service {!r}", data.services.index.tolist()
    )
    check_groups(probes.user, gain > _MIN_ID_LOG_RATIO, "The values of the user {!r}", data.users.index.tolist())

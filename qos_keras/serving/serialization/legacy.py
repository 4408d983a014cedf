"""Conversion of what earlier releases wrote to the current layout."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data.dataset import Dataset
from ...monitoring.history import History
from ...monitoring.nowcast import Nowcast


def upgrade_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """Return the content of `qos/metadata.json` as the current release would have written it."""
    upgraded = {"value_column": None} | metadata
    if "time" not in metadata and metadata["repeats"] == "median":
        upgraded["repeats"] = None  # releases without time support stored the default as if it had been chosen
    if metadata["format"] == 1:
        # Format 1 stored only what validation selected. The model's name implied the other settings.
        notes = metadata["graph"]["notes"]
        loss = "mae" if metadata["model"] in ("efm-l1", "gcf-plus") else "mse"
        upgraded["settings"] = {name: notes[name] for name in ("epochs", "batch_size", "decay")} | {"loss": loss}
    return upgraded


def upgrade_nowcast(replayed: Nowcast, fitted_count: np.ndarray, data: Dataset) -> Nowcast:
    """Complete the state that a replay of format 2's history gives, with what the file knows of earlier probes.

    Args:
        replayed: The result of filtering the stored probes.
        fitted_count: The number of each pair's successful probes at the fit.
        data: The stored pairs.
    """
    history, state = replayed.history, replayed.state
    has_no_success = np.isnan(state.level)
    state = replace(
        state,
        is_fitted=fitted_count.reshape(state.level.shape) > 0,
        level=np.where(has_no_success, state.baseline, state.level),
        variance=np.where(has_no_success, replayed.parameters.noise[0] ** 2, state.variance),
    )
    return replace(replayed, state=state, history=History.from_timeline(history.timeline, history.clock, data.pairs))

"""Rough estimates of a trial's duration on one core, for scheduling. They affect no result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..models.base import Model
from ..models.custom import CustomModel
from ..models.gcf_plus.model import MANY_PAIRS, GcfPlusModel
from ..models.neural import NeuralModel
from ..models.settings import is_auto

FLOPS = 55e9  # of training, on the core for which the estimates are made
_TYPICAL_BEST_EPOCH = 10
# A baseline's microseconds per training row.
_MICROSECONDS = {
    **dict.fromkeys(("umean", "imean", "umedian", "imedian"), 0.1),
    **dict.fromkeys(("clus", "pair-median", "pair-mean", "recent-median"), 2),
    "upcc": 1,
    "cmf": 350,
}
_DEFAULT_MICROSECONDS = 9
# A network's multiply-adds per row. A tower's are those of its hidden layers, with the default widest layer.
_MULTIPLY_ADDS = {"ucmf": 5e3, "ldcf": 8e3, "plres": 75e3, "gcf-plus": 60e3}
_TOWER_MULTIPLY_ADDS = {"nlmf": (2e3, 32), "dnn-cf": (12e3, 128), "resnet-cf": (33e3, 128), "hyresnet-cf": (52e3, 128)}
_DEFAULT_MULTIPLY_ADDS = 30e3


def estimate_seconds(model: Model, train_count: int, test_count: int) -> float:
    """Estimate the time to fit `train_count` rows, including any grid search, and to predict `test_count` rows."""
    durations = [_estimate_fit_seconds(candidate, train_count, test_count) for candidate in model.list_candidates()]
    fit_count = min(len(durations), model.settings["candidates"]) + 1 if model.grid else 1
    overhead = 0.03 + test_count * 2e-7
    return fit_count * (overhead + sum(durations) / len(durations))


def _estimate_fit_seconds(model: Model, train_count: int, test_count: int) -> float:
    if isinstance(model, CustomModel):  # its factory may have the name of a catalog model, but not its settings
        model = replace(model.make_neural_model(), name="custom")
    if not isinstance(model, NeuralModel):
        return train_count * _MICROSECONDS.get(model.name, _DEFAULT_MICROSECONDS) * 1e-6 if model.reports_time else 0
    if isinstance(model, GcfPlusModel):  # it trains for fewer epochs on large data
        train_count = min(train_count, round((MANY_PAIRS * train_count) ** 0.5))
    settings = model.initial_settings | model.get_explicit_settings("rt")
    epochs = settings["epochs"]
    if is_auto(epochs):
        patience = settings["patience"]
        if model.stopping and model.recipe in model.stopping.recipes and "patience" not in model.overrides:
            patience = model.stopping.compute_patience(train_count, settings["batch_size"])
        epochs = min(settings["max_epochs"], _TYPICAL_BEST_EPOCH + patience)
    pass_count = (6 * train_count * epochs + 2 * test_count) * settings.get("members", 1)
    return pass_count * _count_multiply_adds(model.name, settings) / FLOPS


def _count_multiply_adds(name: str, settings: Mapping[str, Any]) -> float:
    if name in _TOWER_MULTIPLY_ADDS:
        multiply_adds, default_width = _TOWER_MULTIPLY_ADDS[name]
        widths = settings.get("layers") or [settings["t_factor"] * 2 ** (settings["depth"] - 1)]
        return _MULTIPLY_ADDS["ucmf"] + multiply_adds * (max(widths) / default_width) ** 2
    if "size" in settings:  # EFM
        return 1500 + 15 * settings["size"]
    return _MULTIPLY_ADDS.get(name, _DEFAULT_MULTIPLY_ADDS)

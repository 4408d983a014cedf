"""Conversion between measured values and the targets that a network is trained on."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Scaling = Literal["raw", "standard", "log"]

_HEADROOM = 10  # later measurements may exceed the first ones by this factor before they are capped


@dataclass(frozen=True)
class TargetScaler:
    """`target = (value - centre) / unit`, with `log(value + offset)` for the value if `log` is set."""

    log: bool = False
    offset: float = 0.0
    centre: float = 0.0
    unit: float = 1.0
    limits: tuple[float, float] | None = None
    ceiling: float | None = None  # larger values are capped to it before the transform

    @classmethod
    def from_values(cls, values: np.ndarray, scaling: Scaling, clip: bool) -> TargetScaler:
        """Fit a scaler to the training `values`. Except with `raw`, the targets do not depend on their unit."""
        if scaling == "raw":
            return cls(limits=(float(values.min()), float(values.max())) if clip else None)
        largest, values = values.max(), clip_outliers(values)
        clipped_max = float(values.max())
        limits = (float(values.min()), clipped_max) if clip else None
        ceiling = clipped_max if clipped_max < largest else _HEADROOM * clipped_max or None
        if scaling == "standard":
            return cls(False, 0.0, float(values.mean()), float(values.std()) or 1.0, limits, ceiling)
        positive = values[values > 0]
        offset = 0.0 if len(positive) == len(values) else float(np.median(positive)) / 10 if len(positive) else 1.0
        # On a log scale, a value next to zero is as extreme as a huge one.
        logs = np.log(values + offset)
        log_std = float(np.maximum(logs, np.sort(logs)[_count_outliers(-logs)]).std())
        # Rescale only if log_std < 1. Otherwise exp(target) remains the value over its mean, which a loss can use.
        unit = min(log_std, 1.0) if log_std > 1e-9 else 1.0
        return cls(True, offset, math.log(values.mean() + offset), unit, limits, ceiling)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> TargetScaler:
        """Create a scaler from the result of `to_config`. Older files have no `ceiling`."""
        return cls(
            log=config["log"],
            offset=config["offset"],
            centre=config["centre"],
            unit=config["unit"],
            limits=None if config["limits"] is None else tuple(config["limits"]),
            ceiling=config.get("ceiling"),
        )

    def to_config(self) -> dict[str, Any]:
        """Return the scaler as JSON values. The keys are part of the saved-model format."""
        return {
            "log": self.log,
            "offset": self.offset,
            "centre": self.centre,
            "unit": self.unit,
            "limits": self.limits,
            "ceiling": self.ceiling,
        }

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Convert values to float32 targets."""
        if self.ceiling is not None:
            values = np.minimum(values, self.ceiling)
        if self.log:
            # Later measurements may hold a zero that the first ones did not.
            values = np.log(np.maximum(values + self.offset, math.exp(self.centre - 20)))
        return ((values - self.centre) / self.unit).astype("float32")

    def inverse_transform(self, targets: Any, xp: Any = np) -> Any:
        """Convert targets to values. `xp` is NumPy, or `keras.ops` for a saved graph."""
        return self.invert_log_and_clip(targets * self.unit + self.centre, xp)

    def invert_log_and_clip(self, values: Any, xp: Any = np) -> Any:
        """Apply the steps of `inverse_transform` that follow the affine one."""
        if self.log:
            values = xp.exp(xp.minimum(values, 80.0))
            values = values - self.offset if self.offset else values
        return values if self.limits is None else xp.clip(values, *self.limits)


def clip_outliers(values: np.ndarray) -> np.ndarray:
    """Clip extreme values, such as a counter that wrapped, to the largest of the others.

    >>> clip_outliers(np.array([20.0, 1e19, 90, 40])).tolist()
    [20.0, 90.0, 90.0, 40.0]
    """
    positive = values[values > 0]
    count = _count_outliers(np.log(positive))
    return np.minimum(values, np.sort(positive)[-1 - count]) if count else values


def _count_outliers(logs: np.ndarray) -> int:
    """Count the largest values that a wide gap separates from the rest.

    A slow service has many large values, and a heavy tail has no gap. So the more values, the wider the gap must be.
    """
    if len(logs) < 3:
        return 0
    max_count = max(len(logs) // 10, 1)
    gaps = -np.diff(np.sort(logs)[::-1][: max_count + 1])
    counts = np.arange(1, max_count + 1)
    min_ratios = np.select([(counts == 1) & (len(logs) >= 20), counts <= 5], [10, 100], 10_000)
    return int(counts[gaps > np.log(min_ratios)].max(initial=0))

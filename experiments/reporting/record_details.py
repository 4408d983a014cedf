"""Convert a record's arrays to JSON lists, rounded to the precision that figures and verdicts need."""

from typing import Any

import numpy as np

from qos_keras.execution.tasks import Record


def extract_curves(record: Record) -> list[list[float]]:
    """Return a trial's training MAE and test MAE by epoch."""
    return [[float(f"{error:.6g}") for error in curve] for curve in record.arrays["curves"].T]


def extract_points(record: Record, medians: np.ndarray | None = None) -> dict[str, Any]:
    """Return a projection's points and, if `medians` has one per service, those that colour them."""
    points = {"points": record.arrays["points"].astype(float).round(2).T.tolist()}
    return points if medians is None else points | {"medians": medians[record.arrays["services"]].round(4).tolist()}

"""Whether the memory of a process that trains repeatedly stops growing."""

import resource
from collections.abc import Iterator

import numpy as np

from qos_keras import Predictor
from qos_keras.datasets.simulator import simulate
from qos_keras.evaluation.sweep import Sweep
from qos_keras.splitting.protocols import summarize_dataset

from .timing import Row, run_in_new_process


def measure() -> Iterator[Row]:
    for fits, peak in run_in_new_process(_measure_small_fits).items():
        yield {"Task": f"A process after {fits} small fits of differing sizes", "Peak GiB": f"{peak:.2f}"}
    for trials, peak in run_in_new_process(_measure_sweep, one_core=True).items():
        yield {"Task": f"A worker after {trials} trials", "Peak GiB": f"{peak:.2f}"}


def _measure_small_fits() -> dict[int, float]:
    rng, peaks = np.random.default_rng(0), {}
    for completed_count in range(1, 51):
        log = simulate(int(rng.integers(5, 40)), int(rng.integers(10, 80)), seed=completed_count).frame()
        Predictor.fit(log, model="gcf-plus[members=1,decay=1.0]", epochs=2).predict(log)
        if completed_count == 1 or completed_count % 10 == 0:
            peaks[completed_count] = _get_peak_gib()
    return peaks


def _measure_sweep() -> dict[int, float]:
    data, peaks = simulate(100, 600), {}
    trials = Sweep("paper", 50, epochs=2).make_trials(data, ["nlmf", "efm"], [0.1, 0.3])
    for completed_count, trial in enumerate(sorted(trials, key=lambda trial: trial.split.run), 1):
        trial.run({summarize_dataset(data).fingerprint: data})
        if completed_count in (20, len(trials)):
            peaks[completed_count] = _get_peak_gib()
    return peaks


def _get_peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20

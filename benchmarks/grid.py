"""The GCF accuracy grid: `qos-reproduce` against the same models, epochs and batch size through Keras's own `fit`."""

import tempfile
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import loky
import numpy as np

from qos_keras import runtime
from qos_keras.data.dataset import Dataset
from qos_keras.datasets.sources import load_wsdream
from qos_keras.options import Protocol
from qos_keras.splitting.splits import split

from .timing import Row, make_ratio_row, run_command, run_in_new_process, time_call

MODELS = ("hyresnet-cf", "resnet-cf", "dnn-cf", "nlmf", "ucmf")  # the slowest first
EPOCHS, BATCH_SIZE = 10, 256
_TIMED_EPOCHS, _TIMED_CELLS = 2, 2**17  # of a peer's run. The rest is extrapolated


def measure(data: str, protocol: Protocol, densities: list[float], runs: int, is_tuned: bool) -> Iterator[Row]:
    """Time the grid, and Keras's `fit` with stock settings and, if `is_tuned`, with tuned ones."""
    with tempfile.TemporaryDirectory() as out:
        sweep = "--models", ",".join(MODELS), "--densities", ",".join(map(str, densities)), "--runs", runs
        other_arguments = "--data", data, "--protocol", protocol, "--epochs", EPOCHS, "--out", out
        our_seconds = run_command("qos-reproduce", "gcf-accuracy", *sweep, *other_arguments).seconds
    task, grid = f"GCF grid, {runs} runs", list(product(MODELS, sorted(densities, reverse=True)))

    start_up, _ = time_call(run_in_new_process, _time_one_run, data, protocol, [], False)
    stock = run_in_new_process(_time_one_run, data, protocol, grid, False)
    yield make_ratio_row(task, our_seconds, "Stock fit and predict", start_up + runs * stock)
    if is_tuned:
        yield make_ratio_row(
            task,
            our_seconds,
            "Tuned fit, on threads",
            start_up + runs * run_in_new_process(_time_one_run, data, protocol, grid, True),
        )
        # Every core is busy, and the peer is credited with a perfect balance between them.
        cores = loky.cpu_count()
        with loky.ProcessPoolExecutor(cores, env=runtime.ONE_THREAD | {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e12"}) as pool:
            busy_seconds = sum(
                pool.map(_time_one_run, *zip(*[(data, protocol, [point], True) for point in grid], strict=True))
            )
        yield make_ratio_row(task, our_seconds, "Tuned fit, a process a core", start_up + runs * busy_seconds / cores)


def _time_one_run(data: str, protocol: Protocol, grid: list[tuple[str, float]], is_tuned: bool) -> float:
    """Time Keras's build, fit and prediction of each grid point, without start-up and splitting."""
    runtime.start_keras()
    dataset = load_wsdream(data, "rt")
    return sum(_time_one_model(name, *split(dataset, density, 0, protocol), is_tuned) for name, density in grid)


def _time_one_model(name: str, train: Dataset, test: Dataset, is_tuned: bool) -> float:
    """Extrapolate one model's time from its last epoch and last call, so that tracing is counted once."""
    import keras

    import gcf_keras

    observations, queries, epoch_end_times = (
        train.observations,
        test.observations[np.arange(min(len(test), _TIMED_CELLS))],
        [],
    )
    options: dict[str, Any] = {"jit_compile": True, "steps_per_execution": 64} if is_tuned else {}
    timer = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: epoch_end_times.append(time.perf_counter()))
    start_time = time.perf_counter()
    model = getattr(gcf_keras, name.replace("-", "_"))(*observations.shape)
    model.compile(gcf_keras.optimizer(), gcf_keras.loss(), **options)
    model.fit(
        [observations.user, observations.service],
        observations.value,
        BATCH_SIZE,
        _TIMED_EPOCHS,
        verbose=0,
        callbacks=[timer],
    )
    training = epoch_end_times[-1] - start_time + (EPOCHS - _TIMED_EPOCHS) * (epoch_end_times[-1] - epoch_end_times[-2])
    size = 8192 if is_tuned else BATCH_SIZE
    first_seconds, repeat_seconds = (
        time_call(model.predict, [queries.user, queries.service], size, verbose=0)[0] for _ in range(2)
    )
    return training + first_seconds + repeat_seconds * (len(test) / len(queries) - 1)

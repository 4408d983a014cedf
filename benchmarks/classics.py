"""EFM and the baselines against Surprise, on one core each."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from qos_keras import runtime
from qos_keras.data.observations import Observations
from qos_keras.datasets.simulator import simulate
from qos_keras.models import registry
from qos_keras.splitting.splits import split

from .timing import Row, make_ratio_row, run_in_new_process, time_call

RUNS, EPOCHS = 10, 50
CLASSICS = ("umean", "imean", "upcc", "ipcc", "uipcc", "pmf", "nmf", "nimf")
SPARSE_ID_COUNTS = 5_000, 50_000  # of users, and of services
SAMPLE_SIZE = 20_000  # test cells on which Surprise's neighbour predictions are timed


def measure_efm() -> Iterator[Row]:
    """Time EFM against Surprise's SVD of the same size."""
    for size in 70, 400:
        our_seconds, _ = time_call(run_in_new_process, _run_efm, size, one_core=True)
        total_seconds, run_seconds = time_call(
            run_in_new_process, _time_surprise, "SVD", {"n_factors": size, "n_epochs": EPOCHS}, None, one_core=True
        )
        yield make_ratio_row(
            f"EFM, size {size}, {RUNS} runs",
            our_seconds,
            f"Surprise SVD (one run x {RUNS})",
            total_seconds + (RUNS - 1) * run_seconds,
        )


def measure_baselines() -> Iterator[Row]:
    """Time UPCC and IPCC against Surprise's KNN, and all eight baselines."""
    seconds = run_in_new_process(_time_baselines, 0.05, one_core=True)
    for name in "upcc", "ipcc":
        options = {"k": 10, "sim_options": {"name": "pearson", "user_based": name == "upcc"}, "verbose": False}
        peer_seconds = run_in_new_process(_time_surprise, "KNNWithMeans", options, SAMPLE_SIZE, one_core=True)
        yield make_ratio_row(
            f"{name.upper()} at 5%",
            seconds[name],
            f"Surprise KNNWithMeans ({SAMPLE_SIZE:,} cells, scaled)",
            peer_seconds,
        )
    yield {"Task": "All eight baselines at 5%", "Ours (s)": f"{sum(seconds.values()):.3g}"}
    seconds = run_in_new_process(_time_baselines, 0.9, one_core=True)
    slowest = max(seconds, key=seconds.__getitem__)
    yield {"Task": f"The slowest baseline at 90% ({slowest.upper()})", "Ours (s)": f"{seconds[slowest]:.3g}"}


def measure_growth() -> Iterator[Row]:
    """Time IPCC and NMF on a sparse log, and on one with ten times its ids and probes."""
    for name in "ipcc", "nmf":
        small, large = (run_in_new_process(_time_sparse_fit, name, count, one_core=True) for count in SPARSE_ID_COUNTS)
        yield {
            "Model": name.upper(),
            "Small (s)": f"{small:.3g}",
            "Large (s)": f"{large:.3g}",
            "Growth": f"{large / small:.1f}x",
        }


def _time_sparse_fit(name: str, id_count: int) -> float:
    """Time the last of two fits and predictions, so that imports and compilation do not count."""
    data, model = simulate(id_count, id_count, calls=4 * id_count), registry.model(name)
    return [time_call(lambda: model.fit(data).predict(data))[0] for _ in range(2)][-1]


def _run_efm(size: int) -> None:
    runtime.start_keras("cpu")
    data, model = simulate(), registry.model("efm", recipe="paper", size=size, epochs=EPOCHS)
    for run in range(RUNS):
        train, test = split(data, 0.05, run)
        model.fit(train, run).predict(test)


def _time_baselines(density: float) -> dict[str, float]:
    """Time each baseline's fit and prediction, without its imports and the loading of compiled code."""
    (train, test), seconds = split(simulate(), density), {}
    for name in CLASSICS:
        model, warm_up_set = registry.model(name), train.select_pairs(train.observations[:100])
        model.fit(warm_up_set).predict(warm_up_set)
        start_time = time.perf_counter()
        model.fit(train).predict(test)
        seconds[name] = time.perf_counter() - start_time
    return seconds


def _time_surprise(algorithm: str, options: dict[str, Any], sample_size: int | None) -> float:
    import surprise

    train, test = (part.observations for part in split(simulate(), 0.05))
    queries: Observations = test[np.random.default_rng(0).permutation(len(test))[:sample_size]] if sample_size else test
    pairs = list(zip(queries.user.tolist(), queries.service.tolist(), strict=True))
    start_time = time.perf_counter()
    ratings = surprise.Dataset.load_from_df(train.to_index_frame(), surprise.Reader(rating_scale=(0, 20)))
    model = getattr(surprise, algorithm)(**options).fit(ratings.build_full_trainset())
    fit_end_time = time.perf_counter()
    for user, service in pairs:
        model.predict(user, service)
    return fit_end_time - start_time + (time.perf_counter() - fit_end_time) * len(test) / len(queries)

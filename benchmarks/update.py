"""`Predictor.update` against a full refit, for users who arrive with 20 measurements each."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from qos_keras import Predictor, runtime
from qos_keras.datasets.sources import load_wsdream

from .timing import Row, run_in_new_process, time_call

TRAINING_CELLS, PROBES_PER_NEW_USER, RUNS = 60_000, 20, 3


def measure(data: str) -> Iterator[Row]:
    means = pd.DataFrame([run_in_new_process(_measure_one_run, data, run) for run in range(RUNS)]).mean()
    for name, value in means.items():
        yield {"Task": str(name), f"Mean of {RUNS} runs": f"{value:.4g}"}


def _measure_one_run(data: str, run: int) -> dict[str, float]:
    runtime.start_keras()
    observations, rng = load_wsdream(data, "rt").observations, np.random.default_rng(run)
    log = observations.to_index_frame().sample(frac=1, random_state=run)
    is_new = log.user.isin(rng.choice(log.user.unique(), log.user.nunique() // 10, replace=False))
    old, new = log[~is_new], log[is_new]
    is_first = new.groupby("user").cumcount() < PROBES_PER_NEW_USER
    train, old_test, update_log, new_test = old[:TRAINING_CELLS], old[TRAINING_CELLS:], new[is_first], new[~is_first]

    def compute_mae(test: pd.DataFrame, users: pd.DataFrame | None = None) -> float:
        return float((model.predict(test, users=users).prediction - test.value).abs().mean())

    known = observations.users.iloc[np.unique(train.user)]
    model = Predictor.fit(train, users=known, services=observations.services, seed=run)
    results = {
        "New users' MAE, by the global median": float((new_test.value - train.value.median()).abs().mean()),
        "New users' MAE, by the service's median": compute_mae(new_test),
        "New users' MAE, by context alone": compute_mae(new_test, observations.users),
        "Other users' MAE before update": compute_mae(old_test),
    }
    results["Seconds to update"], _ = time_call(model.update, update_log, users=observations.users)
    results |= {
        "Other users' MAE after update": compute_mae(old_test),
        "New users' MAE after update": compute_mae(new_test),
    }
    full_log = pd.concat([train, update_log])
    results["Seconds to refit"], model = time_call(
        Predictor.fit, full_log, users=observations.users, services=observations.services, seed=run
    )
    return results | {"New users' MAE after a refit": compute_mae(new_test)}

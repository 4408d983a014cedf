"""What a stopping rule loses against training every epoch, found by replaying validation curves.

    python -m benchmarks.stopping DATA --densities 0.1,0.3 --runs 100:105

Stopping changes nothing in the epochs before it, so one full run prices every rule. Choose on development splits, whose
numbers start at 100, by validation error alone. `--test` confirms a choice on test cells.
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import product

import loky
import numpy as np
import pandas as pd

import qos_keras as qk
from qos_keras import runtime
from qos_keras.data.observations import Observations
from qos_keras.models.neural import NeuralModel
from qos_keras.splitting.validation import split_holdout
from qos_keras.training.config import Monitor

MODELS = "ucmf,nlmf,dnn-cf,resnet-cf,hyresnet-cf,efm,efm-l1"
RULES = [*((epochs, 0) for epochs in (5, 20, 30, 35, 40)), *((5, steps) for steps in (1000, 2000, 3000))]


def simulate_early_stopping(errors: np.ndarray, patience: int) -> tuple[int, int]:
    """Return the index of the epoch that `patience` keeps, and the number of epochs that it trains."""
    best = 0
    for epoch, error in enumerate(errors):
        if error < errors[best]:
            best = epoch
        elif epoch - best >= patience:
            break
    return best, epoch + 1


def replay_run(options: argparse.Namespace, name: str, density: float, run: int) -> list[dict[str, object]]:
    """Train one run in full, and evaluate every rule on its validation curve."""
    runtime.start_keras()
    train, test = qk.split(qk.load(options.data), density, run, options.protocol)
    model = qk.model(name, recipe=options.recipe)
    curves: list[tuple[float, float]] = []
    assert isinstance(model, NeuralModel)
    recipe = replace(model.make_training_config(train), patience=10**6)
    fit_set, validation_set = split_holdout(train.observations, recipe.validation, run)

    def record_epoch(predict: Callable[[Observations], np.ndarray]) -> None:
        residuals = predict(validation_set) - validation_set.value
        error = np.abs(residuals).mean() + (np.sqrt(np.square(residuals).mean()) if recipe.monitor_rmse else 0)
        is_new_best = options.test and all(error < earlier for earlier, _ in curves)
        curves.append((error, qk.score(test, predict(test.observations))["mae"] if is_new_best else error))

    model.train_runs([(train, run)], recipe, Monitor(on_epoch=record_epoch))
    validation, outcome = np.transpose(curves)
    rows = []
    for epochs, steps in RULES:
        best_epoch, trained = simulate_early_stopping(
            validation, max(epochs, math.ceil(steps / math.ceil(len(fit_set) / recipe.batch_size)))
        )
        rule = {"model": name, "density": density, "epochs": epochs, "steps": steps}
        rows.append(
            rule | {"error": outcome[best_epoch], "full": outcome[validation.argmin()], "cost": trained / len(curves)}
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stopping", description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--models", default=MODELS)
    parser.add_argument("--densities", default="0.1")
    parser.add_argument("--runs", default="100:105", metavar="FIRST:END")
    parser.add_argument("--protocol", default="paper")
    parser.add_argument("--recipe", default="paper")
    parser.add_argument("--test", action="store_true")
    options = parser.parse_args()
    grid = product(
        options.models.split(","), map(float, options.densities.split(",")), range(*map(int, options.runs.split(":")))
    )
    with loky.ProcessPoolExecutor(env=runtime.ONE_THREAD) as pool:
        runs = [pool.submit(replay_run, options, *point) for point in grid]
        rows = pd.DataFrame([row for run in runs for row in run.result()])
    groups = rows.assign(worst=rows.error / rows.full - 1).groupby(["epochs", "steps", "model", "density"], sort=False)
    table = groups.agg({"error": "mean", "full": "mean", "worst": "max", "cost": "mean"})
    print(table.assign(excess=table.error / table.full - 1).reset_index().to_markdown(index=False, floatfmt=".4g"))


if __name__ == "__main__":
    main()

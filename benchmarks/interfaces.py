"""The `qos` commands and `Predictor`'s methods, on a small log and on a large one."""

from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from qos_keras import Predictor, runtime

from .timing import Row, make_ratio_row, run_in_new_process, time_call
from .workspace import LARGE, SMALL, Workspace

_PAIR_COUNT = 10**6
_PREDICT = f"predict, {_PAIR_COUNT:,} pairs"


def measure_commands(workspace: Workspace) -> Iterator[Row]:
    """Time each command, start-up included."""
    commands: dict[str, list[object]] = {"--help": ["--help"], f"fit, {SMALL}": workspace.make_fit_arguments(SMALL)}
    for size in SMALL, LARGE:
        model = workspace.get_model(size)
        output = "--out", model.with_name("updated.keras")
        commands |= {
            f"predict, one pair, {size}": ["predict", model, workspace.get_table(size, "pair")],
            f"rank --user, {size}": ["rank", model, "--user", 0],
            f"update, no new id, {size}": ["update", model, workspace.get_table(size, "known"), *output],
            f"update, one new user, {size}": ["update", model, workspace.get_table(size, "new"), *output],
        }
    for task, arguments in commands.items():
        yield {"Task": f"qos {task}", "Seconds": f"{workspace.time_command(*arguments):.3g}"}


def measure_large_fit(workspace: Workspace) -> Iterator[Row]:
    """Time `qos fit` with default settings on the large log."""
    yield {
        "Task": f"qos fit, {LARGE}",
        "Seconds": f"{workspace.time_command(*workspace.make_fit_arguments(LARGE)):.3g}",
    }


def measure_methods(workspace: Workspace) -> Iterator[Row]:
    """Time each method of a loaded `Predictor`, and stock Keras on the same file."""
    for size in SMALL, LARGE:
        seconds = run_in_new_process(_time_methods, workspace.get_model(size))
        for task, value in seconds.items():
            yield {"Task": f"Predictor.{task}, {size}", "Ours (s)": f"{value:.3g}"}
    stock_seconds = run_in_new_process(_time_stock_keras, workspace.get_model(LARGE))
    yield make_ratio_row(
        f"Predictor.{_PREDICT}, {LARGE}", seconds[_PREDICT], "model.predict at batch 1,024", stock_seconds
    )


def _sample_pairs(model: Path) -> dict[str, np.ndarray]:
    log, rng = pd.read_csv(model.with_name("log.csv"), dtype=str), np.random.default_rng(0)
    return {side: rng.choice(log[side].unique().astype(object), _PAIR_COUNT) for side in ("user", "service")}


def _time_methods(model: Path) -> dict[str, float]:
    pairs = pd.DataFrame(_sample_pairs(model))
    load_seconds, predictor = time_call(Predictor.load, model)
    return {
        "load": load_seconds,
        _PREDICT: time_call(predictor.predict, pairs)[0],
        "rank, one user (median of 20)": median(time_call(predictor.rank, user)[0] for user in pairs.user[:20]),
        "update, no new id": time_call(predictor.update, model.with_name("known.csv"))[0],
        "update, one new user": time_call(predictor.update, model.with_name("new.csv"))[0],
        "save, after those": time_call(predictor.save, model.with_name("saved.keras"))[0],
    }


def _time_stock_keras(model: Path) -> float:
    runtime.start_keras()
    import keras

    return time_call(keras.saving.load_model(model).predict, _sample_pairs(model), batch_size=1024, verbose=0)[0]

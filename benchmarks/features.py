"""Each feature as a command and from Python, on a small input and on a large one."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import qos_keras as qk

from .logs import write_timed_logs
from .timing import Row, run_in_new_process, time_call
from .workspace import LARGE, SMALL, Workspace

_TIMED_SIZES = {SMALL: ((6, 12), 48), LARGE: ((60, 200), 24)}  # the ids, and the hours
_SEARCH = "nlmf[learning_rate=0.001|0.003,epochs=5]"
_FORECASTERS = "pair-median,gcf-plus"


def measure(workspace: Workspace) -> Iterator[Row]:
    """Time each feature through both interfaces."""
    for size in SMALL, LARGE:
        for task, (arguments, call) in _make_tasks(workspace, size).items():
            yield {
                "Task": task,
                "Command (s)": f"{workspace.time_command(*arguments):.3g}" if arguments else "",
                "Python (s)": f"{run_in_new_process(call):.3g}",
            }


def _make_tasks(workspace: Workspace, size: str) -> dict[str, tuple[tuple[object, ...], Callable[[], float]]]:
    """Map each task to its command and to a function that times its Python call. Later tasks use earlier outputs."""
    log, model = workspace.get_table(size, "log"), workspace.get_model(size)
    first_log, later_log, timed_model, out = map(
        log.with_name, ("hours.csv", "later.csv", "watcher.keras", "out.keras")
    )
    (n_users, n_services), slots = _TIMED_SIZES[size]
    write_timed_logs(first_log, later_log, (n_users, n_services), slots, 1, 0)
    timed_size = f"{n_users} x {n_services} x {slots} hours"
    sweep = "--protocol", "forecast", "--models", _FORECASTERS, "--densities", 0.3, "--runs", 1
    options = {"protocol": "forecast", "densities": 0.3, "runs": 1}
    table, study = log.with_name("ranking.csv"), log.with_name("study")
    study_arguments = (
        "--models",
        "imedian",
        "--densities",
        0.5,
        "--runs",
        1,
        "--remove-outliers",
        0.1,
        "--keep-predictions",
    )
    study_options = {
        "densities": 0.5,
        "runs": 1,
        "remove_outliers": 0.1,
        "keep_predictions": True,
        "out": study / "python",
    }
    shutil.rmtree(study, ignore_errors=True)  # or the sweep would resume
    return {
        f"Read a log, {size}": ((), partial(_time_function, "load", log)),
        f"Read a log, {timed_size}": ((), partial(_time_function, "load", first_log)),
        f"Search two learning rates, {size}": (
            ("fit", log, "--model", _SEARCH, "--out", out),
            partial(_time_fit, log, _SEARCH),
        ),
        f"Three quantiles of each measured pair, {size}": (
            ("predict", model, log, "--quantiles", "0.5,0.95,0.99"),
            partial(_time_method, model, "predict", log, quantiles=[0.5, 0.95, 0.99]),
        ),
        f"Suggest 3 probes for each user, {size}": (
            ("suggest", model, "--per-user", 3),
            partial(_time_method, model, "suggest", per_user=3),
        ),
        f"Rank every pair, {size}": (("rank", model, "--out", table), partial(_time_method, model, "rank")),
        f"Rank for one user by an SLO, {size}": (
            ("rank", model, "--user", 0, "--slo", 1),
            partial(_time_method, model, "rank", "0", slo=1),
        ),
        f"Describe, {size}": (("info", model), partial(_time_method, model, "describe")),
        f"Plot the costs, {size}": (
            ("info", model, "--plot", log.with_name("costs.png")),
            partial(_time_method, model, "plot"),
        ),
        f"Forget a user, {size}": (
            ("forget", model, "--user", 0, "--out", out),
            partial(_time_method, model, "forget", users="0"),
        ),
        f"Export to Keras, {size}": ((), partial(_time_method, model, "to_keras")),
        f"Evaluate, keeping predictions and removing outliers, {size}": (
            ("evaluate", log, *study_arguments, "--out", study),
            partial(_time_function, "evaluate", log, "imedian", **study_options),
        ),
        f"Load the kept predictions, {size}": ((), partial(_time_function, "load_predictions", study)),
        f"Fit, {timed_size}": (("fit", first_log, "--out", timed_model), partial(_time_fit, first_log, "gcf-plus")),
        f"Update with the next hour, {timed_size}": (
            ("update", timed_model, later_log, "--events", study / "events.jsonl", "--out", out),
            partial(_time_method, timed_model, "update", later_log),
        ),
        f"Rank for one user, {timed_size}": (
            ("rank", timed_model, "--user", 0),
            partial(_time_method, timed_model, "rank", "0"),
        ),
        f"Evaluate a forecast, {timed_size}": (
            ("evaluate", first_log, *sweep),
            partial(_time_function, "evaluate", first_log, _FORECASTERS.split(","), **options),
        ),
    }


def _time_function(name: str, *args: object, **options: Any) -> float:
    return time_call(getattr(qk, name), *args, **options)[0]


def _time_fit(log: Path, model: str) -> float:
    return time_call(qk.Predictor.fit, log, model=model)[0]


def _time_method(model: Path, name: str, *args: object, **options: Any) -> float:
    return time_call(getattr(qk.Predictor.load(model), name), *args, **options)[0]

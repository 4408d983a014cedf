"""Training networks epoch by epoch, with early stopping."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import keras
import numpy as np

from .. import runtime
from ..data.features import FeatureEncoder
from ..data.observations import Observations
from ..inference.compiled_forward import State
from ..inference.divergence import check_finite
from ..inference.scaling import TargetScaler
from ..inference.schedules import compute_rate_schedule
from . import loop_cache
from .auxiliary import make_auxiliary_columns
from .batches import generate_shuffled_batches
from .callbacks import CallbackRunner
from .config import EpochCallback, TrainingConfig
from .loop import Loop

log = logging.getLogger(__name__)

_PROGRESS_INTERVAL = 10  # seconds between log messages
_MAX_GROUP_PARAMETERS = 10**8


@dataclass(eq=False)
class TrainingRun:
    """The data and seed that train one network. `train_networks` sets the fields from `model` on."""

    train: Observations
    validation: Observations
    scaler: TargetScaler
    encoders: Sequence[FeatureEncoder]
    seed: int
    weight_decay: float
    initial_model: keras.Model | None = None  # supplies the initial weights and is not modified; None builds a model
    history: list[dict[str, float]] | None = None  # pass a list to receive each epoch's loss and validation MAE
    callbacks: CallbackRunner | None = None
    model: keras.Model = field(init=False)
    validation_outputs: np.ndarray = field(init=False)  # at `best_epoch`
    learning_rate: float = 0.0
    best_epoch: int = 0
    best_error: float = math.inf
    epoch_seconds: list[float] = field(default_factory=list)


def train_networks(runs: Sequence[TrainingRun], config: TrainingConfig, on_epoch: EpochCallback | None = None) -> None:
    """Train each run's network: in vectorized groups if the back end supports them, and otherwise one to a thread."""
    groups: list[list[TrainingRun]] = []
    is_vectorized = runtime.get_backend_module("training").supports_vectorized_runs()
    for run in runs:
        run.model = run.initial_model or loop_cache.build_model(config, run.train, run.encoders, run.seed)
        run.best_error = math.inf
        max_group_size = _MAX_GROUP_PARAMETERS // run.model.count_params() if is_vectorized else 1
        if groups and len(groups[-1]) < max_group_size and _can_share_loop(groups[-1][0], run, config):
            groups[-1].append(run)
        else:
            groups.append([run])

    thread_count = min(len(groups), runtime.get_thread_count()) or 1
    cancelled = threading.Event()

    report_time = time.monotonic()

    def report_progress(group: list[TrainingRun], epoch: int) -> None:
        nonlocal report_time
        if time.monotonic() - report_time >= _PROGRESS_INTERVAL:
            report_time = time.monotonic()
            log.info(
                f"  Network {runs.index(group[-1]) + 1} of {len(runs)}: epoch {epoch:,} of up to {config.epochs:,}."
            )

    def train_groups(thread_index: int) -> None:
        for group in groups[thread_index::thread_count]:
            _train_group(group, config, on_epoch, cancelled, partial(report_progress, group))

    with ThreadPoolExecutor(max(thread_count - 1, 1)) as pool:
        results = pool.map(train_groups, range(1, thread_count))
        try:
            train_groups(0)
            list(results)
        finally:
            cancelled.set()  # after Ctrl-C or an error, the other threads stop at the end of their epoch


def train_with_callbacks(run: TrainingRun, config: TrainingConfig, callbacks: Sequence[Any]) -> TrainingConfig:
    """Train `run` under Keras `callbacks`. Return the configuration that repeats their decisions for other runs."""
    runner = CallbackRunner(callbacks, loop_cache.build_model(config, run.train, run.encoders, run.seed), config)
    run.callbacks = runner
    train_networks([run], config)
    run.callbacks = None
    decided_config = runner.end_training()
    # A cosine schedule that was cut short has not decayed, so it is run again over the remaining epoch count.
    if runner.restored_epoch or (config.cosine and decided_config.epochs < config.epochs):
        history, run.history = run.history, None
        train_networks([run], decided_config)
        run.history = history
    return decided_config


def count_parameters(runs: Sequence[TrainingRun]) -> int:
    """Count the trainable parameters of all the runs' networks."""
    return sum(math.prod(variable.shape) for run in runs for variable in run.model.trainable_variables)


def _can_share_loop(first: TrainingRun, second: TrainingRun, config: TrainingConfig) -> bool:
    if (len(first.train), first.train.shape) != (len(second.train), second.train.shape):
        return False
    return loop_cache.specialize_config(config, first.train) == loop_cache.specialize_config(config, second.train)


def _train_group(
    runs: list[TrainingRun],
    config: TrainingConfig,
    on_epoch: EpochCallback | None,
    cancelled: threading.Event,
    report_progress: Callable[[int], None],
) -> None:
    """Train runs with equally many cells in lockstep, and give each model the weights of its best epoch."""
    first = runs[0]
    config = loop_cache.specialize_config(config, first.train)
    loop = loop_cache.get_loop(config, first.model, first.train, first.encoders)
    forward = loop_cache.get_forward(config, first.model, first.train.inputs)
    rngs = [np.random.default_rng(run.seed) for run in runs]
    columns = [(_make_input_columns(run, config), run.scaler.transform(run.train.value)) for run in runs]
    states = [loop.create_state(run.model, rng) for run, rng in zip(runs, rngs, strict=True)]
    best_weights: dict[TrainingRun, State] = {}
    active_runs = list(runs)

    def predict_outputs(weights: State, observations: Observations) -> np.ndarray:
        outputs = check_finite(forward(weights, observations.inputs))
        return outputs if config.auxiliary_weight is None else outputs[:, :1]

    def predict_values(weights: State, scaler: TargetScaler, observations: Observations) -> np.ndarray:
        return scaler.inverse_transform(predict_outputs(weights, observations)[:, 0])

    steps_per_epoch = math.ceil(len(first.train) / config.batch_size)
    base_rate = loop.learning_rate if config.learning_rate is None else float(np.float32(config.learning_rate))
    epoch_rates = np.array(config.epoch_rates or [base_rate] * config.epochs)
    rate_factors = compute_rate_schedule(steps_per_epoch, config.epochs, config.cosine)
    # If nothing reads the weights between epochs, several short epochs share a compiled call.
    is_observed = on_epoch or config.patience or any(run.history is not None for run in runs)
    epochs_per_call = 1 if is_observed else max(1, loop.steps_per_call // steps_per_epoch)
    callbacks = first.callbacks  # such a run is trained alone, and has a history
    if callbacks:
        callbacks.begin_training(loop.extract_weights(states[0], first.model), base_rate, steps_per_epoch)

    for start_epoch in range(0, config.epochs, epochs_per_call):
        if cancelled.is_set():
            return
        if callbacks:
            epoch_rates[start_epoch] = callbacks.begin_epoch(start_epoch)
        epoch_count = min(epochs_per_call, config.epochs - start_epoch)
        epoch = start_epoch + epoch_count
        start_time = time.perf_counter()
        generators = [
            generate_shuffled_batches(inputs, target, epoch_count, config.batch_size, loop.steps_per_call, rng)
            for (inputs, target), rng in zip(columns, rngs, strict=True)
        ]
        remaining_rates = (epoch_rates[start_epoch:epoch, None] * rate_factors[start_epoch:epoch]).ravel()
        for batches in zip(*generators, strict=True):
            step_rates, remaining_rates = np.split(remaining_rates, [len(batches[0]["target"])])
            states = loop.train(states, batches, step_rates, [run.weight_decay for run in runs])
        np.asarray(states[0][-1])  # block until the device has finished
        epoch_seconds = (time.perf_counter() - start_time) / len(runs) / epoch_count
        report_progress(epoch)

        for run, state in zip(runs, states, strict=True):
            weights = loop.extract_weights(state, first.model)
            run.epoch_seconds.append(epoch_seconds)
            if on_epoch:
                on_epoch(partial(predict_values, weights, run.scaler))
            stops_early = config.patience is not None and len(run.validation) > 0
            is_last = epoch == config.epochs
            if run not in active_runs:
                continue
            predict_validation = cache(partial(predict_outputs, weights, run.validation))
            if run.history is not None:
                logs = _compute_epoch_logs(run, loop, state, predict_validation, float(step_rates[-1]))
                run.history.append({"epoch": epoch, **logs})
                if callbacks:
                    callbacks.end_epoch(start_epoch, weights, logs)
                    is_last |= callbacks.stop_training
            if stops_early or is_last:
                outputs = predict_validation()
                error = _compute_validation_error(outputs[:, 0], run, config)
                if error < run.best_error:
                    run.best_epoch, run.best_error, run.validation_outputs = epoch, error, outputs
                    best_weights[run] = weights
            if is_last or (stops_early and epoch - run.best_epoch == config.patience):
                active_runs.remove(run)
        if not active_runs:
            break

    for run in runs:
        run.learning_rate = base_rate
        if not run.initial_model:
            run.model.compiled = False  # otherwise the loss would be saved with the model, and be needed to load it
            for variable, value in zip(run.model.variables, best_weights[run], strict=True):
                variable.assign(check_finite(np.asarray(value)))


def _make_input_columns(run: TrainingRun, config: TrainingConfig) -> dict[str, np.ndarray]:
    if config.auxiliary_weight is None:
        return run.train.inputs
    return run.train.inputs | make_auxiliary_columns(run.train, config.scaling, config.auxiliary_weight)


def _compute_epoch_logs(
    run: TrainingRun, loop: Loop, state: State, predict_validation: Callable[[], np.ndarray], last_rate: float
) -> dict[str, float]:
    """Compute an epoch's logs, as Keras names them. Only callbacks use `val_loss`."""
    scheduled_rate = loop.compute_scheduled_rate(state)
    logs = {
        "loss": loop.pop_loss_sum(state) / len(run.train),
        "learning_rate": last_rate if scheduled_rate is None else scheduled_rate,
    }
    if len(run.validation):
        validation_outputs = predict_validation()
        residuals = run.scaler.inverse_transform(validation_outputs[:, 0]) - run.validation.value
        logs["val_mae"] = float(np.abs(residuals).mean())
        if run.callbacks:
            logs["val_loss"] = loop.compute_loss(run.scaler.transform(run.validation.value), validation_outputs)
    return logs


def _compute_validation_error(predicted_targets: np.ndarray, run: TrainingRun, config: TrainingConfig) -> float:
    """Compute the error that early stopping monitors, which is 0 for an empty validation set."""
    if not len(run.validation):
        return 0.0
    if config.monitor_targets:
        residuals = predicted_targets - run.scaler.transform(run.validation.value)
    else:
        residuals = run.scaler.inverse_transform(predicted_targets) - run.validation.value
    rmse = np.sqrt(np.square(residuals).mean()) if config.monitor_rmse else 0
    return float(np.abs(residuals).mean() + rmse)

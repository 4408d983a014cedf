"""Whole epochs inside XLA, compiled once for an architecture.

A loop is stateless: the weights and the optimizer's variables go in and come out as a `State`.
"""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import runtime
from ..inference.compiled_forward import State
from ..inference.inputs import Inputs, pad_rows, pad_to_shape
from .batches import Batches
from .compilation_timer import count_as_compilation
from .objective import Objective, has_rate_schedule

_MAX_CELLS_PER_CALL = 2**20


class Loop:
    """Compiled training for every model of one architecture, optimizer, loss and batch size, at any learning rate.

    Args:
        model: The architecture. Training overwrites its variables.
        optimizer: An optimizer that no other model uses.
        loss: The loss on the model's output.
        batch_size: The number of cells in a step.
        penalty: The L2 coefficient on each batch's embedding rows.
        uses_weight_decay: Whether `train` applies its `weight_decays` to the embeddings.
        steps_per_call: The maximum number of steps in one compiled call.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        loss: keras.Loss,
        batch_size: int,
        penalty: float = 0.0,
        uses_weight_decay: bool = False,
        steps_per_call: int = 512,
    ) -> None:
        self._optimizer, self._loss, self._batch_size = optimizer, loss, batch_size
        self._has_schedule = has_rate_schedule(optimizer)
        self.steps_per_call = max(1, min(steps_per_call, _MAX_CELLS_PER_CALL // batch_size))
        self.learning_rate = float(optimizer.learning_rate)
        self._objective = Objective(model, optimizer, loss, penalty)
        self._is_padding_sensitive: bool | None = None  # determined from the first batch
        self._compiled_shapes: set[tuple[int, int]] = set()  # the numbers of runs and of cells in a step
        self._lock = threading.Lock()

        head, replaced = self._objective.head, self._objective.replaced_variables
        variables = [replaced.get(id(variable), variable) for variable in model.variables]
        self._loop_shapes = [variable.shape for variable in variables]
        self._model_shapes = [variable.shape for variable in model.variables]
        self._decayed_tables = [
            replaced.get(id(layer.embeddings), layer.embeddings)
            for layer in model.layers
            if uses_weight_decay and isinstance(layer, keras.layers.Embedding) and layer.trainable
        ]
        if not optimizer.built:
            optimizer.build(head.trainable_variables)
        self._initial_optimizer_state = [ops.convert_to_tensor(variable.numpy()) for variable in optimizer.variables]
        variable_ids = set(map(id, variables))
        self._rng_counters = [variable for variable in head.variables if id(variable) not in variable_ids]
        self._loss_sum = keras.Variable(0.0, trainable=False, dtype="float32")  # each step's loss, times its cells
        self._loss_sum_index = len(variables) + len(self._rng_counters)
        self._run_steps = runtime.get_backend_module("training").compile_loop(
            self._train_step, [*variables, *self._rng_counters, self._loss_sum, *optimizer.variables]
        )

    def create_state(self, model: keras.Model, rng: np.random.Generator) -> State:
        """Create a run's initial state from the weights of `model`, whose tables may be smaller than the loop's."""
        counters = rng.integers(2**32, size=len(self._rng_counters), dtype="uint32")
        weights = []
        for variable, loop_shape, shape in zip(model.variables, self._loop_shapes, self._model_shapes, strict=True):
            weights.append(pad_to_shape(variable.numpy(), shape).reshape(loop_shape))
        return [*map(ops.convert_to_tensor, [*weights, *counters, np.float32(0)]), *self._initial_optimizer_state]

    def extract_weights(self, state: State, model: keras.Model) -> State:
        """Return the values of `model.variables` in `state`, in the model's layout and without padding."""
        weights = []
        for value, shape, variable in zip(state, self._model_shapes, model.variables, strict=False):
            is_unchanged = value.shape == variable.shape
            weights.append(
                value if is_unchanged else np.asarray(value).reshape(shape)[tuple(map(slice, variable.shape))]
            )
        return weights

    def pop_loss_sum(self, state: State) -> float:
        """Return the sum over the steps of each loss times its cell count, and reset that sum in `state`."""
        loss_sum = float(state[self._loss_sum_index])
        state[self._loss_sum_index] = ops.convert_to_tensor(np.float32(0))
        return loss_sum

    def compute_scheduled_rate(self, state: State) -> float | None:
        """Compute the last step's rate under the optimizer's own schedule, or return None if it has no schedule."""
        if not self._has_schedule:
            return None
        step_counter = self._optimizer.variables[0]
        with keras.StatelessScope([(step_counter, state[self._loss_sum_index + 1] - 1)]):
            return float(self._optimizer.learning_rate)

    def compute_loss(self, targets: np.ndarray, outputs: np.ndarray) -> float:
        """Compute the loss of `outputs`, without penalties. A summed loss is scaled to the size of a batch."""
        loss = float(ops.sum(self._loss(ops.convert_to_tensor(targets[:, None]), ops.convert_to_tensor(outputs))))
        is_summed = self._loss.reduction in ("sum", "none", None)
        return loss * self._batch_size / len(targets) if is_summed else loss

    def train(
        self,
        states: list[State],
        batches: Sequence[Batches],
        learning_rates: np.ndarray,
        weight_decays: Sequence[float] = (0.0,),
    ) -> list[State]:
        """Train each run on its batches, and return the new states.

        Args:
            states: The state of each run.
            batches: The batches of each run, with equally many steps.
            learning_rates: The learning rate of each step.
            weight_decays: The decoupled weight decay of each run's embeddings.
        """
        with self._lock:
            if self._is_padding_sensitive is None:
                first_batch = {name: column[0] for name, column in batches[0].items()}
                with count_as_compilation():
                    self._is_padding_sensitive = self._objective.is_padding_sensitive(first_batch)
        for steps, batch_size in self._plan_calls(batches[0]["weight"]):
            buffer_length = self.steps_per_call if batch_size == self._batch_size else 1
            rates = learning_rates[steps].astype("float32")
            buffers = []
            for run_batches, weight_decay in zip(batches, weight_decays, strict=True):
                columns = {name: column[steps, :batch_size] for name, column in run_batches.items()}
                columns |= {"rate": rates, "decay": np.full_like(rates, weight_decay)}
                buffers.append({name: pad_rows(column, buffer_length) for name, column in columns.items()})
            if (len(states), batch_size) not in self._compiled_shapes:
                with count_as_compilation():
                    self._run_steps(states, buffers, np.int32(0))
                self._compiled_shapes.add((len(states), batch_size))
            states = self._run_steps(states, buffers, np.int32(len(rates)))
        return states

    def _plan_calls(self, weight: np.ndarray) -> Iterator[tuple[slice, int]]:
        """Yield each compiled call's steps and batch size. A short batch that cannot be padded gets its own call."""
        boundaries = {*range(0, len(weight), self.steps_per_call), len(weight)}
        if self._is_padding_sensitive:
            short_steps = np.flatnonzero(weight[:, -1] == 0)
            boundaries.update(short_steps.tolist(), (short_steps + 1).tolist())
        for start, stop in pairwise(sorted(boundaries)):
            yield slice(start, stop), int(weight[start].sum()) if self._is_padding_sensitive else self._batch_size

    def _train_step(self, batch: Inputs) -> None:
        """Update the variables from one batch."""
        head, tables, rate = self._objective.head, self._objective.sparse_tables, batch["rate"]
        cell_count = ops.sum(batch["weight"])
        if self._is_padding_sensitive:
            batch = {name: column for name, column in batch.items() if name != "weight"}
        indices, rows = self._objective.look_up_rows(batch)
        trainable = [ops.stop_gradient(variable.value) for variable in head.trainable_variables]
        non_trainable = [ops.stop_gradient(variable.value) for variable in head.non_trainable_variables]

        def compute_loss(tensors: list[Any]) -> tuple[Any, tuple[Any, list[Any]]]:
            terms, updated = self._objective.compute_loss_terms(
                batch, tensors[: len(tables)], tensors[len(tables) :], non_trainable
            )
            loss = sum(terms)
            return self._optimizer.scale_loss(loss), (loss, updated)  # `apply` divides by `loss_scale_factor`

        gradients, (loss, updated) = runtime.get_backend_module().compute_gradients(compute_loss, rows + trainable)
        self._loss_sum.assign(self._loss_sum.value + loss * cell_count)
        for table, index, gradient in zip(tables, indices, gradients, strict=False):
            row_indices = ops.reshape(ops.cast(index, "int32"), (-1, 1))
            row_updates = -rate * ops.reshape(gradient, (-1, table.output_dim))
            table.embeddings.assign(
                ops.scatter_update(table.embeddings.value, row_indices, row_updates, reduction="add")
            )
        for variable, before, after in zip(head.non_trainable_variables, non_trainable, updated, strict=True):
            if after is not before:
                variable.assign(after)
        for table in self._decayed_tables:
            table.assign(table * (1 - rate * batch["decay"]))
        if not self._has_schedule:
            if not type(self._optimizer).__module__.startswith("keras."):
                # A subclass may adapt its own rate, which only a different requested rate overrides.
                rate = ops.where(rate == self.learning_rate, self._optimizer.learning_rate.value, rate)
            self._optimizer.learning_rate = rate
        self._optimizer.apply(gradients[len(tables) :], head.trainable_variables)

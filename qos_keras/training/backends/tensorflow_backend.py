"""The compiled training loop under TensorFlow."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from ..._compat import add_optimization_barrier, call_with_variables
from ...inference.backends.tensorflow_backend import jit
from ...inference.compiled_forward import State

materialize = add_optimization_barrier


def supports_vectorized_runs() -> bool:
    """Return False: Keras's optimizers keep their state in `tf.Variable`s, which cannot be vectorized over runs."""
    return False


def compile_loop(train_step: Callable[..., None], variables: Sequence[keras.Variable]) -> Callable[..., list[State]]:
    """Compile a function (states, batches, step_count) -> states, with one state of `variables` for each run.

    Concurrent calls get their own copies of the variables, so that threads share one compilation.
    """

    @jit
    def run_steps(state: State, batches: dict[str, Any], step_count: Any) -> State:
        def run_step(step: Any) -> list[Any]:
            train_step({name: tf.gather(column, step) for name, column in batches.items()})
            return [step + 1]

        for variable, value in zip(variables, state, strict=True):
            variable.assign(value)
        # A loop over tf.range(step_count) would be compiled again for each step_count.
        tf.while_loop(lambda step: step < step_count, run_step, [0])
        return [tf.convert_to_tensor(variable.value) for variable in variables]

    traces_by_shape: dict[Any, Any] = {}
    originals = [variable.value for variable in variables]
    variable_pool = [originals]
    lock = threading.Lock()

    def train_run(state: State, batches: dict[str, Any], step_count: Any) -> State:
        arguments = state, *tf.nest.map_structure(tf.convert_to_tensor, (batches, step_count))
        shapes = tuple((name, column.shape) for name, column in batches.items())
        with lock:
            if shapes not in traces_by_shape:
                traces_by_shape[shapes] = run_steps.get_concrete_function(*arguments)
            copies = variable_pool.pop() if variable_pool else [tf.Variable(value) for value in state]
        new_state = call_with_variables(traces_by_shape[shapes], arguments, originals, copies)
        variable_pool.append(copies)
        return new_state

    return lambda states, batches, step_count: [
        train_run(state, run_batches, step_count) for state, run_batches in zip(states, batches, strict=True)
    ]

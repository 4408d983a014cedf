"""The compiled training loop under JAX."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras

from ...inference.backends.jax_backend import get_device, jit
from ...inference.compiled_forward import State

materialize = jax.lax.optimization_barrier


def supports_vectorized_runs() -> bool:
    """Return whether several runs are faster as one program. On a CPU they evict each other from the cache."""
    return get_device() != "cpu"


def compile_loop(train_step: Callable[..., None], variables: Sequence[keras.Variable]) -> Callable[..., list[State]]:
    """Compile a function (states, batches, step_count) -> states, with one state of `variables` for each run.

    Several runs are vectorized into one program, as one model of this size leaves a GPU mostly idle.
    """

    def train_run(state: State, batches: dict[str, Any], step_count: Any) -> State:
        def run_step(step: Any, values: State) -> State:
            with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
                train_step({name: column[step] for name, column in batches.items()})
            return [scope.get_current_value(variable) for variable in variables]

        return jax.lax.fori_loop(0, step_count, run_step, state)

    @jit
    def train_runs(states: list[State], batches: list[dict[str, Any]], step_count: Any) -> list[State]:
        if len(states) == 1:
            return [train_run(states[0], batches[0], step_count)]
        runs = zip(states, batches, strict=True)
        stacked_state, stacked_batches = jax.tree.map(lambda *leaves: jax.numpy.stack(leaves), *runs)
        stacked_state = jax.vmap(train_run, (0, 0, None))(stacked_state, stacked_batches, step_count)
        return [[value[run_index] for value in stacked_state] for run_index in range(len(states))]

    return train_runs

"""The forward pass of a Keras network, compiled with XLA once for each architecture."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import runtime
from .inputs import Inputs, bind_inputs, cast_to_32_bits, pad_rows

State = list[Any]  # the values of some variables
Forward = Callable[[State, Inputs], np.ndarray]

BUFFER_SIZE = 2**17  # cells in one call
BLOCK_SIZE = 512  # cells per loop iteration, so that their activations fit in the CPU cache


class CompiledForward:
    """Compiled prediction for every model of one architecture."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._width = get_output_width(model)
        self._compiled = runtime.get_backend_module().jit(self._predict_blocks)

    def __call__(self, values: State, inputs: Inputs) -> np.ndarray:
        """Return the outputs, with a row for each cell, when the model's variables hold `values`."""
        count = len(inputs["user"])
        outputs = np.empty((count, self._width), "float32")
        for start in range(0, count, BUFFER_SIZE):
            rows, size = slice(start, start + BUFFER_SIZE), min(BUFFER_SIZE, count - start)
            blocks = {
                name: pad_rows(cast_to_32_bits(column[rows]), BUFFER_SIZE).reshape(-1, BLOCK_SIZE, *column.shape[1:])
                for name, column in inputs.items()
            }
            outputs[rows] = np.asarray(self._compiled(values, blocks, np.int32(-(-size // BLOCK_SIZE))))[:size]
        return outputs

    def _predict_blocks(self, values: State, blocks: Inputs, count: Any) -> Any:
        def predict_block(i: Any, outputs: Any) -> tuple[Any, Any]:
            inputs = bind_inputs(self._model, {name: column[i] for name, column in blocks.items()})
            with keras.StatelessScope(list(zip(self._model.variables, values, strict=True))):
                block = self._model(inputs, training=False)
            block = ops.reshape(ops.cast(block, "float32"), (BLOCK_SIZE, self._width))
            return i + 1, ops.slice_update(outputs, (i * BLOCK_SIZE, 0), block)

        return ops.while_loop(lambda i, _: i < count, predict_block, (0, ops.zeros((BUFFER_SIZE, self._width))))[1]


def is_plain_functional(model: keras.Model) -> bool:
    """Return whether `model` is a Functional model and no subclass, whose `call` a clone would lose."""
    return isinstance(model, keras.Function) and type(model).__module__.startswith("keras.")


def get_output_width(model: keras.Model) -> int:
    """Return the number of outputs for each cell."""
    return int(np.prod(model.outputs[0].shape[1:])) if is_plain_functional(model) else 1


def get_variable_values(model: keras.Model) -> State:
    """Return the current values of `model.variables`."""
    return [ops.convert_to_tensor(variable.numpy()) for variable in model.variables]

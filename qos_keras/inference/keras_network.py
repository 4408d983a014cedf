"""A trained network that Keras runs: one with layers that `NumpyNetwork` lacks, or one on a GPU."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.layers import Embedding

from .. import runtime
from .._compat import list_graph_calls, run_graph
from ..data.features import SIDES
from .compiled_forward import (
    CompiledForward,
    Forward,
    State,
    get_output_width,
    get_variable_values,
    is_plain_functional,
)
from .inputs import bind_inputs, cast_to_32_bits
from .network import Arrays, Backward, EmbeddingTable


@dataclass(frozen=True, eq=False)
class KerasNetwork:
    """A `Network` that Keras runs."""

    model: keras.Model
    forward: Forward
    _compiled: dict[tuple[str, ...], Callable[..., Any]] = field(default_factory=dict)

    @property
    def output_width(self) -> int:
        return get_output_width(self.model)

    @property
    def layer_names(self) -> list[str]:
        return [layer.name for layer in self.model.layers]

    def __call__(self, inputs: Arrays, layer: str | None = None) -> np.ndarray:
        if layer is None:
            return self.forward(self._values, inputs)
        submodel = keras.Model(self.model.input, self.model.get_layer(layer).output)
        return np.asarray(submodel(bind_inputs(self.model, inputs)))

    def get_table(self, layer: str) -> EmbeddingTable:
        embedding = self.model.get_layer(layer)
        return EmbeddingTable(embedding.get_weights()[0], embedding.trainable)

    def get_table_names(self, side: int) -> list[str]:
        if not is_plain_functional(self.model):
            return []
        tables = [layer for layer in self.model.layers if isinstance(layer, Embedding)]
        return [table.name for table in tables if table.input is self._get_input(side)]

    def is_lookup_only(self, side: int) -> bool:
        index, tables = self._get_input(side), self.get_table_names(side)
        return all(
            (operation.name in tables) == any(tensor is index for tensor in tensors)
            for operation, tensors in list_graph_calls(self.model)
        )

    def replace_tables(self, tables: Arrays) -> KerasNetwork:
        clone = replace_embedding_tables(self.model, tables)
        return KerasNetwork(clone, CompiledForward(clone))

    def compute_vjp(self, inputs: Arrays, offsets: Arrays) -> tuple[np.ndarray, Backward]:
        if (names := tuple(offsets)) not in self._compiled:
            self._compiled[names] = self._compile_gradients(names)
        columns = {name: cast_to_32_bits(column) for name, column in inputs.items()}
        gradients, first_outputs = self._compiled[names](columns, list(offsets.values()))
        gradients_by_table = dict(zip(names, map(np.asarray, gradients), strict=True))
        return np.asarray(first_outputs), lambda upstream: {
            name: gradient * upstream[:, None] for name, gradient in gradients_by_table.items()
        }

    def _compile_gradients(self, names: tuple[str, ...]) -> Callable[..., Any]:
        """Compile per-cell gradients. Cells are independent, so one gradient of the outputs' sum holds them all."""
        offsets = {name: keras.Input((self.model.get_layer(name).output_dim,)) for name in names}

        def call_with_offset(layer: keras.Operation, *args: Any, **options: Any) -> Any:
            output = layer(*args, **options)
            if layer.name not in offsets:
                return output
            return output + ops.reshape(offsets[layer.name], (-1, *output.shape[1:]))

        inputs = [keras.Input(batch_shape=tensor.shape, dtype=tensor.dtype) for tensor in self.model.inputs]
        output = run_graph(self.model, inputs, lambda layer: partial(call_with_offset, layer))
        graph = keras.Model([*inputs, *offsets.values()], output)

        def compute_gradients(cells: Arrays, offset_values: list[Any]) -> Any:
            def sum_first_outputs(tensors: list[Any]) -> tuple[Any, Any]:
                outputs = graph([*keras.tree.flatten(bind_inputs(self.model, cells)), *tensors], training=False)
                first_outputs = ops.reshape(keras.tree.flatten(outputs)[0], (-1, self.output_width))[:, 0]
                return ops.sum(first_outputs), first_outputs

            return runtime.get_backend_module().compute_gradients(sum_first_outputs, offset_values)

        return runtime.get_backend_module().jit(compute_gradients)

    def _get_input(self, side: int) -> keras.KerasTensor:
        order = keras.tree.flatten(bind_inputs(self.model, dict(zip(SIDES, (0, 1), strict=True))))
        return self.model.inputs[order.index(side)]

    @cached_property
    def _values(self) -> State:
        return get_variable_values(self.model)


def replace_embedding_tables(model: keras.Model, tables: Arrays) -> keras.Model:
    """Clone `model`, with `tables[name]` as the rows of each named Embedding."""

    def clone_layer(layer: keras.Operation) -> keras.Operation:
        config = layer.get_config()
        if layer.name in tables:
            config["input_dim"], config["output_dim"] = tables[layer.name].shape
        return layer.from_config(config)

    clone = keras.models.clone_model(model, clone_function=clone_layer)
    for layer in model.layers:
        clone.get_layer(layer.name).set_weights([tables[layer.name]] if layer.name in tables else layer.get_weights())
    return clone

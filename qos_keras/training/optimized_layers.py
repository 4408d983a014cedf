"""Faster replacements for built-in layers during training. No model keeps them."""

import math
from collections import Counter
from typing import Any

import keras
import numpy as np
from keras import ops

from .. import runtime
from .._compat import count_layer_calls
from ..inference.compiled_forward import is_plain_functional

_COUNTER_INCREMENT = np.uint32(0x9E3779B9)
_MIN_PRETRANSPOSED_WIDTH = 64
_SIMD_WIDTH = 8  # floats in an AVX register


class _HashedRandomLayer(keras.Layer):
    """A layer whose random bits are an integer hash of each unit's position and a counter.

    Keras's own generator costs a third of a training step.
    """

    def __init__(self, strength: float) -> None:
        super().__init__()
        self.strength = strength
        self.counter = self.add_weight((), "zeros", "uint32", trainable=False)

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return input_shape

    def generate_bits(self, shape: tuple[int, ...]) -> Any:
        self.counter.assign(self.counter + _COUNTER_INCREMENT)
        position = ops.reshape(ops.cast(ops.arange(math.prod(shape)), "uint32"), shape)
        return _mix_bits(position + _mix_bits(self.counter.value))


class HashDropout(_HashedRandomLayer):
    def call(self, x: Any, training: bool = False) -> Any:
        if not training:
            return x
        return ops.where(
            self.generate_bits(x.shape) >= np.uint32(self.strength * 2**32), x * (1 / (1 - self.strength)), 0.0
        )


class HashNoise(_HashedRandomLayer):
    """The sum of a word's four bytes, which is close to Gaussian."""

    def call(self, x: Any, training: bool = False) -> Any:
        if not training:
            return x
        random_bits = self.generate_bits(x.shape)
        total = sum(ops.bitwise_and(ops.right_shift(random_bits, shift), 255) for shift in (0, 8, 16, 24))
        return x + (ops.cast(ops.cast(total, "int32"), x.dtype) - 510) * (self.strength / math.sqrt((256**2 - 1) / 3))


def _mix_bits(random_bits: Any) -> Any:
    """The xor-shift and multiply rounds of MurmurHash3's finaliser."""
    for shift, factor in (16, 0x85EBCA6B), (13, 0xC2B2AE35):
        random_bits = ops.bitwise_xor(random_bits, ops.right_shift(random_bits, shift)) * np.uint32(factor)
    return random_bits


class FlatEmbedding(keras.Layer):
    """An embedding table held as one long row. XLA cannot vectorise Adam over rows of ten, and takes twice as long."""

    def __init__(self, table: keras.layers.Embedding) -> None:
        super().__init__()
        self.rows, self.width = table.input_dim, table.output_dim
        self.embeddings = self.add_weight((self.rows * self.width,), "zeros")

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return *input_shape, self.width

    def call(self, index: Any) -> Any:
        first = ops.expand_dims(ops.cast(index, "int32"), -1) * self.width
        return ops.take(self.embeddings, first + np.arange(self.width, dtype="int32"), axis=0)


class PretransposedDense(keras.Layer):
    """A Dense layer that copies its transposed input for the kernel's gradient.

    XLA's fast CPU kernel takes no transposed left operand, and its fallback takes half as long again.
    """

    def __init__(self, dense: keras.layers.Dense) -> None:
        super().__init__()
        self.dense = dense

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return self.dense.compute_output_shape(input_shape)

    def call(self, x: Any) -> Any:
        return self.dense.activation(_multiply_matrices(x, ops.convert_to_tensor(self.dense.kernel)) + self.dense.bias)


@ops.custom_gradient
def _multiply_matrices(x: Any, kernel: Any) -> Any:
    def compute_gradients(upstream: Any) -> tuple[Any, Any]:
        transposed = runtime.get_backend_module("training").materialize(ops.transpose(x))
        return upstream @ ops.transpose(kernel), transposed @ upstream

    return x @ kernel, compute_gradients


def find_plain_embeddings(model: keras.Model) -> list[keras.layers.Embedding]:
    """Find the trainable Embeddings with default options, whose weights no other layer shares."""
    owner_counts = Counter(id(variable) for layer in model.layers for variable in layer.variables)

    def has_default_options(table: keras.layers.Embedding) -> bool:
        options = table.embeddings_regularizer, table.embeddings_constraint, table.activity_regularizer
        return not any((*options, table.mask_zero, table.lora_enabled)) and owner_counts[id(table.embeddings)] == 1

    tables = [layer for layer in model.layers if type(layer) is keras.layers.Embedding and layer.trainable]
    return list(filter(has_default_options, tables))


def _is_wide_dense(layer: keras.Operation) -> bool:
    """Return whether `layer` is a float32 Dense layer on vectors whose gradient is worth a copy of its input."""
    if type(layer) is not keras.layers.Dense or count_layer_calls(layer) != 1:
        return False
    is_plain = layer.use_bias and not layer.activity_regularizer and layer.dtype_policy.name == "float32"
    return is_plain and len(layer.output.shape) == 2 and min(layer.kernel.shape) >= _MIN_PRETRANSPOSED_WIDTH


def substitute_optimized_layers(
    model: keras.Model, can_change_layout: bool
) -> tuple[keras.Model, dict[int, keras.Variable]]:
    """Clone `model` with optimized layers. Also return their weights, by the id of the variable each replaces."""
    if not is_plain_functional(model):
        return model, {}
    replaced_variables = {}
    narrow_tables = [
        table for table in find_plain_embeddings(model) if can_change_layout and table.output_dim % _SIMD_WIDTH
    ]
    is_on_cpu = runtime.get_backend_module().get_device() == "cpu"

    def substitute_layer(layer: keras.Operation) -> keras.Operation:
        if type(layer) is keras.layers.Dropout and layer.noise_shape is None and 0 < layer.rate < 1:
            return HashDropout(layer.rate)
        if type(layer) is keras.layers.GaussianNoise:
            return HashNoise(layer.stddev)
        if layer in narrow_tables:
            replacement = FlatEmbedding(layer)
            replaced_variables[id(layer.embeddings)] = replacement.embeddings
            return replacement
        if is_on_cpu and _is_wide_dense(layer):
            return PretransposedDense(layer)
        return layer

    return keras.models.clone_model(model, clone_function=substitute_layer), replaced_variables

"""Every use of a private Keras or TensorFlow name. `tests/test_compat.py` has a test for each.

Importing the module imports neither library, so the NumPy runtime can import it.
"""

from collections.abc import Callable, Sequence
from typing import Any

OPS_MODULE_PREFIX = "keras.src.ops."  # the `module` of a `keras.ops` operation in a model's config


def list_nested_layers(model: Any) -> list[Any]:
    """List `model` and its layers at every depth."""
    return model._flatten_layers()


def list_graph_calls(model: Any) -> list[tuple[Any, list[Any]]]:
    """List each call in a Functional model's graph as (operation, input tensors)."""
    return [(node.operation, node.input_tensors) for nodes in model._nodes_by_depth.values() for node in nodes]


def count_layer_calls(layer: Any) -> int:
    """Count the calls of `layer` on symbolic tensors, in any model."""
    return len(layer._inbound_nodes)


def run_graph(model: Any, inputs: Sequence[Any], wrap_operation: Callable[[Any], Callable[..., Any]]) -> Any:
    """Run a Functional model's graph on `inputs`, calling `wrap_operation(operation)` in place of each operation."""
    return model._run_through_graph(inputs, operation_fn=wrap_operation)


def get_loss_weights(model: Any) -> Any:
    """Return the `loss_weights` that `model` was compiled with."""
    return model._compile_config.config["loss_weights"]


def has_weight_decay_exclusions(optimizer: Any) -> bool:
    """Return whether `optimizer.exclude_from_weight_decay` was given variables or names."""
    attribute_names = "_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"
    return any(getattr(optimizer, name, None) for name in attribute_names)


def call_with_variables(function: Any, arguments: tuple[Any, ...], originals: list[Any], copies: list[Any]) -> Any:
    """Call a TensorFlow concrete function, replacing each captured variable of `originals` by that of `copies`."""
    handles = {id(original.handle): copy.handle for original, copy in zip(originals, copies, strict=True)}
    captures = [handles.get(id(capture), capture) for capture in function.captured_inputs]
    return function.inference_fn.call_with_captures(arguments, {}, captures)


def add_optimization_barrier(tensor: Any) -> Any:
    """Return `tensor` through an operation that XLA does not optimize across. It needs a compiled function."""
    from tensorflow.compiler.tf2xla.python import xla

    return xla.optimization_barrier(tensor)[0]


def is_profiling(callback: Any) -> bool:
    """Return whether a TensorBoard callback was given a `profile_batch`."""
    return bool(callback._should_trace)

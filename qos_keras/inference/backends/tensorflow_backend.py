"""Compilation and differentiation under TensorFlow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def initialize() -> None:
    """Run the XLA compiler once, as its first use writes to standard error."""
    tf.get_logger().setLevel("ERROR")  # each new architecture is traced again, which TensorFlow would warn about
    jit(tf.negative)(tf.zeros(()))


def get_device() -> str:
    """Return "gpu" if TensorFlow sees one, and otherwise "cpu"."""
    return "gpu" if tf.config.list_physical_devices("GPU") else "cpu"


def jit(function: Callable[..., Any]) -> Any:
    """Compile `function` with XLA."""
    return tf.function(function, jit_compile=True, autograph=False)


def compute_gradients(function: Callable[[list[Any]], tuple[Any, Any]], tensors: list[Any]) -> tuple[list[Any], Any]:
    """Differentiate `function(tensors)`, which returns (loss, auxiliary). Return (dense gradients, auxiliary)."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(tensors)
        loss, auxiliary = function(tensors)
    gradients = tape.gradient(loss, tensors, unconnected_gradients=tf.UnconnectedGradients.ZERO)
    return [tf.convert_to_tensor(gradient) for gradient in gradients], auxiliary

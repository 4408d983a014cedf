"""Compilation and differentiation under JAX."""

from collections.abc import Callable
from typing import Any

import jax

jit = jax.jit
get_device = jax.default_backend
initialize = jax.devices


def compute_gradients(function: Callable[[list[Any]], tuple[Any, Any]], tensors: list[Any]) -> tuple[list[Any], Any]:
    """Differentiate `function(tensors)`, which returns (loss, auxiliary). Return (dense gradients, auxiliary)."""
    return jax.grad(function, has_aux=True)(tensors)

"""Conversion of a configuration to JSON, for cache keys."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from .notation import to_json_value

# Field metadata for a value that changes only how a result is displayed. Every other field is part of a trial's key.
PRESENTATION = {"is_presentation": True}


def get_configuration_fields(instance: Any) -> dict[str, Any]:
    """Return the fields of a dataclass instance, except those marked `PRESENTATION`."""
    names = [field.name for field in fields(instance) if not field.metadata.get("is_presentation")]
    return {name: getattr(instance, name) for name in names}


def serialize_configuration(value: Any) -> Any:
    """Convert `value` to JSON recursively: a dataclass by its fields, an array by its hash, and code by its name."""
    if is_dataclass(value) and not isinstance(value, type):
        return [type(value).__name__, serialize_configuration(get_configuration_fields(value))]
    if isinstance(value, Mapping):
        return {str(name): serialize_configuration(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_configuration(item) for item in value]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hashlib.sha256(value.tobytes()).hexdigest()
    return to_json_value(value)

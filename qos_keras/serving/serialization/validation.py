"""Validation of a model file's content, so that a damaged file is not confused with a bug in the code that reads it."""

import errno
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...errors import InputError

ABSENT = object()  # in a schema, the value of a missing key


@contextmanager
def wrap_read_errors(
    path: Path, error_types: type[Exception] | tuple[type[Exception], ...] = (ValueError, IndexError)
) -> Iterator[None]:
    """Report an error that invalid bytes can cause as an `InputError` that says that `path` is damaged.

    Errors of the machine, of the installation and of the code propagate unchanged.

    Args:
        path: The file that the block reads.
        error_types: The errors that can indicate damage. After `check_schema`, only values and shapes can be invalid.
            Pass `Exception` for a block that only decodes a format without a schema, as zipfile, NumPy, h5py and
            the readers of Keras's graph raise almost any type on invalid bytes.
    """
    try:
        yield
    except InputError, MemoryError, ImportError, NameError, AssertionError, Warning:
        raise
    except error_types as error:
        # Decoders raise OSError without an errno, and an invalid offset in a zip file gives EINVAL.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise InputError(
            f"{path} is truncated, damaged, or not a .keras file ({cause}). Restore it from a copy, or fit again."
        ) from error


def check_stored(is_valid: object, name: str) -> None:
    """Reject the part of a file called `name` unless `is_valid`. Call this inside `wrap_read_errors`."""
    if not is_valid:
        raise ValueError(f"invalid {name}")


def check_schema(entries: Mapping[str, Any], schema: Mapping[str, Any]) -> None:
    """Reject `entries` unless the JSON value under each key of `schema` matches. Other keys are ignored.

    In a schema, a type matches its instances, and `float` any finite number. A tuple lists alternatives. `[item]` is a
    list of any length, and `[first, second]` one of two. `{str: item}` is an object with any keys. The rest is literal.

    >>> check_schema({"limits": [0, 2.5]}, {"limits": [float, float], "log": (bool, ABSENT)})
    """
    for key, item_schema in schema.items():
        check_stored(_matches_schema(entries.get(key, ABSENT), item_schema), key)


def _matches_schema(value: Any, schema: Any) -> bool:
    if schema is float:
        return isinstance(value, int | float) and math.isfinite(value)
    if isinstance(schema, type):
        return isinstance(value, schema)
    if isinstance(schema, tuple):
        return any(_matches_schema(value, alternative) for alternative in schema)
    if isinstance(schema, list) and isinstance(value, list):
        item_schemas = schema * len(value) if len(schema) == 1 else schema
        return len(value) == len(item_schemas) and all(map(_matches_schema, value, item_schemas, strict=True))
    if isinstance(schema, dict) and isinstance(value, dict):
        schemas_by_key = dict.fromkeys(value, schema[str]) if str in schema else schema
        return all(_matches_schema(value.get(key, ABSENT), item) for key, item in schemas_by_key.items())
    return bool(value == schema)

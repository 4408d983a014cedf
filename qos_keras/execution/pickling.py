"""Pickling of a user's code by value, for workers."""

import io
from annotationlib import Format, get_annotations
from types import FunctionType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        try:
            return super().reducer_override(value)
        except NameError:
            # cloudpickle evaluates a function's annotations, whose names may exist only under TYPE_CHECKING.
            if not isinstance(value, FunctionType):
                raise
            return super().reducer_override(_copy_with_string_annotations(value))


def pickle_with_code(value: Any) -> bytes:
    """Pickle `value` as cloudpickle does, and also accept functions with unresolvable annotations."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


def _copy_with_string_annotations(function: FunctionType) -> FunctionType:
    copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    for name in "__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__", "__dict__":
        setattr(copy, name, getattr(function, name))
    copy.__annotations__ = get_annotations(function, format=Format.STRING)
    return copy

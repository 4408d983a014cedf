"""A reference to a function, which can be hashed and pickled without importing Keras."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class LazyCallable:
    """An import path, as `module:function`, with bound keyword arguments.

    Code without an import path, as in a notebook, is passed as `function`. Equal instances share compiled code, so
    `target` must then be unique.

    >>> LazyCallable("builtins:round").bind(ndigits=1)(0.26)
    0.3
    """

    target: str
    options: tuple[tuple[str, Any], ...] = ()
    function: Callable[..., Any] | None = field(default=None, compare=False, repr=False)

    def bind(self, **options: Any) -> LazyCallable:
        """Return a copy with these keyword arguments added."""
        return replace(self, options=tuple(sorted((dict(self.options) | options).items())))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        function = self.function or pkgutil.resolve_name(self.target)
        return function(*args, **dict(self.options) | keywords)

    @property
    def module(self) -> str:
        return self.target.partition(":")[0]

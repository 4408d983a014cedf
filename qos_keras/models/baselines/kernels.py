"""Numba compilation of the baselines' inner loops."""

from collections.abc import Callable
from typing import Any

import numba


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(**options)`, with an on-disk cache if some cache directory is writable."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # both the installation and the home directory are read-only
            return numba.njit(**options)(function)

    return decorate

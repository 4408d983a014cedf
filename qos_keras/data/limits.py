"""Limits on input size, far above what a measurement campaign yields."""

from ..errors import InputError

MAX_BYTES = 4 * 2**30
MAX_ROWS = 50_000_000
MAX_LINE_LENGTH = 2**26
MAX_IDS = 2_000_000
MAX_ID_LENGTH = 2_000
MAX_CONTEXT_COLUMNS = 32
MAX_RANKED_PAIRS = 10**9


def check_limit(count: int, limit: int, name: str) -> None:
    """Raise `InputError` if `count` exceeds `limit`. `name` is a plural noun for what was counted."""
    if count > limit:
        raise InputError(f"Too many {name}: the limit is {limit:,}. Received: at least {count:,}.")

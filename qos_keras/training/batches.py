"""Shuffled, padded batches for the compiled loop."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..inference.inputs import Inputs, cast_to_32_bits, pad_rows

Batches = dict[str, np.ndarray]  # the inputs, `target` and `weight`, with a row for each step


def generate_shuffled_batches(
    inputs: Inputs, target: np.ndarray, epochs: int, batch_size: int, max_steps: int, rng: np.random.Generator
) -> Iterator[Batches]:
    """Yield the batches of `epochs` epochs. An epoch of over `max_steps` steps comes in chunks, to limit memory."""
    orders = [rng.permutation(len(target)) for _ in range(epochs)]
    chunk_size = max_steps * batch_size
    if len(target) <= chunk_size:
        yield make_batches(inputs, target, orders, batch_size)
        return
    for order in orders:
        for start in range(0, len(order), chunk_size):
            yield make_batches(inputs, target, [order[start : start + chunk_size]], batch_size)


def make_batches(inputs: Inputs, target: np.ndarray, orders: Sequence[np.ndarray], batch_size: int) -> Batches:
    """Make one epoch of batches for each array of row indices in `orders`. Rows of weight 0 pad each last batch."""
    row_count = len(orders[0])
    padded_count = math.ceil(row_count / batch_size) * batch_size
    indices = np.concatenate([pad_rows(order, padded_count) for order in orders]).reshape(-1, batch_size)
    weight = np.tile(np.arange(padded_count) < row_count, len(orders)).reshape(-1, batch_size)
    columns = {**inputs, "target": target}
    batches = {name: cast_to_32_bits(column.take(indices, axis=0)) for name, column in columns.items()}
    return batches | {"weight": weight.astype("float32")}

"""The interface of a trained network, whether NumPy runs it or Keras does."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

Arrays = Mapping[str, np.ndarray]
# Maps a loss's gradient at each cell's first output to its gradient at each cell's offsets, by table name.
Backward = Callable[[np.ndarray], dict[str, np.ndarray]]


class EmbeddingTable(NamedTuple):
    """An Embedding layer with a row for each id."""

    rows: np.ndarray
    trainable: bool


class Network(Protocol):
    """A trained network. The parameter `side` is 0 for users and 1 for services."""

    @property
    def model(self) -> Any:
        """The network as a Keras model."""

    @property
    def output_width(self) -> int:
        """The number of outputs for each cell."""

    @property
    def layer_names(self) -> list[str]:
        """The names of the layers."""

    def __call__(self, inputs: Arrays, layer: str | None = None) -> np.ndarray:
        """Return the output of the network, or of `layer`, with a row for each cell."""

    def get_table(self, layer: str) -> EmbeddingTable:
        """Return the weights of the Embedding named `layer`."""

    def get_table_names(self, side: int) -> list[str]:
        """Return the names of the Embeddings that are called only on the input of `side`."""

    def is_lookup_only(self, side: int) -> bool:
        """Return whether only those Embeddings read the input of `side`."""

    def replace_tables(self, tables: Arrays) -> Network:
        """Return a copy with `tables[name]`, of any length, as the rows of each named Embedding."""

    def compute_vjp(self, inputs: Arrays, offsets: Arrays) -> tuple[np.ndarray, Backward]:
        """Add `offsets[name]` to each named Embedding's output. Return output column 0 and its VJP in `offsets`."""

"""Embedding layers for ids and their features. Fold-in can extend them with rows for new ids."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import KerasTensor, ops
from keras.layers import Embedding


def look_up_features(index: KerasTensor, table: np.ndarray, name: str) -> KerasTensor:
    """Look up each id's row of `table` in a frozen embedding."""
    return Embedding(*table.shape, weights=[table], trainable=False, name=name)(index)


def embed_ids(
    side: str, row_count: int, fields: Sequence[np.ndarray], size: int, stddev: float
) -> tuple[KerasTensor, list[KerasTensor]]:
    """Create the input of `side`, and return it with the embeddings of the id and of each categorical field."""

    def make_embedding(row_count: int, name: str) -> Embedding:
        return Embedding(row_count, size, keras.initializers.RandomNormal(stddev=stddev), name=name)

    index = keras.Input((), dtype="int32", name=side)
    vectors = [make_embedding(row_count, f"{side}_embedding")(index)]
    if len(fields):
        groups = ops.cast(look_up_features(index, np.transpose(fields), f"{side}_groups"), "int32")
        vectors += [
            make_embedding(int(codes.max()) + 1, f"{side}_field_{i}")(groups[:, i]) for i, codes in enumerate(fields)
        ]
    return index, vectors

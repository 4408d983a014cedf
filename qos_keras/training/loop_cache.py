"""Seeded model construction, and a cache of the compiled functions that models of one architecture share."""

import hashlib
import math
import random
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from .. import runtime
from ..data.features import VALUE_FEATURES, FeatureEncoder, encode_features
from ..data.observations import Observations
from ..inference.compiled_forward import CompiledForward, Forward, State, get_variable_values
from ..inference.graph_parser import UnsupportedError
from ..inference.inputs import Inputs, pad_to_shape
from ..inference.keras_network import KerasNetwork, replace_embedding_tables
from ..inference.network import Network
from ..inference.numpy_network import NumpyNetwork
from .auxiliary import select_main_output
from .compilation_timer import count_as_compilation
from .config import TrainingConfig
from .loop import Loop
from .losses import resolve_loss

_TableShapes = dict[keras.Layer, tuple[int, int]]

_MAX_CACHE_SIZE = 24
_MAX_STEPS_PER_CALL = 512  # each call pads its batches to this many
_MAX_VALUES_PER_CALL = 2**23
_SMALL_TABLE_SIZES = (16, 64, 256)
_MAX_PADDED_ROWS = 4096
_WIDTH_MULTIPLE = 16  # XLA gathers and scatters rows of 80 in half the time of rows of 70
_build_lock = threading.RLock()
_cache: dict[Hashable, Any] = {}  # least recently used first


def specialize_config(config: TrainingConfig, train: Observations) -> TrainingConfig:
    """Return the configuration under which a network for `train` finds its compiled functions in the cache.

    A custom factory may embed the training cells in its graph as constants, so other cells need another compilation.
    """
    if config.build.function is None or set(VALUE_FEATURES).isdisjoint(config.feature_names):
        return config
    columns = train.user, train.service, train.value, *train.auxiliary.values()
    digest = hashlib.sha256(b"".join(column.tobytes() for column in columns)).hexdigest()
    return replace(config, build=replace(config.build, target=f"{config.build.target}-{digest}"))


def build_model(
    config: TrainingConfig, train: Observations, encoders: Sequence[FeatureEncoder], seed: int
) -> keras.Model:
    """Build the model of `config` for `train`, with initial weights that depend on `seed` alone."""
    with _seed_initializers(seed):
        return config.build(*train.shape, **encode_features(train, encoders, config.feature_names))


def get_loop(
    config: TrainingConfig, model: keras.Model, train: Observations, encoders: Sequence[FeatureEncoder]
) -> Loop:
    """Return the cached loop for `config` and the architecture of `model`, creating it on first use."""
    values_per_cell = sum(math.prod(column.shape[1:]) for column in train.inputs.values())
    steps_per_call = min(_MAX_STEPS_PER_CALL, _MAX_VALUES_PER_CALL // (values_per_cell * config.batch_size))
    loop_options = config.batch_size, config.penalty, any(config.decays), steps_per_call
    table_shapes = _get_padded_shapes(config, model)

    def create_loop() -> Loop:
        # A loop overwrites its model's variables, so it needs a private model.
        if table_shapes:
            tables = {table.name: pad_to_shape(table.get_weights()[0], shape) for table, shape in table_shapes.items()}
            with _seed_initializers(0):
                loop_model = replace_embedding_tables(model, tables)
        else:
            loop_model = build_model(config, train, encoders, 0)
        loop_model.compiled = False  # otherwise each clone would be compiled again, from a serialized loss
        optimizer = config.optimizer() if config.optimizer else loop_model.optimizer
        loss = resolve_loss(config.loss() if config.loss else loop_model.loss, config.summed)
        return Loop(loop_model, optimizer, loss, *loop_options)

    architecture = _get_architecture_key(config, model, table_shapes)
    return _get_cached((architecture, config.optimizer, config.loss, config.summed, loop_options), create_loop)


def get_forward(config: TrainingConfig, model: keras.Model, sample_inputs: Inputs) -> Forward:
    """Return the cached forward pass for the architecture of `model`: in NumPy if possible, and otherwise in XLA."""

    def create_numpy_forward() -> Forward | None:
        network = _convert_to_numpy(model)
        if network is None:
            return None
        index_by_id = {id(variable): index for index, variable in enumerate(model.variables)}
        indices_by_layer = {
            name: [index_by_id[id(variable)] for variable in model.get_layer(name).weights] for name in network.weights
        }

        def run_forward(values: State, inputs: Inputs) -> np.ndarray:
            weights = {name: [np.asarray(values[i]) for i in indices] for name, indices in indices_by_layer.items()}
            return network.replace_weights(weights)(inputs)

        return run_forward

    def create_compiled_forward() -> Forward:
        forward = CompiledForward(model)
        forward(get_variable_values(model), {name: column[:1] for name, column in sample_inputs.items()})  # compiles
        return forward

    numpy_key = "NumPy", _get_architecture_key(config, model, _get_padded_shapes(config, model))
    numpy_forward = _get_cached(numpy_key, create_numpy_forward)
    return numpy_forward or _get_cached(_get_architecture_key(config, model, {}), create_compiled_forward)


def create_network(config: TrainingConfig, model: keras.Model, train: Observations) -> Network:
    """Wrap a model that was trained on `train` for inference. A joint model loses its auxiliary output."""
    if config.auxiliary_weight is not None:
        model = select_main_output(model)
    if network := _convert_to_numpy(model):
        return network
    return KerasNetwork(model, get_forward(specialize_config(config, train), model, train.inputs))


def _convert_to_numpy(model: keras.Model) -> NumpyNetwork | None:
    """Convert a supported model on a CPU, where NumPy predicts as fast as XLA and needs no compilation."""
    with suppress(UnsupportedError):
        return NumpyNetwork.from_keras(model) if runtime.get_backend_module().get_device() == "cpu" else None
    return None


def _get_padded_shapes(config: TrainingConfig, model: keras.Model) -> _TableShapes:
    """Round up each table's shape, so that data of similar size shares a loop. XLA never frees a compiled one.

    The result is empty for a custom model, which may use the number of ids anywhere in its graph, and for a custom
    optimizer, whose update may depend on a table's shape, as Adafactor's does.
    """
    if not config.optimizer or not config.loss or config.build.function or config.optimizer.function:
        return {}
    tables = [layer for layer in model.layers if isinstance(layer, keras.layers.Embedding)]
    return {
        table: (_round_up_row_count(table.input_dim), _round_up_width(table.output_dim, config)) for table in tables
    }


def _round_up_width(width: int, config: TrainingConfig) -> int:
    return math.ceil(width / _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE if config.can_pad_width and width > 1 else width


def _round_up_row_count(row_count: int) -> int:
    if row_count <= _SMALL_TABLE_SIZES[-1]:
        return next(size for size in _SMALL_TABLE_SIZES if row_count <= size)
    step = 2 ** (row_count - 1).bit_length() // 8  # four sizes between powers of two
    return row_count if row_count > _MAX_PADDED_ROWS else math.ceil(row_count / step) * step


def _get_architecture_key(config: TrainingConfig, model: keras.Model, table_shapes: _TableShapes) -> Hashable:
    # Tables of one shape may hold different features, so names count too, without Keras's automatic suffixes.
    names = tuple(layer.name.rstrip("_0123456789") for layer in model.layers)
    padded_shapes = {id(table.embeddings): shape for table, shape in table_shapes.items()}
    return config.build, names, tuple(padded_shapes.get(id(variable), variable.shape) for variable in model.variables)


@contextmanager
def _seed_initializers(seed: int) -> Iterator[None]:
    """Seed `random`, which seeds Keras's initializers. `set_random_seed` would clear TensorFlow's caches."""
    with _build_lock:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def _get_cached[Value](key: Hashable, create: Callable[[], Value]) -> Value:
    with count_as_compilation(), _build_lock:
        _cache[key] = _cache.pop(key) if key in _cache else create()
        if len(_cache) > _MAX_CACHE_SIZE:
            del _cache[next(iter(_cache))]
        return _cache[key]

"""The last block of a saved graph, which applies `Adjustments`. Its config is written without importing Keras.

The block is a Functional model of built-in operations. Its inputs are the value columns, followed by the tokens of the
user and the service. A token is an id's index plus 1, and 0 for an unknown id.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..._compat import OPS_MODULE_PREFIX
from ...inference.adjustments import Adjustments
from ...inference.operations import Config

BLOCK_NAME = "adjustments"

_SHIFT, _MEAN_SCALE, _MEAN_BIAS = 0, 1, 2  # columns of a service's row; a user's has only the first
_DISTANCES = {"lower": 3, "upper": 4}


class Block(NamedTuple):
    """A Functional model's config, and the weights of its Embedding layers by name, in the order of `model.layers`."""

    config: Config
    tables: dict[str, np.ndarray]


def build_block(adjustments: Adjustments, column_names: Sequence[str]) -> Block:
    """Build the block that maps the columns `column_names`, and the two tokens, to the adjusted columns."""
    graph = _GraphBuilder()
    inputs = {name: graph.add_input(name, "float32") for name in column_names}
    user, service = graph.add_input("user_token", "int32"), graph.add_input("service_token", "int32")
    is_listed, get_entry = _add_lookups(graph, adjustments, column_names, user, service)

    shift = graph.apply("Add", get_entry("user", _SHIFT), get_entry("service", _SHIFT))
    if adjustments.pair_columns is None:
        shift = graph.apply("Where", is_listed, get_entry("pair", _SHIFT), shift)
    offset = float(adjustments.log_offset)

    def take_log(values: Config) -> Config:
        return graph.apply("Log", graph.apply("Add", graph.apply("Maximum", values, 0.0), offset))

    def invert_log(logs: Config) -> Config:
        return graph.apply("Maximum", graph.apply("Subtract", graph.apply("Exp", logs), offset), 0.0)

    logs = {name: graph.apply("Add", take_log(values), shift) for name, values in inputs.items()}
    is_shifted = graph.apply("NotEqual", shift, 0.0)  # an unclipped model's negative values are kept otherwise
    columns = {name: graph.apply("Where", is_shifted, invert_log(logs[name]), inputs[name]) for name in inputs}

    if scatter := adjustments.scatter:
        centre = logs["prediction"]
        for name, operation in ("lower", "Subtract"), ("upper", "Add"):
            model_distance = graph.apply("Subtract", logs[name], centre)
            distance = graph.apply("Hypot", get_entry("service", _DISTANCES[name]), model_distance)
            logs[name] = graph.apply(operation, centre, distance)
        ceiling = min(float(scatter.ceiling), float(np.finfo("float32").max))  # JSON has no infinity
        for name in "prediction", "lower", "upper":
            columns[name] = graph.apply("Minimum", invert_log(logs[name]), ceiling)
        scaled_mean = graph.apply("Multiply", columns["mean"], get_entry("service", _MEAN_SCALE))
        columns["mean"] = graph.apply("Add", scaled_mean, get_entry("service", _MEAN_BIAS))

    if adjustments.pair_columns is not None:
        for index, name in enumerate(column_names):
            columns[name] = graph.apply("Where", is_listed, get_entry("pair", index), columns[name])
    return graph.build([*inputs.values(), user, service], list(columns.values()))


def make_tensor_config(endpoint: Sequence[Any]) -> Config:
    """Refer to the tensor at (layer name, call index, output index). Keras infers its shape and dtype when loading."""
    config = {"shape": [None], "dtype": "float32", "keras_history": list(endpoint)}
    return {"class_name": "__keras_tensor__", "config": config}


def get_endpoint(tensor: Config) -> list[Any]:
    """Invert `make_tensor_config`."""
    return tensor["config"]["keras_history"]


def make_layer_config(module: str, class_name: str, config: Config, arguments: Sequence[Any]) -> Config:
    """Make the entry of `layers` for a layer or an operation that is called once, on `arguments`."""
    nodes = [{"args": list(arguments), "kwargs": {}}] if arguments else []
    identity = {"module": module, "class_name": class_name, "registered_name": class_name, "name": config["name"]}
    return identity | {"config": config, "inbound_nodes": nodes}


@dataclass
class _GraphBuilder:
    """Records calls in the format of `keras.Model.get_config`. Each method returns the config of its result."""

    layers: list[Config] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)

    def add_input(self, name: str, dtype: str) -> Config:
        return self._add_layer("keras.layers", "InputLayer", {"name": name, "batch_shape": [None], "dtype": dtype})

    def add_embedding(self, name: str, table: np.ndarray, indices: Config) -> Config:
        """Look up rows. Keras orders weights by depth, so `indices` must depend on every earlier Embedding."""
        self.tables[name] = table
        shape = {"input_dim": table.shape[0], "output_dim": table.shape[1]}
        config = {"name": name, "dtype": table.dtype.name, "trainable": False, "embeddings_initializer": "zeros"}
        return self._add_layer("keras.layers", "Embedding", config | shape, indices)

    def apply(self, class_name: str, *arguments: Any, **config: Any) -> Config:
        module = OPS_MODULE_PREFIX + ("core" if class_name == "Cast" else "numpy")
        name = f"{class_name.lower()}_{len(self.layers)}"
        return self._add_layer(module, class_name, {"name": name, **config}, *arguments)

    def build(self, inputs: list[Config], outputs: list[Config]) -> Block:
        endpoints = {"input_layers": list(map(get_endpoint, inputs)), "output_layers": list(map(get_endpoint, outputs))}
        return Block({"name": BLOCK_NAME, "trainable": False, "layers": self.layers, **endpoints}, self.tables)

    def _add_layer(self, module: str, class_name: str, config: Config, *arguments: Any) -> Config:
        self.layers.append(make_layer_config(module, class_name, config, arguments))
        return make_tensor_config([config["name"], 0, 0])


def _add_lookups(
    graph: _GraphBuilder, adjustments: Adjustments, column_names: Sequence[str], user: Config, service: Config
) -> tuple[Config, Callable[[str, int], Config]]:
    """Search for the pair, and read its row and those of its ids.

    Returns:
        Whether the pair is listed, and a function of ("user", "service" or "pair", column index) that reads an entry.
    """
    user_count, service_count = len(adjustments.user_shift), len(adjustments.service_shift)
    pair_keys, rows = _make_tables(adjustments, column_names)
    user_key = graph.apply("Multiply", graph.apply("Cast", user, dtype="int64"), service_count)
    key = graph.apply("Add", user_key, graph.apply("Cast", service, dtype="int64"))
    # All keys are in one row, as only a lookup can turn a built-in layer's weights into a tensor.
    zero = graph.apply("Sum", graph.apply("Multiply", user, 0), keepdims=True)
    keys = graph.apply("Reshape", graph.add_embedding("pair_keys", pair_keys[None, :], zero), newshape=[-1])
    position = graph.apply("SearchSorted", keys, key)
    is_listed = graph.apply("Equal", graph.apply("Take", keys, position), key)
    row_indices = {
        "user": user,
        "service": graph.apply("Add", service, user_count),
        "pair": graph.apply("Add", position, user_count + service_count),
    }
    selected_rows = graph.add_embedding("rows", rows, graph.apply("Stack", list(row_indices.values()), axis=1))

    def get_entry(row: str, column: int) -> Config:
        ellipsis = {"class_name": "__ellipsis__", "config": {}}
        return graph.apply("GetItem", selected_rows, [ellipsis, list(row_indices).index(row), column])

    return is_listed, get_entry


def _make_tables(adjustments: Adjustments, column_names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the listed pairs' keys in ascending order, and one table of the users', services' and pairs' rows."""
    user, service = adjustments.pair_user, adjustments.pair_service
    if adjustments.pair_columns is None:
        assert adjustments.pair_shift is not None
        differs = adjustments.pair_shift != adjustments.user_shift[user] + adjustments.service_shift[service]
        user, service, pair_columns = user[differs], service[differs], [adjustments.pair_shift[differs]]
    else:
        pair_columns = [adjustments.pair_columns[name] for name in column_names]
    service_columns = [adjustments.service_shift]
    if scatter := adjustments.scatter:
        service_columns += [scatter.mean_scale, scatter.mean_bias, scatter.lower_distance, scatter.upper_distance]

    keys = (user.astype("int64") + 1) * len(adjustments.service_shift) + service + 1
    order = np.argsort(keys, kind="stable")
    sections = [
        np.roll(adjustments.user_shift, 1)[:, None],  # the unknown id moves from the last entry to token 0
        np.roll(np.column_stack(service_columns), 1, axis=0),
        np.column_stack(pair_columns)[order],
        np.zeros((1, 1)),  # the row of a sentinel key, at which a search beyond the last pair ends
    ]
    width = max(section.shape[1] for section in sections)
    padded = [np.pad(section, [(0, 0), (0, width - section.shape[1])]) for section in sections]
    return np.r_[keys[order], np.iinfo("int64").max], np.concatenate(padded, dtype="float32")

"""A trained network that runs without Keras: its config and its weights, and NumPy for each layer."""

import copy
import io
import json
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np

from .. import runtime
from ..data.features import SIDES
from .gradients import DERIVATIVES, unbroadcast
from .graph_optimizer import OptimizedGraph
from .graph_parser import INPUT, Step, Tensor, UnsupportedError, parse_endpoints, parse_steps, prune_steps
from .network import Arrays, Backward, EmbeddingTable
from .operations import OPERATIONS, Config, Weights
from .parallel import map_slices, one_blas_thread

Values = dict[Tensor, np.ndarray]

_BLOCK_SIZE = 4096  # cells at a time: with fewer, threads wait for the GIL, and more outgrow the cache
_MAX_ENTRIES_PER_CELL = 20  # a product of matrices pays if the cells are at least one in this many of its entries


class NumpyNetwork:
    """A `Network` that is a Functional model of built-in layers. Raises `UnsupportedError` for any other.

    Args:
        config: The model's `get_config()`, as JSON holds it.
        weights: Each layer's arrays, by the layer's name.
    """

    def __init__(self, config: Config, weights: Mapping[str, Weights]) -> None:
        self.config, self.weights = config, dict(weights)
        self.steps = parse_steps(config)

    @classmethod
    def from_keras(cls, model: Any) -> Self:
        """Convert a Keras model, with its current weights."""
        if type(model).__name__ != "Functional":
            raise UnsupportedError(type(model).__name__)
        if custom_operations := [item for item in model.operations if not type(item).__module__.startswith("keras.")]:
            raise UnsupportedError(type(custom_operations[0]).__name__)
        if unknown := [item for item in model.layers if type(item).__name__ not in (INPUT, *OPERATIONS)]:
            raise UnsupportedError(type(unknown[0]).__name__)
        try:
            config = json.loads(json.dumps(model.get_config()))
        except (TypeError, ValueError) as error:
            raise UnsupportedError("a function of its own") from error
        network = cls(config, {layer.name: layer.get_weights() for layer in model.layers if layer.weights})
        network.model = model
        return network

    @cached_property
    def model(self) -> Any:
        runtime.start_keras()
        import keras

        model = keras.Model.from_config(copy.deepcopy(self.config))
        for name, weights in self.weights.items():
            model.get_layer(name).set_weights(weights)
        return model

    @cached_property
    def output_width(self) -> int:
        inputs = [step for step in self.steps if step.kind == INPUT]
        zeros = {step.result: np.zeros((1, *step.config["batch_shape"][1:]), step.dtype) for step in inputs}
        values = _run_steps([step for step in self.steps if step.kind != INPUT], self.weights, zeros)
        return values[self.steps[-1].result].size

    @property
    def layer_names(self) -> list[str]:
        return [step.result.layer for step in self.steps]

    def __call__(self, inputs: Arrays, layer: str | None = None) -> np.ndarray:
        result = Tensor(layer) if layer else self.steps[-1].result
        graph = OptimizedGraph(self.steps, self.weights)
        steps = prune_steps(list(graph.steps.values()), [result])
        input_values = self._prepare_inputs(inputs, steps)
        count = len(next(iter(input_values.values())))
        if not count:
            return self({name: np.zeros((1, *np.shape(item)[1:])) for name, item in inputs.items()}, layer)[:0]
        with one_blas_thread:
            tables = _precompute_per_id(steps, graph.weights, input_values)
        remaining_steps = prune_steps(steps, [result], frozenset([*input_values, *tables]))
        used = {result, *(tensor for step in remaining_steps for tensor in step.tensors)}
        tables = {tensor: table for tensor, table in tables.items() if tensor in used}

        def run_block(part: slice) -> np.ndarray:
            values = {tensor: column[part] for tensor, column in input_values.items()}
            values |= {tensor: table.take(rows[part], axis=0) for tensor, (table, rows) in tables.items()}
            output = _run_steps(remaining_steps, graph.weights, values)[result]
            return output.reshape(len(output), -1)

        return map_slices(run_block, count, _BLOCK_SIZE)

    def get_table(self, layer: str) -> EmbeddingTable:
        config = next(step.config for step in self.steps if step.result.layer == layer)
        return EmbeddingTable(self.weights[layer][0], config["trainable"])

    def get_table_names(self, side: int) -> list[str]:
        calls = Counter(self.layer_names)
        tables = [step.result.layer for step in self._get_input_consumers(side) if step.kind == "Embedding"]
        return [name for name in tables if calls[name] == 1]

    def is_lookup_only(self, side: int) -> bool:
        return len(self.get_table_names(side)) == len(self._get_input_consumers(side))

    def replace_tables(self, tables: Arrays) -> NumpyNetwork:
        layers = [
            layer | {"config": layer["config"] | {"input_dim": len(tables[layer["name"]])}}
            if layer["name"] in tables
            else layer
            for layer in self.config["layers"]
        ]
        weights = {name: [np.asarray(rows, "float32")] for name, rows in tables.items()}
        return NumpyNetwork(self.config | {"layers": layers}, self.weights | weights)

    def replace_weights(self, weights: Mapping[str, Weights]) -> NumpyNetwork:
        """Return a copy with other `weights`, for prediction only. Only the tables' lengths may differ."""
        clone = copy.copy(self)
        clone.weights = dict(weights)
        vars(clone).pop("model", None)
        return clone

    def compute_vjp(self, inputs: Arrays, offsets: Arrays) -> tuple[np.ndarray, Backward]:
        differentiated, before, after = set(map(Tensor, offsets)), [], []
        for step in self.steps:
            if not differentiated.isdisjoint(step.tensors):
                differentiated.add(step.result)
                after.append(step)
            elif step.kind != INPUT:
                before.append(step)
        values = _run_steps(before, self.weights, self._prepare_inputs(inputs, self.steps))
        output = self.steps[-1].result
        for name, offset in offsets.items():
            values[Tensor(name)] += offset.reshape(values[Tensor(name)].shape)
        outputs = _run_steps(after, self.weights, values)[output]

        def backward(upstream: np.ndarray) -> dict[str, np.ndarray]:
            last = np.zeros((len(upstream), self.output_width), "float32")
            last[:, 0] = upstream
            gradients = {output: last.reshape(outputs.shape)}
            for step in reversed(after):
                if step.result not in gradients or not step.dtype.startswith("float"):
                    continue
                arguments = step.config, self.weights.get(step.result.layer), *_resolve_arguments(step, values)
                results = DERIVATIVES[step.kind](gradients.pop(step.result), values[step.result], *arguments)
                for tensor, gradient in zip(step.arguments, results, strict=False):
                    if type(tensor) is Tensor and tensor in differentiated:
                        gradients[tensor] = gradients.get(tensor, 0) + unbroadcast(gradient, values[tensor].shape)
            return {
                name: gradients.get(Tensor(name), 0 * offset).reshape(offset.shape) for name, offset in offsets.items()
            }

        return outputs.reshape(len(outputs), -1)[:, 0], backward

    def check_weights(self) -> None:
        """Raise an exception unless the weights are finite, match the graph and produce an output."""
        for step in self.steps:
            weights = self.weights.get(step.result.layer, [])
            has_expected_widths = [array.shape[-1:] for array in weights] == _get_weight_widths(step)
            if not has_expected_widths or (step.kind == "Embedding" and len(weights[0]) != step.config["input_dim"]):
                raise ValueError(f"bad shape of the weights of {step.result.layer}")
            if not all(item.dtype == "float32" and np.isfinite(item).all() for item in weights):
                raise ValueError(f"bad weights of {step.result.layer}")
        if not self.output_width:
            raise ValueError("bad output")

    def to_bytes(self) -> bytes:
        """Serialize to `.npz` without pickling. The keys are `config` and `<layer name>/<weight index>`."""
        arrays = {
            f"{layer}/{index}": array for layer, weights in self.weights.items() for index, array in enumerate(weights)
        }
        arrays["config"] = np.frombuffer(json.dumps(self.config).encode(), "uint8")
        np.savez(file := io.BytesIO(), allow_pickle=False, **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Deserialize the result of `to_bytes`. Raise ValueError if `content` is damaged."""
        try:
            arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
            config, weights = json.loads(arrays.pop("config").tobytes()), dict[str, Weights]()
            for name, array in arrays.items():
                weights.setdefault(name.rpartition("/")[0], []).append(array)
            network = cls(config, weights)
            network.check_weights()
        except Exception as error:  # zipfile, NumPy and JSON raise all kinds on bad bytes
            raise ValueError(f"bad network ({type(error).__name__}: {error})") from error
        return network

    def _get_input_consumers(self, side: int) -> list[Step]:
        """Return the steps that read the input of `side`."""
        input_tensors = {tensor for tensor, name in self._map_input_names(SIDES).items() if name == SIDES[side]}
        return [step for step in self.steps if not input_tensors.isdisjoint(step.tensors)]

    def _map_input_names(self, available_names: Collection[str]) -> dict[Tensor, str]:
        """Map each input tensor to a column: by name if the names match, and otherwise as [user, service]."""
        input_layers = self.config["input_layers"]
        tensors = parse_endpoints(input_layers)
        names = list(input_layers) if isinstance(input_layers, dict) else [tensor.layer for tensor in tensors]
        if missing := [name for name in names if name not in available_names]:
            if len(names) != 2:
                raise KeyError(f"the network needs the input {missing[0]!r}")
            names = list(SIDES)
        return dict(zip(tensors, names, strict=True))

    def _prepare_inputs(self, inputs: Arrays, steps: list[Step]) -> Values:
        """Convert the inputs of `steps` to the shapes and dtypes that the graph declares."""
        names, values = self._map_input_names(inputs), {}
        for step in steps:
            if step.kind == INPUT:
                column = np.asarray(inputs[names[step.result]], step.dtype)
                values[step.result] = column.reshape(len(column), *step.config["batch_shape"][1:])
        return values


def _run_steps(steps: list[Step], weights: dict[str, Weights], values: Values) -> Values:
    """Add the results of `steps` to `values`."""
    with np.errstate(all="ignore"):  # as in Keras, what overflows shows in the result
        for step in steps:
            arguments = _resolve_arguments(step, values)
            result = OPERATIONS[step.kind](step.config, weights.get(step.result.layer), *arguments)
            values[step.result] = result.astype(step.dtype, copy=False)
    return values


def _precompute_per_id(
    steps: list[Step], weights: dict[str, Weights], input_values: Values
) -> dict[Tensor, tuple[np.ndarray, np.ndarray]]:
    """Compute each tensor that depends on one id once for each id. Map it to (table, each cell's row index)."""
    results: dict[Tensor, tuple[np.ndarray, np.ndarray]] = {}
    for source, ids in input_values.items():
        if ids.dtype.kind != "i" or ids.ndim > 1:
            continue
        min_id = int(ids.min())
        if 2 * (int(ids.max()) - min_id) > len(ids):  # too few rows repeat an id
            continue
        single_id_steps, single_id_tensors = [], {source}
        for step in steps:
            if step.tensors and single_id_tensors.issuperset(step.tensors):
                single_id_steps.append(step)
                single_id_tensors.add(step.result)
        values = _run_steps(single_id_steps, weights, {source: np.arange(min_id, ids.max() + 1, dtype=ids.dtype)})
        used = {tensor for step in steps if step.result not in single_id_tensors for tensor in step.tensors}
        rows = (ids - min_id).astype("intp")
        results |= {
            tensor: (np.ascontiguousarray(values[tensor]), rows) for tensor in used & single_id_tensors - {source}
        }
    for step in steps:
        if step.kind == "Dot" and not step.config["normalize"] and results.keys() >= set(step.tensors):
            (row_vectors, rows), (column_vectors, columns) = (results[tensor] for tensor in step.tensors)
            if len(row_vectors) * len(column_vectors) <= _MAX_ENTRIES_PER_CELL * len(rows):
                products = row_vectors @ column_vectors.T
                results[step.result] = products.reshape(-1, 1), rows * len(column_vectors) + columns
    return results


def _resolve_arguments(step: Step, values: Values) -> list[Any]:
    return [values[item] if type(item) is Tensor else item for item in step.arguments]


def _get_weight_widths(step: Step) -> list[tuple[int]]:
    if step.kind == "Dense":
        return [(step.config["units"],)] * (2 if step.config["use_bias"] else 1)
    return [(step.config["output_dim"],)] if step.kind == "Embedding" else []

"""A Functional model's config, as Keras writes it in JSON, read into steps in the order in which they can run."""

from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from .._compat import OPS_MODULE_PREFIX
from .operations import Config, is_supported

INPUT = "InputLayer"
_TensorSpec = tuple[str, tuple[int, ...]]


class UnsupportedError(NotImplementedError):
    """A network has a part that only Keras can run."""


class Tensor(NamedTuple):
    """The result of one call of a layer."""

    layer: str
    call: int = 0


@dataclass(frozen=True)
class Step:
    result: Tensor
    kind: str  # a key of `OPERATIONS`, or INPUT
    config: Config
    arguments: tuple[Any, ...]  # tensors and constants
    dtype: str
    shape: tuple[int, ...]  # without the batch axis; known only if a later step uses the result

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [argument for argument in self.arguments if isinstance(argument, Tensor)]


def parse_steps(config: Config) -> list[Step]:
    """Parse `config` into steps in topological order. The last step gives the model's output."""
    specs: dict[Tensor, _TensorSpec] = {}  # a config stores a tensor's dtype and shape at its uses
    calls: dict[Tensor, tuple[str, Config, tuple[Any, ...]]] = {}
    for layer in config["layers"]:
        name, module, layer_config = layer["name"], layer["module"] or "", layer["config"]
        kind = "ops." + layer["class_name"] if module.startswith(OPS_MODULE_PREFIX) else layer["class_name"]
        if kind == INPUT:
            calls[Tensor(name)] = kind, layer_config, ()
        for call_index, node in enumerate(layer["inbound_nodes"]):
            ranks: set[int] = set()
            arguments = _decode_argument(node["args"], specs, ranks)
            if arguments and isinstance(arguments[0], list):
                arguments = [*arguments[0], *arguments[1:]]
            options = [value for option, value in node["kwargs"].items() if (option, value) != ("training", False)]
            nested = any(isinstance(part, Tensor) for item in arguments if isinstance(item, list) for part in item)
            built_in = module == "keras.layers" or kind.startswith("ops.")
            if nested or any(options) or not built_in or not is_supported(kind, layer_config, ranks):
                raise UnsupportedError(f"{name} ({layer['class_name']})")
            calls[Tensor(name, call_index)] = kind, layer_config, tuple(arguments)
    steps = {result: Step(result, *call, *specs.get(result, ("float32", ()))) for result, call in calls.items()}
    outputs = parse_endpoints(config["output_layers"])
    if len(outputs) != 1:
        raise UnsupportedError("several outputs")
    order = TopologicalSorter({result: step.tensors for result, step in steps.items()}).static_order()
    return prune_steps([_fuse_dot(steps[result], steps) for result in order], outputs)


def _fuse_dot(step: Step, steps: dict[Tensor, Step]) -> Step:
    """Rewrite a sum over a product of two vectors as a Dot, which does not allocate the product."""
    if step.kind != "ops.Sum" or step.config["axis"] not in (1, -1, [1], [-1]) or not step.config["keepdims"]:
        return step
    product = steps[step.tensors[0]]
    is_product = product.kind in ("Multiply", "ops.Multiply") and len(product.tensors) == len(product.arguments) == 2
    if is_product and len(product.shape) == 1 and all(steps[item].shape == product.shape for item in product.tensors):
        return replace(step, kind="Dot", config={"normalize": False}, arguments=product.arguments)
    return step


def prune_steps(steps: list[Step], results: list[Tensor], available: frozenset[Tensor] = frozenset()) -> list[Step]:
    """Keep the steps that compute `results` from the inputs or from the `available` tensors."""
    required, required_steps = set(results), []
    for step in reversed(steps):
        if step.result in required and step.result not in available:
            required_steps.append(step)
            required.update(step.tensors)
    return required_steps[::-1]


def parse_endpoints(endpoints: Any) -> list[Tensor]:
    """Parse a config's `input_layers` or `output_layers` into tensors."""
    if isinstance(endpoints, dict):
        endpoints = list(endpoints.values())
    if isinstance(endpoints[0], str):
        return [Tensor(*endpoints[:2])]
    return [tensor for nested in endpoints for tensor in parse_endpoints(nested)]


def _decode_argument(value: Any, specs: dict[Tensor, _TensorSpec], ranks: set[int]) -> Any:
    """Decode an argument of a call, and record its tensors in `specs` and `ranks`."""
    if isinstance(value, list):
        return [_decode_argument(item, specs, ranks) for item in value]
    if not isinstance(value, dict):
        return value
    kind, config = value.get("class_name"), value.get("config", {})
    if kind == "__keras_tensor__":
        tensor = Tensor(*config["keras_history"][:2])
        specs[tensor] = config["dtype"], tuple(config["shape"][1:])
        ranks.add(len(config["shape"]))
        return tensor
    if kind == "__slice__":
        return slice(config["start"], config["stop"], config["step"])
    if kind == "__ellipsis__":
        return ...
    if kind == "__tuple__":
        return _decode_argument(config["value"], specs, ranks)
    raise UnsupportedError(f"an argument of the kind {kind}")

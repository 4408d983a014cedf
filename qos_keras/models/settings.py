"""The settings that models share: what each means, and which values it takes."""

import math
import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from ..errors import InputError
from ..options import RecipeName

AUTO = "auto"  # resolved from the training set
COMMON_SETTINGS = ("label", "recipe", "candidates")  # every model has these, and they cannot be searched
MAX_GRID_SIZE = 10_000
MAX_LAYER_WIDTH = 2**14


@dataclass(frozen=True)
class Constraint:
    """The values that a setting accepts."""

    description: str
    accepts: Callable[[Any], bool]


def _make_integer_constraint(maximum: int) -> Constraint:
    return Constraint(
        f"a whole number from 1 to {maximum:,}", lambda value: type(value) is int and 1 <= value <= maximum
    )


def _make_number_constraint(description: str, is_in_range: Callable[[float], bool]) -> Constraint:
    return Constraint(
        description, lambda value: type(value) in (int, float) and math.isfinite(value) and is_in_range(value)
    )


def make_choice_constraint(choices: Collection[str]) -> Constraint:
    """Make a constraint that accepts the strings in `choices`."""
    return Constraint(f"one of {', '.join(choices)}", lambda value: isinstance(value, str) and value in choices)


_WIDTH = _make_integer_constraint(MAX_LAYER_WIDTH)
_POSITIVE = _make_number_constraint("a number above 0", lambda value: value > 0)
_NON_NEGATIVE = _make_number_constraint("a number from 0 up", lambda value: value >= 0)
_FRACTION = _make_number_constraint("a number from 0 to 1", lambda value: 0 <= value <= 1)
_BOOLEAN = Constraint("true or false", lambda value: isinstance(value, bool))
_WIDTHS = Constraint(
    "a tuple of widths, such as (64, 32)",
    lambda value: isinstance(value, tuple) and 0 < len(value) <= 32 and all(map(_WIDTH.accepts, value)),
)
_NAMES = Constraint(
    "a tuple of names, such as (country, as)",
    lambda value: isinstance(value, tuple) and all(isinstance(name, str) for name in value),
)
_ANYTHING = Constraint("anything", lambda value: True)

SETTING_SPECS: dict[str, tuple[Constraint, str]] = {
    "label": (Constraint("text", lambda value: isinstance(value, str) and bool(value.strip())), "Its name in tables"),
    "recipe": (make_choice_constraint(get_args(RecipeName)), "The papers' training, or one that adapts to the data"),
    "candidates": (
        _make_integer_constraint(10_000),
        "In a search, try at most this many combinations, drawn at random",
    ),
    "latent": (_WIDTH, "The size of an embedding"),
    "size": (_WIDTH, "The size of an embedding: 70, or 400 for throughput"),
    "t_factor": (_WIDTH, "The last layer's width; each earlier one has twice as many units"),
    "components": (_make_integer_constraint(16), "Logistics in a network's mixture"),
    "depth": (_make_integer_constraint(12), "The number of layers or units"),
    "layers": (_WIDTHS, "Each layer's width"),
    "dropout": (
        _make_number_constraint("a number from 0 to below 1", lambda value: 0 <= value < 1),
        "The share of units dropped",
    ),
    "noise": (_NON_NEGATIVE, "The standard deviation of the noise on embeddings in training"),
    "product": (_BOOLEAN, "Give the layers the product of the two embeddings too"),
    "history": (
        Constraint("true, false or pair", lambda value: isinstance(value, bool) or value == "pair"),
        "On data with time, read the latest probes; with pair, only the pair's own",
    ),
    "context": (_BOOLEAN, "Use the features of users and services"),
    "fields": (_NAMES, "The fields of context to use"),
    "loss": (_ANYTHING, "The loss function"),
    "on_values": (_FRACTION, "The share of the loss that is on values, and not on their logs"),
    "auxiliary_weight": (_NON_NEGATIVE, "In a joint model, the weight of the auxiliary output's loss"),
    "optimizer": (_ANYTHING, "The optimizer"),
    "learning_rate": (_POSITIVE, "The optimizer's learning rate"),
    "batch_size": (_make_integer_constraint(2**20), "Cells in a step"),
    "epochs": (_make_integer_constraint(10_000), "Train exactly this many epochs, without early stopping"),
    "max_epochs": (_make_integer_constraint(10_000), "Train at most this many, and keep the best on validation cells"),
    "patience": (_make_integer_constraint(10_000), "Stop after this many epochs without a new best"),
    "stop_on": (make_choice_constraint(("mae", "mae+rmse")), "The validation error that chooses the epoch"),
    "validation": (
        _make_number_constraint("a number from 0 to 0.5", lambda value: 0 <= value <= 0.5),
        "The validation fraction",
    ),
    "scaling": (make_choice_constraint(("raw", "standard", "log")), "From values to the targets that the loss sees"),
    "clip": (_BOOLEAN, "Keep predictions within the range of the training values"),
    "decay": (_NON_NEGATIVE, "The embeddings' weight decay"),
    "members": (_make_integer_constraint(64), "Networks in the ensemble"),
    "penalty": (_NON_NEGATIVE, "The weight of the squared factors in the loss"),
    "neighbours": (_make_integer_constraint(10_000), "How many similar users or services count"),
    "blend": (_FRACTION, "The share of UPCC; the rest is IPCC"),
    "own_share": (_FRACTION, "The share of a user's own factors; the rest is its neighbours'"),
    "window": (_make_integer_constraint(1000), "How many of a pair's latest probes count"),
    "clusters": (_make_integer_constraint(1000), "How many clusters of slots, of users and of services there are"),
    "pull": (_NON_NEGATIVE, "The weight of the squared gap between a prediction and its pair's mean"),
    "rank": (_make_integer_constraint(256), "Factors for each id"),
    "step": (_POSITIVE, "The first step size that an iteration tries"),
    "iterations": (_make_integer_constraint(100_000), "Passes over all cells"),
}


def infer_constraint(default: Any) -> Constraint:
    """Infer the constraint on a builder's setting from its `default`."""
    if isinstance(default, bool):
        return _BOOLEAN
    if isinstance(default, numbers.Real):
        return _make_number_constraint("a number", lambda value: True)
    return _ANYTHING


def validate_setting(model_name: str, name: str, value: Any, default: Any, constraint: Constraint) -> Any:
    """Return `value` as plain Python, or raise `InputError`. Several values stay a list, for a grid search."""
    is_sequence = isinstance(value, list | range | np.ndarray)
    candidates = [_to_python_value(item) for item in (value if is_sequence else [value])]
    if not candidates or (len(candidates) > 1 and name in COMMON_SETTINGS):
        raise InputError(f"{model_name}: {name} takes one value. Received: {name}={value!r}")
    for candidate in candidates:
        if not (constraint.accepts(candidate) or (is_auto(candidate) and is_auto(default))):
            raise InputError(f"{model_name}: {name} takes {constraint.description}. Received: {name}={candidate!r}")
    return candidates if len(candidates) > 1 else candidates[0]


def is_auto(value: Any) -> bool:
    """Return whether `value` is "auto". It may be of any type, including an array."""
    return isinstance(value, str) and value == AUTO


def _to_python_value(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_to_python_value, value))
    return value.item() if isinstance(value, np.generic) else value

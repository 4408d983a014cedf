"""The base class of all estimators: validated settings, and `fit`."""

import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any, ClassVar, Self

from .. import runtime
from ..data.dataset import Dataset, TemporalTestSet
from ..errors import InputError, format_option
from ..splitting.validation import split_validation
from ..training.config import Monitor
from .configuration import PRESENTATION, get_configuration_fields, serialize_configuration
from .fitted import FittedModel
from .notation import format_settings, to_json_value
from .search import search_grid
from .settings import COMMON_SETTINGS, MAX_GRID_SIZE, SETTING_SPECS, Constraint, infer_constraint, validate_setting

Runs = Sequence[tuple[Dataset, int]]  # a training set and a seed for each run


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(ABC):
    """A baseline, a Keras network or a custom model, with its settings. Create one with `qos_keras.model`.

    Every field of a subclass is part of a trial's key, unless it is marked `PRESENTATION`.
    """

    name: str
    title: str = field(metadata=PRESENTATION)
    summary: str = field(default="", metadata=PRESENTATION)
    overrides: Mapping[str, Any] = field(default_factory=dict)  # the settings that the user gave
    code_token: str = ""  # a random id for overrides that are code, which cannot be hashed
    must_save: bool = False
    hidden_overrides: frozenset[str] = field(default=frozenset({"label"}), metadata=PRESENTATION)  # not in `variant`

    uses_keras: ClassVar[bool] = False
    reports_time: ClassVar[bool] = True
    needs_time: ClassVar[bool] = False

    @property
    @abstractmethod
    def hyperparameter_defaults(self) -> dict[str, Any]:
        """The default settings, except `COMMON_SETTINGS`."""

    @abstractmethod
    def fit_candidate(self, runs: Runs, monitor: Monitor | None) -> list[FittedModel]:
        """Fit each run. No setting is a list here."""

    def fit(
        self, train: Dataset, seed: int = 0, *, callbacks: Sequence[Any] | None = None, history: bool = True
    ) -> FittedModel:
        """Train the model. A validation set from `train` resolves every "auto" and every list of values.

        Args:
            train: The training set, from `qos_keras.load` or `qos_keras.split`.
            seed: The seed of the initial weights and of the validation split.
            callbacks: Keras callbacks, for a Keras model. They are called at epoch level, for the network of
                `FittedModel.history`. Every other network of the fit repeats their learning rates and their stop.
            history: Whether to record `FittedModel.history`, which costs a validation pass in each epoch.

        Returns:
            The fitted model. This model does not change.

        >>> import qos_keras as qk
        >>> qk.model("upcc", neighbours=5).fit(qk.load("simulated:20x30")).settings
        {'neighbours': 5}
        """
        if not isinstance(train, Dataset) or not len(train):
            raise InputError(
                "train must be a non-empty dataset from qos_keras.load or qos_keras.split. "
                f"Received: type(train)={type(train).__name__}"
            )
        if not (isinstance(seed, Integral) and 0 <= seed < 2**32):
            raise InputError(f"seed must be an integer from 0 to 2**32 - 1. Received: {format_option('seed', seed)}")
        if isinstance(train, TemporalTestSet):
            raise InputError("fit takes the training set of a split by time, and this is its test set.")
        self.check_time(train.has_time)
        if callbacks is not None and not isinstance(callbacks, list | tuple):
            raise InputError(f"callbacks must be a list of Keras callbacks. Received: callbacks={callbacks!r}.")
        if callbacks:
            self._check_callbacks(callbacks)
        monitor = Monitor(callbacks or ()) if callbacks or history else None
        return self.invalidate_cache_key().fit_runs([(train, int(seed))], monitor)[0]

    def fit_runs(self, runs: Runs, monitor: Monitor | None = None) -> list[FittedModel]:
        """Fit several runs, which a GPU can train together, under an optional `monitor`."""
        if not self.grid:
            return self.fit_candidate(runs, monitor)
        fitted_models = []
        for train, seed in runs:
            fitting, validation = split_validation(train, seed, self.uses_time)
            best, results = search_grid(
                self._fit_combination, self.grid, self.settings["candidates"], fitting, validation, seed
            )
            (fitted,) = self._override(best).fit_candidate([(train, seed)], monitor)
            fitted_models.append(replace(fitted, notes=fitted.notes | {"search": to_json_value(results)}))
        return fitted_models

    def having(self, **settings: Any) -> Self:
        """Return a copy with these settings. An invalid name or value raises `InputError` before any training."""
        recipe = settings.get("recipe")
        defaults = self._override({"recipe": recipe}).defaults if isinstance(recipe, str) else self.defaults
        overrides = {}
        for name, value in settings.items():
            if name not in defaults:
                raise InputError(f"{self.name} has no setting {name!r}. Its settings are: {', '.join(defaults)}.")
            overrides[name] = validate_setting(self.name, name, value, defaults[name], self.get_constraint(name))
        model = replace(
            self._override(overrides),
            code_token=uuid.uuid4().hex if any(map(_contains_code, overrides.values())) else self.code_token,
            hidden_overrides=(self.hidden_overrides - set(overrides)) | {"label"},
        )
        for candidate in model.list_candidates():
            candidate.check_settings()
        return model

    def apply_defaults(self, recipe: str, epochs: int | None) -> Self:
        """Return a copy with a sweep's `recipe` and `epochs`, where they apply and the user has set nothing else."""
        options: dict[str, Any] = {} if "recipe" in self.overrides else {"recipe": recipe}
        if epochs is not None and self.takes_epochs and not {"epochs", "max_epochs", "patience"} & set(self.overrides):
            options["epochs"] = epochs
        return replace(self.having(**options), hidden_overrides=self.hidden_overrides | set(options))

    def invalidate_cache_key(self) -> Self:
        """Return a copy with a new key if it holds user code, as a notebook may have changed that code's globals."""
        return replace(self, code_token=uuid.uuid4().hex) if self.code_token else self

    def is_same(self, other: Model) -> bool:
        """Return whether the two models differ in nothing but their label."""
        return (self.name, self.variant, self.code_token) == (other.name, other.variant, other.code_token)

    def check_settings(self) -> None:  # noqa: B027 (most models have nothing to check)
        """Raise `InputError` if settings contradict each other."""

    def check_data(self, data: Dataset) -> None:  # noqa: B027
        """Raise `InputError` if the settings need something that `data` lacks."""

    def check_time(self, has_time: bool) -> None:
        """Raise `InputError` if the model needs the probes' times, unless its training set `has_time`."""
        if self.needs_time and not has_time:
            raise InputError(
                f"{self.name} needs probes with their times: a log with time under the forecast protocol, or under "
                f"toolkit dataset#2 or a log whose time column is named with {format_option('time')}."
            )

    def make_callback_error(self) -> InputError:
        """Make the error for callbacks that were passed to a model without epochs."""
        return InputError(f"callbacks need a Keras model, and {self.name} is not trained by the compiled loop.")

    def get_constraint(self, name: str) -> Constraint:
        """Return the constraint on the values of the setting `name`."""
        return SETTING_SPECS[name][0] if name in SETTING_SPECS else infer_constraint(self.defaults[name])

    def get_hyperparameters(self, attribute: str) -> dict[str, Any]:
        """Return the settings for this QoS `attribute`, except `COMMON_SETTINGS`."""
        return {name: value for name, value in self.settings.items() if name not in COMMON_SETTINGS}

    def describe_configuration(self, attribute: str) -> dict[str, Any]:
        """Return the resolved configuration as JSON: every field, with the overrides merged into the defaults."""
        resolved = {
            "class": type(self).__name__,
            "overrides": self.get_hyperparameters(attribute),
            # These two have no effect on other models, which can therefore share their results.
            "recipe": self.recipe if self.uses_keras else None,
            "candidates": self.settings["candidates"] if self.grid else None,
        }
        return serialize_configuration(get_configuration_fields(self) | resolved)

    def list_candidates(self) -> list[Self]:
        """List one model for each combination of the values in `grid`."""
        grid = self.grid
        if (size := math.prod(map(len, grid.values()))) > MAX_GRID_SIZE:
            raise InputError(f"These lists make {size:,} combinations, and the limit is {MAX_GRID_SIZE:,}.")
        return [self._override(dict(zip(grid, values, strict=True))) for values in product(*grid.values())]

    @property
    def uses_time(self) -> bool:
        """Whether the model reads the probes' times when the data has them."""
        return self.needs_time

    @property
    def defaults(self) -> dict[str, Any]:
        return self.hyperparameter_defaults | {"recipe": "adaptive", "candidates": MAX_GRID_SIZE, "label": self.title}

    @property
    def settings(self) -> dict[str, Any]:
        return self.defaults | dict(self.overrides)

    @property
    def recipe(self) -> str:
        return str(self.overrides.get("recipe", "adaptive"))

    @property
    def grid(self) -> dict[str, list[Any]]:
        """The settings that list several values to search."""
        return {name: value for name, value in self.overrides.items() if isinstance(value, list)}

    @property
    def variant(self) -> str:
        """The overrides that distinguish this model from the catalog's, as text."""
        visible = {name: value for name, value in self.overrides.items() if name not in self.hidden_overrides}
        if "recipe" in visible:
            visible["recipe"] = self.recipe
        return format_settings(visible)

    @property
    def label(self) -> str:
        """The model's name in tables."""
        default = f"{self.title}, {self.variant}" if self.variant else self.title
        return str(self.overrides.get("label") or default)

    @property
    def is_network(self) -> bool:
        """Whether fitting is expected to give a Keras model, which a `Predictor` can hold."""
        return False

    @property
    def takes_epochs(self) -> bool:
        """Whether `epochs` is a setting of this package's training loop."""
        return self.is_network

    @property
    def modules(self) -> list[str]:
        """The modules whose source determines the model's results."""
        return [type(self).__module__]

    @property
    def files(self) -> list[Path]:
        """The user's source files, which must be sent to a cluster's workers."""
        return []

    def _check_callbacks(self, callbacks: Sequence[Any]) -> None:
        if not self.is_network:
            raise self.make_callback_error()
        runtime.start_keras()
        from ..training.callbacks import check_callbacks

        check_callbacks(callbacks)

    def _override(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, overrides={**self.overrides, **settings})

    def _fit_combination(self, settings: dict[str, Any], train: Dataset, seed: int) -> FittedModel:
        return self._override(settings).fit_candidate([(train, seed)], None)[0]

    def __repr__(self) -> str:
        return f"{self.name}[{format_settings(self.overrides)}]" if self.overrides else self.name


def _contains_code(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_contains_code, value))
    return not (value is None or isinstance(value, str | int | float))

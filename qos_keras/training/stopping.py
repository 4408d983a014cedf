"""An architecture's early-stopping rule, which converts a patience in steps to one in epochs."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from .config import TrainingConfig


@dataclass(frozen=True)
class StoppingRule:
    """A patience in steps, bounded in epochs. A plateau lasts a number of steps, so short epochs need more of them.

    Attributes:
        patience_steps: The steps without a new best validation error after which training stops.
        min_patience: The lower bound, in epochs.
        max_patience: The upper bound, in epochs.
        recipes: The recipes under which the rule was validated. Others keep their own patience.
        attributes: The attributes on which it was validated, or None for all.
    """

    patience_steps: int
    min_patience: int
    max_patience: int
    recipes: tuple[str, ...] = ("paper",)
    attributes: tuple[str, ...] | None = None

    def is_applicable(self, recipe: str, attribute: str) -> bool:
        """Return whether the rule covers this recipe and attribute."""
        return recipe in self.recipes and (self.attributes is None or attribute in self.attributes)

    def compute_patience(self, row_count: int, batch_size: int) -> int:
        """Compute the patience in epochs for a training set of `row_count` rows.

        >>> StoppingRule(12_000, 40, 200).compute_patience(38_400, 256)
        80
        """
        steps_per_epoch = max(math.ceil(row_count / batch_size), 1)
        return min(max(round(self.patience_steps / steps_per_epoch), self.min_patience), self.max_patience)

    def apply(self, config: TrainingConfig, row_count: int, fixed_fields: Collection[str]) -> TrainingConfig:
        """Set the patience of `config`, and allow at least twice as many epochs. Keep any of `fixed_fields`."""
        patience = self.compute_patience(row_count, config.batch_size)
        changes: dict[str, Any] = {"patience": patience, "epochs": max(config.epochs, 2 * patience)}
        return replace(config, **{name: value for name, value in changes.items() if name not in fixed_fields})

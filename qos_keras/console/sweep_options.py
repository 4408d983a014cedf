"""The options of the commands that run trials."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ..options import Protocol, RecipeName
from ..runtime import Device

if TYPE_CHECKING:
    from ..models.base import Model

Densities = Annotated[str | None, Option(metavar="0.05,0.1", help="The training fractions.")]
Runs = Annotated[int | None, Option(min=1, max=1000, help="The number of random splits for each density.")]
Protocols = Annotated[
    Protocol,
    Option(
        help="What a density is a fraction of: observed cells (paper), all cells (toolkit), ids (cold) or probes "
        "(forecast)."
    ),
]


@dataclass(frozen=True)
class SweepOptions:
    out: Annotated[
        Path | None, Option(metavar="DIR", file_okay=False, help="The output directory. Its stored trials are reused.")
    ] = None
    models: Annotated[
        list[str] | None,
        Option("--models", "--model", metavar="A,B[SETTING=VALUE],MODULE:FACTORY", help="See `qos models`."),
    ] = None
    densities: Densities = None
    runs: Runs = None
    epochs: Annotated[int | None, Option(min=1, max=10_000, help="A fixed epoch count, without early stopping.")] = None
    protocol: Protocols = "paper"
    recipe: Annotated[
        RecipeName | None,
        Option(
            help="The training hyperparameters: the papers', or adapted to the data.  "
            "[default: paper for qos-reproduce, else adaptive]"
        ),
    ] = None
    reference: Annotated[str | None, Option(metavar="MODEL", help="The baseline of the significance tests.")] = None
    jobs: Annotated[int | None, Option(min=1, max=1024, help="Worker processes.  [default: one per core]")] = None
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None
    device: Annotated[Device, Option(help="auto selects a GPU if one is available.")] = "auto"

    def parse_models(self) -> list[Model] | None:
        from ..evaluation.sweep import deduplicate_models
        from ..models.notation import split_top_level

        return deduplicate_models(name for text in self.models or () for name in split_top_level(text)) or None

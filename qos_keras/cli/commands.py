"""`qos fit | predict | rank | suggest | update | forget | info`, and the application that holds every command."""

import importlib
import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qos_keras as qk

from .. import runtime
from ..console.application import check_output_path, create_app
from ..console.parameters import Version, expand_option_groups
from ..errors import InputError
from ..io.atomic import write_atomically
from ..io.locking import lock_file
from ..options import Better, Format
from .data_options import Data, DataOptions, TableOptions
from .evaluate import evaluate, models, split
from .output import format_description, format_validation_report, write_table, write_text

log = logging.getLogger(__name__)
app = create_app(no_args_is_help=True)

Model = Annotated[Path, Argument(metavar="MODEL", exists=True, dir_okay=False, help="A file from `qos fit`.")]
ModelOut = Annotated[Path, Option(metavar="MODEL.keras", help="The file to write.")]
User = Annotated[str | None, Option(metavar="ID", help="Only this user.  [default: every user]")]
Quantiles = Annotated[str | None, Option(metavar="0.95,0.99", help="Add these quantiles of each pair.")]
Imports = Annotated[
    list[str] | None, Option("--import", metavar="MODULE", help="Import a module that registers custom layers.")
]
Among = Annotated[
    Path | None,
    Option(metavar="FILE", exists=True, dir_okay=False, allow_dash=True, help="The candidate services."),
]


@dataclass(frozen=True)
class OutputOptions:
    """The option group of the commands that write a table."""

    out: Annotated[Path | None, Option(metavar="FILE", help="The output file.  [default: standard output]")] = None
    table_format: Annotated[Format | None, Option("--format", help="[default: json for a .json file, else csv]")] = None

    def check_path(self, *inputs: Path | None) -> None:
        """Raise `InputError` if `--out` is not writable, is one of `inputs`, or has a model's suffix."""
        check_output_path(self.out, *inputs)
        if self.out and self.out.suffix == ".keras":
            raise InputError(
                f"--out {self.out} names a model, but this command writes a table. Name a .csv or .json file."
            )


@app.callback()
def accept_global_options(version: Version = False) -> None:
    """Predict the quality of services for pairs that were never measured."""


@app.command()
@expand_option_groups
def fit(
    data: Data,
    out: ModelOut,
    options: DataOptions,
    model: Annotated[
        str, Option(metavar="NAME[SETTING=VALUE]", help="Any Keras model: see `qos models`.")
    ] = "gcf-plus",
    better: Annotated[Better | None, Option(help="Which values rank first.  [default: lower for a duration]")] = None,
    epochs: Annotated[int | None, Option(min=1, max=10_000, help="Train exactly this many epochs.")] = None,
    seed: Annotated[int, Option(min=0, help="The random seed.")] = 0,
) -> None:
    """Train a model on measurements, and save it as one file."""
    _check_model_output(out, *data, options.users, options.services)
    if ":" not in model:  # a custom model, given as module:function, may need the optional libraries
        runtime.skip_optional_imports()
    predictor = qk.Predictor.fit(data, model=model, better=better, epochs=epochs, seed=seed, **vars(options))
    predictor.save(out)
    print(format_validation_report(predictor.model, predictor.held_out))
    log.info("Saved %s. It ranks %s values first.", out, predictor.better)


@app.command()
@expand_option_groups
def predict(
    model: Model,
    pairs: Annotated[
        Path,
        Argument(metavar="PAIRS", exists=True, dir_okay=False, allow_dash=True, help="A table of users and services."),
    ],
    output: OutputOptions,
    options: TableOptions,
    quantiles: Quantiles = None,
    columns: Annotated[str | None, Option(metavar="USER,SERVICE", help="The columns' names or positions.")] = None,
    imports: Imports = None,
) -> None:
    """Predict the current value of each pair."""
    output.check_path(model, pairs, options.users, options.services)
    table = _load_model(model, imports).predict(pairs, quantiles=quantiles or (), columns=columns, **vars(options))
    write_table([table], output.out, output.table_format)


@app.command()
@expand_option_groups
def rank(
    model: Model,
    output: OutputOptions,
    options: TableOptions,
    user: User = None,
    among: Among = None,
    top: Annotated[int | None, Option(min=1, metavar="N", help="Keep each user's best N services.")] = None,
    slo: Annotated[
        float | None, Option(metavar="VALUE", help="Rank by the probability of a success at least this good.")
    ] = None,
    quantiles: Quantiles = None,
    imports: Imports = None,
) -> None:
    """Rank services by the current expected cost of a call, best first."""
    output.check_path(model, among, options.users, options.services)
    chunks = _load_model(model, imports).rank_in_chunks(
        user, among=among, top=top, slo=slo, quantiles=quantiles or (), **vars(options)
    )
    write_table(chunks, output.out, output.table_format)


@app.command()
@expand_option_groups
def suggest(
    model: Model,
    output: OutputOptions,
    options: TableOptions,
    per_user: Annotated[int, Option(min=1, metavar="N", help="The number of pairs for each user.")] = 2,
    user: User = None,
    among: Among = None,
    imports: Imports = None,
) -> None:
    """List the pairs to probe next: those that would most improve the ranking."""
    output.check_path(model, among, options.users, options.services)
    table = _load_model(model, imports).suggest(user, per_user=per_user, among=among, **vars(options))
    write_table([table], output.out, output.table_format)


@app.command()
@expand_option_groups
def update(
    model: Model,
    data: Data,
    out: ModelOut,
    options: DataOptions,
    same_unit: Annotated[bool, Option("--same-unit", help="Accept values that appear to be in another unit.")] = False,
    events: Annotated[Path | None, Option(metavar="FILE", help="Write the change events, as JSON Lines.")] = None,
    imports: Imports = None,
) -> None:
    """Add later measurements and new ids, without the original data. --out may be MODEL."""
    _check_model_output(out, *data, options.users, options.services)
    check_output_path(events, model, out, *data, options.users, options.services, option="--events")
    if events and events.resolve() == out.resolve():
        raise InputError(f"--events and --out must name different files. Received: --events {events}.")
    with _edit_model(model, out, imports) as predictor:
        predictor.update(data, same_unit=same_unit, **vars(options))
    if events:
        write_text((json.dumps(event, ensure_ascii=False) + "\n" for event in predictor.events), events)


@app.command()
def forget(
    model: Model,
    out: ModelOut,
    user: Annotated[list[str] | None, Option(metavar="ID", help="A user to delete. Repeatable.")] = None,
    service: Annotated[list[str] | None, Option(metavar="ID", help="A service to delete. Repeatable.")] = None,
    imports: Imports = None,
) -> None:
    """Delete users or services, with their context and measurements. --out may be MODEL."""
    _check_model_output(out)
    if not (user or service):
        raise InputError("There is nothing to delete. Pass --user or --service.")
    with _edit_model(model, out, imports) as predictor:
        predictor.forget(users=user or (), services=service or ())


@app.command()
def info(
    model: Model,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot each pair's cost, as .png, .pdf or .svg.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    imports: Imports = None,
) -> None:
    """Show a model's data, settings, age and incidents, and whether it needs refitting."""
    check_output_path(plot, model, option="--plot")
    if plot and plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise InputError(f"--plot must end in .png, .pdf or .svg. Received: --plot {plot}.")
    predictor = _load_model(model, imports)
    description = predictor.describe()
    print(json.dumps(description, ensure_ascii=False) if as_json else format_description(description))
    if plot:
        from matplotlib.figure import Figure

        figure = Figure((8, 5), dpi=150, layout="constrained")
        predictor.plot(figure.subplots())
        with write_atomically(plot) as temporary_path:
            figure.savefig(temporary_path, format=plot.suffix[1:].lower())


for command in evaluate, split, models:
    app.command()(command)


def _load_model(path: Path, imports: list[str] | None) -> qk.Predictor:
    """Import the modules in `imports`, which may be in the working directory, and then load the model."""
    for name in imports or ():
        runtime.start_keras()
        sys.path.append(".")
        try:
            importlib.import_module(name)
        except (ImportError, TypeError, ValueError) as error:
            raise InputError(f"--import {name} failed: {error}.") from error
    return qk.Predictor.load(path)


@contextmanager
def _edit_model(path: Path, out: Path, imports: list[str] | None) -> Iterator[qk.Predictor]:
    """Load a model, and save it to `out` after the block. If that is the same file, hold its lock meanwhile."""
    with lock_file(out) if out.resolve() == path.resolve() else nullcontext():
        predictor = _load_model(path, imports)
        yield predictor
        predictor.save(out)
    log.info("Saved %s.", out)


def _check_model_output(out: Path, *inputs: Path | str | None) -> None:
    check_output_path(out, *inputs)
    if out.suffix != ".keras":
        raise InputError(f"--out must end in .keras. Received: --out {out}.")

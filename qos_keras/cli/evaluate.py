"""`qos evaluate`, `qos split` and `qos models`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import qos_keras as qk

from ..console.application import check_output_path
from ..console.completion import report_completion
from ..console.parameters import expand_option_groups
from ..console.sweep_options import Densities, Protocols, Runs, SweepOptions
from ..errors import InputError
from ..options import parse_fractions
from .data_options import Data, DataOptions

Auxiliary = Annotated[
    str | None,
    Option(metavar="NAME", help="A second attribute for the training pairs: rt or tp, or a column of a log."),
]


@expand_option_groups
def evaluate(
    data: Data,
    data_options: DataOptions,
    sweep: SweepOptions,
    outside: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=DIR", help="Also score DIR/predictions_<density>_<run>.csv, made for `qos split`'s files."
        ),
    ] = None,
    splits: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Use DIR/train_<name>_<run>.csv and test_<name>_<run>.csv, in place of random splits.",
        ),
    ] = None,
    auxiliary: Auxiliary = None,
    metric: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=MODULE:FUNCTION", help="Add a metric, which takes a DataFrame of predictions. Repeatable."
        ),
    ] = None,
    remove_outliers: Annotated[
        float | None,
        Option(metavar="FRACTION", help="Also score without the values that an isolation forest flags, such as 0.1."),
    ] = None,
    keep_predictions: Annotated[
        bool | None,
        Option(help="Store the test predictions, to add metrics without retraining.  [default: with --metric]"),
    ] = None,
) -> None:
    """Compare catalog models and custom models on the same splits of your measurements."""
    from ..evaluation import evaluate as library
    from ..evaluation.exchange import read_splits
    from ..evaluation.report import get_report_name
    from ..models.custom import import_callable

    densities = parse_fractions("densities", sweep.densities)
    directories = _parse_named_values("outside", "DIR", outside or ())
    import_paths = _parse_named_values("metric", "MODULE:FUNCTION", metric or ())
    metrics = {name: import_callable(import_path) for name, import_path in import_paths.items()}
    models = sweep.parse_models()
    dataset = qk.load(data, auxiliary=auxiliary, **vars(data_options))
    out = sweep.out or Path("results", f"{dataset.name}-{'custom' if splits else sweep.protocol}-evaluate")
    for name in library.list_output_files(out, with_report=True):
        check_output_path(out / name, *data, data_options.users, data_options.services)
    rows = library.evaluate(
        dataset,
        models,
        densities=densities or None,
        runs=sweep.runs,
        splits=read_splits(splits) if splits else None,
        protocol=sweep.protocol,
        recipe=sweep.recipe or "adaptive",
        epochs=sweep.epochs,
        metrics=metrics,
        remove_outliers=remove_outliers,
        keep_predictions=keep_predictions,
        reference=sweep.reference,
        outside=directories,
        out=out,
        report=True,
        jobs=sweep.jobs,
        device=sweep.device,
        scheduler=sweep.scheduler,
    )
    print((out / "table.md").read_text("utf-8"))
    report_completion(rows.attrs["failures"], out / get_report_name(out))


@expand_option_groups
def split(
    data: Data,
    data_options: DataOptions,
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="The output directory.")],
    densities: Densities = None,
    runs: Runs = None,
    protocol: Protocols = "paper",
    auxiliary: Auxiliary = None,
) -> None:
    """Write the splits that `qos evaluate` uses, as train_<density>_<run>.csv and test_<density>_<run>.csv."""
    from ..evaluation.evaluate import DENSITIES, RUNS
    from ..evaluation.exchange import write_splits
    from ..evaluation.sweep import Sweep

    splits = Sweep(protocol, runs or RUNS).make_splits(parse_fractions("densities", densities) or DENSITIES)
    write_splits(qk.load(data, auxiliary=auxiliary, **vars(data_options)), splits, out)


def models(name: Annotated[str | None, Argument(metavar="[NAME]", help="A model, or module:factory.")] = None) -> None:
    """List the models, or one model's settings and their defaults."""
    from ..models import listing

    print(listing.format_model_settings(name) if name else listing.format_model_list())


def _parse_named_values(option: str, metavar: str, texts: Sequence[str]) -> dict[str, str]:
    """Parse the occurrences of a repeatable NAME=VALUE option."""
    values = {name.strip(): value for name, _, value in (text.partition("=") for text in texts)}
    if len(values) < len(texts) or not all([*values, *values.values()]):
        raise InputError(
            f"--{option} takes NAME={metavar}, with a distinct NAME each time. Received: {' '.join(texts)}."
        )
    return values

"""Exchanging splits and importing predictions, so that a model in any framework can be compared."""

import logging
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from ..data.dataset import Dataset, TemporalTestSet
from ..data.time_slots import assign_slots
from ..errors import InputError
from ..io.export import format_csv, read_exported_csv
from ..io.manifest import check_replaceable, write_tracked_file
from ..io.queries import read_predictions
from ..models.precomputed import PrecomputedModel, align_predictions
from ..splitting.custom import SplitSets, SplitTables
from ..splitting.protocols import Split, is_split_by_time, summarize_dataset
from ..splitting.splits import apply_split, check_protocol, compute_training_size, describe_population
from .tables import format_percent
from .trial import Trial

log = logging.getLogger(__name__)


def write_splits(data: Dataset, splits: Sequence[Split], output_directory: Path) -> None:
    """Write each split's training and test set as CSV, and the context of users and services if there is any."""
    protocol = splits[0].protocol
    check_protocol(data, protocol)
    parts = ("train", "test", "seen") if protocol == "forecast" else ("train", "test")
    if infeasible := [split for split in splits if not compute_training_size(summarize_dataset(data), split)]:
        raise InputError(
            f"{describe_population(data, protocol)} cannot supply a density of {format_percent(infeasible[0].density)}."
        )
    contexts = {side: table for side, table in (("user", data.users), ("service", data.services)) if table.shape[1]}
    check_replaceable(output_directory, [split.format_file_name(part) for part in parts for split in splits])
    check_replaceable(output_directory, [f"{side}s.csv" for side in contexts])
    for split in splits:
        for name, table in zip(parts, _tabulate_split(data, split), strict=True):
            write_tracked_file(output_directory, split.format_file_name(name), format_csv(table))
    for side, context in contexts.items():
        write_tracked_file(output_directory, f"{side}s.csv", format_csv(context.rename_axis(side).reset_index()))
    log.info("Wrote %d split(s) to %s.", len(splits), output_directory)


def _tabulate_split(data: Dataset, split: Split) -> list[pd.DataFrame]:
    """Return the training and test tables. A forecast adds the later probes that are seen, and a `slot` column."""
    train, test = apply_split(data, split)
    if not (isinstance(test, TemporalTestSet) and test.forecast):
        return [train.frame(), test.frame()]
    tables = train.frame(), test.frame(), test.tabulate_probes(test.forecast.seen)
    return [table.assign(slot=assign_slots(table.time.to_numpy(), data.slot_starts)) for table in tables]


def read_splits(directory: Path) -> dict[str, list[SplitTables]]:
    """Read each `train_<name>_<run>.csv` in `directory` with its `test_<name>_<run>.csv`, for `evaluate`'s `splits`."""
    matches = [re.fullmatch(r"(?:train|test)_(.+)_(0|[1-9]\d*)\.csv", path.name) for path in directory.iterdir()]
    last_runs: dict[str, int] = {}
    for match in filter(None, matches):
        last_runs[match[1]] = max(int(match[2]), last_runs.get(match[1], 0))
    if not last_runs:
        raise InputError(f"{directory} holds no file that is named like train_<name>_0.csv.")
    has_numeric_names = all(re.fullmatch(r"\d+(\.\d+)?", name) for name in last_runs)

    def read_table(part: str, name: str, run: int) -> pd.DataFrame:
        path = directory / f"{part}_{name}_{run}.csv"
        try:
            return read_exported_csv(path)
        except ValueError as error:
            raise InputError(f"{path} is not a comma-separated UTF-8 file with a header: {error}") from error

    return {
        name: [(read_table("train", name, run), read_table("test", name, run)) for run in range(last_runs[name] + 1)]
        for name in sorted(last_runs, key=float if has_numeric_names else str)
    }


def make_precomputed_trials(
    data: Dataset, splits: Sequence[Split], directories: Mapping[str, Path], custom_sets: Mapping[Any, SplitSets]
) -> list[Trial]:
    """Make a trial for each directory and split. Validate every file now, before any model trains."""
    trials, summary = [], summarize_dataset(data)
    for (name, directory), split in product(directories.items(), splits):
        if compute_training_size(summary, split):
            path = directory / split.format_file_name("predictions")
            table = read_predictions(path, is_split_by_time(data, split.protocol))
            _, test = custom_sets.get(split) or apply_split(data, split)
            model = PrecomputedModel(name=name, title=name, predictions=align_predictions(table, test, str(path)))
            trials.append(Trial(summary, split, model))
    return trials

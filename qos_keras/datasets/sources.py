"""Convert what a user passes as DATA to a dataset."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from ..data.context import merge_context
from ..data.dataset import Dataset
from ..data.features import CONTEXT, fit_feature_encoders
from ..data.ids import format_count, format_sample
from ..errors import InputError, format_option
from ..io.direction import check_not_throughput
from ..io.formats import Tabular, to_path
from ..io.logs import read_logs
from ..io.matrices import read_matrix
from ..io.queries import read_contexts
from ..io.streams import STANDARD_INPUT
from ..io.suffixes import list_log_files
from ..io.times import format_time_span
from ..options import NO_TIME, Better, ReadOptions
from .simulator import simulate
from .temporal_simulator import simulate_slots
from .wsdream import is_wsdream, read_wsdream
from .wsdream2 import is_wsdream2, read_wsdream2

log = logging.getLogger(__name__)

Data = Tabular | Sequence[Tabular] | Dataset


def load(
    data: Data,
    options: ReadOptions,
    users: Tabular | None = None,
    services: Tabular | None = None,
    fit_options: ReadOptions | None = None,
    better: Better | None = None,
) -> Dataset:
    """Read measurements and their context, as `qos_keras.load` documents.

    For an update, `fit_options` are the options that it inherits. `better` is the direction, if the user gave one.
    """
    if isinstance(data, Dataset):
        names = "columns", "user_id", "ok", "where", "zeros", "repeats", "time", "time_format", "timeout"
        _reject_options(options, names, "This dataset has been read already")
        dataset = replace(data, attribute=options.attribute or data.attribute)
    else:
        if fit_options and fit_options.timeout and not options.timeout:
            log.info("Applying %s, as before.", format_option("timeout", fit_options.timeout))
            options = replace(options, timeout=fit_options.timeout)
        sources = list(data) if isinstance(data, list | tuple) else [data]
        dataset = _read_sources(sources, options, [users, services], fit_options, better)
        if options.timeout:
            dataset = _apply_timeout(dataset, options, better, is_update=fit_options is not None)
        _log_probe_counts(dataset)

    id_tables, coverage = {"users": dataset.users, "services": dataset.services}, {}
    for side, context in read_contexts(dataset, users, services, options).items():
        ids = id_tables[side].index
        listed_count = int(ids.isin(context.index).sum())
        if len(ids) and not listed_count:
            raise InputError(f"The table of {side} lists none of the data's ids, such as {ids[0]!r}.")
        coverage[side] = f"{listed_count:,} of {len(ids):,} {side}"
        id_tables[side] = merge_context(id_tables[side], context)
    dataset = dataset.replace_ids(**id_tables)
    if coverage or not isinstance(data, Dataset):  # an update's context is used as the fit's was
        encoders = fit_feature_encoders(dataset.observations, () if fit_options else CONTEXT)
        for (side, table), encoder in zip(id_tables.items(), encoders, strict=True):
            uses = [name if fit_options else f"{name} ({encoder.describe_field(name)})" for name in map(str, table)]
            if uses:
                log.info(f"Context for {coverage.get(side, side)}, with the fields: {', '.join(uses)}.")
    return dataset


def load_wsdream(data: str, attribute: str) -> Dataset:
    """Load dataset#1 or #2, from a path or as `wsdream` or `wsdream2`, or `simulated[:USERSxSERVICES[xSLOTS]]`."""
    return _read_named_dataset(data, ReadOptions.from_keywords({"attribute": attribute}))


def _reject_options(options: ReadOptions, names: Sequence[str], reason: str) -> None:
    for name in names:
        if getattr(options, name) not in (None, (), NO_TIME):
            raise InputError(f"{reason}. Leave out {format_option(name, getattr(options, name))}.")


def _apply_timeout(dataset: Dataset, options: ReadOptions, better: Better | None, is_update: bool) -> Dataset:
    """Validate the timeout, and apply it to a matrix, whose cells are one probe each. A log has had it applied."""
    timeout = options.timeout
    if "higher" in (better, dataset.better):
        _reject_options(options, ["timeout"], "A timeout makes high values failures, so it is not for throughput")
    if dataset.probes is None:
        is_failure = dataset.pairs.value >= timeout
        values, counts = np.where(is_failure, np.nan, dataset.pairs.value), np.ones(len(is_failure), "int64")
        pairs = replace(dataset.pairs, value=values, probe_count=counts, failure_count=is_failure.astype("int32"))
        dataset = replace(dataset, pairs=pairs, timeout=timeout, read_options=ReadOptions(timeout=timeout))
    if len(dataset.pairs) and not len(dataset) and not is_update:
        raise InputError(f"No probe is within {format_option('timeout', timeout)}. Give it in the unit of the values.")
    return dataset


def _log_probe_counts(dataset: Dataset) -> None:
    pairs = dataset.pairs
    if pairs.probe_count is None or pairs.failure_count is None:
        return
    if dataset.origin != "table" and dataset.has_time and len(times := dataset.timed_probes[1]):
        log.info("The time is the slot, %s.", format_time_span(times, is_dated=False))
    suffix = f", counting values of {dataset.timeout:g} or more" if dataset.timeout else ""
    log.info(
        f"{format_count(pairs.probe_count.sum(), 'probes')} of {format_count(len(pairs), 'pairs')} "
        f"({format_count(len(pairs.users), 'users')}, {format_count(len(pairs.services), 'services')}); "
        f"{format_count(pairs.failure_count.sum(), 'probes')} failed{suffix}."
    )


def _is_named_dataset(path: Path, options: ReadOptions) -> bool:
    """Test for WS-DREAM, or a name that is no file. With `columns`, a file of dataset#2 is a log like any other."""
    if not path.exists() or is_wsdream(path):
        return path != STANDARD_INPUT
    return options.columns is None and options.layout == "long" and is_wsdream2(path)


def _read_named_dataset(data: str, options: ReadOptions) -> Dataset:
    attribute, path, name = options.attribute or "rt", Path(data), None
    match = re.fullmatch(r"simulated(?::([1-9]\d*)x([1-9]\d*)(?:x([1-9]\d*))?)?", data)
    if not (match or path.exists() or data in ("wsdream", "wsdream2")):
        raise InputError(f"There is no file or directory {data}.")
    _reject_options(
        options, ["ok", "where", "user_id"], "That option is for the rows of a log, not WS-DREAM or a simulation"
    )
    if match:
        log.info("The %s values are simulated, not measured.", attribute)
        sizes = [int(size) for size in match.groups() if size]
        if match[3]:
            return simulate_slots(*sizes, attribute=attribute, options=options)
        _reject_options(options, ["time", "time_format"], f"Unlike simulated:USERSxSERVICESxSLOTS, {data} has no time")
        return simulate(*sizes, attribute=attribute)
    if not path.exists():
        from .download import download_archive  # its libraries are slow to import

        path, name = download_archive(2 if data == "wsdream2" else 1), data
    if name == "wsdream2" or (not is_wsdream(path) and is_wsdream2(path)):
        return read_wsdream2(path, options, name)
    _reject_options(options, ["time", "time_format"], "WS-DREAM's dataset#1 has no time")
    return read_wsdream(path, attribute, name)


def _read_sources(
    sources: list, options: ReadOptions, contexts: list, fit_options: ReadOptions | None, better: Better | None
) -> Dataset:
    if not sources:
        raise InputError("There is no data to read: the list is empty.")
    paths = [to_path(source) for source in sources if not isinstance(source, pd.DataFrame)]
    for path in paths:
        if _is_named_dataset(path, options):
            if len(sources) == 1:
                return _read_named_dataset(str(path), options)
            cause = "is WS-DREAM, which cannot be joined to other data" if path.exists() else "does not exist"
            raise InputError(f"{path} {cause}.")
    file_name = Path(os.path.abspath(paths[0])).name if paths and paths[0] != STANDARD_INPUT else "table"
    name, tables = file_name.split(".")[0] or file_name, _expand_directories(sources, contexts)
    if options.layout == "long":
        dataset = read_logs(tables, name, options, fit_options)
    elif len(tables) == 1:
        _reject_options(options, ["ok", "where", "user_id", "time", "time_format"], "A matrix has no time or rules")
        dataset = read_matrix(tables[0], name, options)
    else:
        raise InputError(f"{format_option('layout', 'matrix')} reads one file. Received: {len(tables)}.")
    if options.attribute is None and better is None:
        file_names = [to_path(table).name for table in tables if not isinstance(table, pd.DataFrame)]
        check_not_throughput([*file_names, *((dataset.read_options and dataset.read_options.columns) or ())[2:]])
    return dataset


def _expand_directories(sources: list[Tabular], contexts: list[Tabular | None]) -> list[Tabular]:
    """Replace each directory with its logs, except those that are given as `contexts`."""
    context_paths = {Path(table).resolve() for table in contexts if isinstance(table, str | os.PathLike)}
    tables: list[Tabular] = []
    for source in sources:
        if isinstance(source, pd.DataFrame) or not (directory := to_path(source)).is_dir():
            tables.append(source)
            continue
        logs = [path for path in list_log_files(directory) if path.resolve() not in context_paths]
        if any(map(is_wsdream2, logs)):
            raise InputError(f"{directory} is dataset#2. Leave out {format_option('columns')}, or pass its file.")
        if not logs:
            raise InputError(f"{directory} holds neither WS-DREAM's matrices nor a log with a suffix such as .csv.")
        log.info("Reading %s from %s.", format_sample([path.name for path in logs]), directory)
        others = set(directory.glob("[!.]*")) - set(logs)
        if skipped := sorted(path.name for path in others if path.resolve() not in context_paths):
            log.warning("Not read, as their names are not those of logs: %s.", format_sample(skipped))
        tables += logs
    paths = pd.Index([os.path.realpath(table) for table in tables if not isinstance(table, pd.DataFrame)])
    if paths.has_duplicates:
        raise InputError(f"{paths[paths.duplicated()][0]} is given twice, and its probes would count double.")
    return tables

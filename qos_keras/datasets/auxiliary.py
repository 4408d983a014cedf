"""Read a second attribute of a dataset's pairs, which only training sets keep."""

import logging
from dataclasses import replace

from ..data.dataset import Dataset
from ..errors import InputError, format_option
from ..io.streams import STANDARD_INPUT
from ..options import NO_TIME, ReadOptions
from . import sources

log = logging.getLogger(__name__)

_RESERVED_NAMES = ("user", "service", "time", "value", "prediction")


def load_auxiliary(dataset: Dataset, data: sources.Data, options: ReadOptions, name: str) -> Dataset:
    """Read `data` again for the attribute `name`, and add its values to the pairs of `dataset`.

    Args:
        dataset: The result of reading `data` with `options`.
        data: The source.
        options: The reading options.
        name: The other attribute of WS-DREAM or of the simulator, or a column of a log.
    """
    option = format_option("auxiliary", name)
    if not isinstance(name, str) or not name.strip() or name in _RESERVED_NAMES:
        raise InputError(f"auxiliary must be a name other than {', '.join(_RESERVED_NAMES)}. Received: {option}.")
    all_sources = data if isinstance(data, list | tuple) else [data]
    if any(isinstance(source, Dataset) or str(source) == str(STANDARD_INPUT) for source in all_sources):
        raise InputError(f"{option} reads the data a second time, so it needs a file, a DataFrame or WS-DREAM.")

    other = sources.load(data, _make_read_options(dataset, options, name))
    values = other.pairs.look_up(other.pairs.value, dataset.pairs)
    measured_count = int(((values >= 0) & (dataset.pairs.value >= 0)).sum())
    if not measured_count:
        raise InputError(f"{option} has no value for any measured pair of {dataset.name}.")
    log.info(f"{measured_count:,} of {len(dataset):,} pairs have the auxiliary attribute {name}.")
    return replace(dataset, pairs=replace(dataset.pairs, auxiliary={name: values}))


def _make_read_options(dataset: Dataset, options: ReadOptions, name: str) -> ReadOptions:
    """Make the options that read `name` in place of the values. The timeout is in another unit, so it is dropped."""
    option = format_option("auxiliary", name)
    if dataset.origin != "table":
        other_attribute = "tp" if dataset.attribute == "rt" else "rt"
        if name != other_attribute:
            raise InputError(f"The other attribute of {dataset.name} is {other_attribute}. Received: {option}.")
        return replace(options, attribute=other_attribute, timeout=None)  # type: ignore[arg-type]
    columns = dataset.read_options and dataset.read_options.columns
    if not columns or name in columns:
        raise InputError(f"auxiliary must be a further column of a log, and not of a matrix. Received: {option}.")
    id_columns = columns[1:2] if options.user_id else columns[:2]
    # Any attribute turns off the check for a throughput column's name. The direction is not used.
    return replace(options, columns=(*id_columns, name), attribute="tp", timeout=None, time=NO_TIME, time_format=None)

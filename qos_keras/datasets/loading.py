"""The public function that reads measurements."""

import logging
from typing import Unpack

from ..data.dataset import Dataset
from ..errors import format_option
from ..io.direction import find_undirected_name
from ..io.formats import Tabular
from ..options import ReadKeywords, ReadOptions
from . import sources
from .auxiliary import load_auxiliary

log = logging.getLogger(__name__)


def load(
    data: sources.Data,
    *,
    users: Tabular | None = None,
    services: Tabular | None = None,
    auxiliary: str | None = None,
    **options: Unpack[ReadKeywords],
) -> Dataset:
    """Read measurements as the `qos` commands do.

    Args:
        data: A DataFrame, a file, a list of them, a directory of logs, "-" for standard input, or WS-DREAM.
        users: A table of user ids and their context.
        services: A table of service ids and their context.
        auxiliary: A second attribute, which training sets get as a column and test sets never do: the other one of
            WS-DREAM, or a further column of a log.
        **options: The reading options, such as `columns`, `ok` and `time`. `ReadOptions` describes each.

    Returns:
        The dataset. Its `frame()` has a row for each measured pair.

    >>> import pandas as pd
    >>> log = pd.DataFrame({"client": "paris", "url": "a", "ms": [20, 30, 1], "status": [200, 200, 503]})
    >>> load(log, columns="client,url,ms", ok="status=200").frame().values.tolist()
    [['paris', 'a', 25.0]]
    """
    read_options = ReadOptions.from_keywords(options)
    dataset = sources.load(data, read_options, users, services)
    if name := find_undirected_name(dataset):
        option = format_option("attribute", "tp")
        log.warning("Evaluation ranks lower values of %r first. If higher ones are better, pass %s.", name, option)
    return dataset if auxiliary is None else load_auxiliary(dataset, data, read_options, auxiliary)

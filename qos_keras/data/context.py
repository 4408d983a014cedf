"""Context: the attributes of users and services, such as their country or network."""

import pandas as pd


def merge_context(current: pd.DataFrame, update: pd.DataFrame) -> pd.DataFrame:
    """Append the new ids and columns of `update` to `current`. Where both have a value, `update` takes precedence."""
    ids = current.index.append(update.index.difference(current.index)).rename(None)
    columns = list(dict.fromkeys([*current.columns, *update.columns]))
    current_values = current.reindex(ids, columns=columns).astype("str")
    return update.reindex(ids, columns=columns).astype("str").fillna(current_values)

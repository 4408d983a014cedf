"""Upgrading the results of earlier releases."""

import pandas as pd

from ..models.registry import get_title


def add_labels(results: pd.DataFrame) -> pd.DataFrame:
    """Return `results` with a variant and a label in every row. Release 1.1.0 wrote no `label` column."""
    rows = results.assign(variant=results.variant.astype("str").fillna(""))
    if "label" not in rows:
        rows["label"] = [
            f"{get_title(model)}, {variant}" if variant else get_title(model)
            for model, variant in zip(rows.model, rows.variant, strict=True)
        ]
    return rows

"""Write tables as CSV that a spreadsheet cannot run as formulas, and read them back."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..data.ids import escape_formula, unescape_formula
from .manifest import check_replaceable, write_tracked_file

RESULTS_NAME = "results.csv"


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Format `table` as CSV, with formulas escaped and carriage returns quoted.

    >>> format_csv(pd.DataFrame({"id": ["=1+1", "a\\rb"]}))
    'id\\n\\'=1+1\\n"a\\rb"\\n'
    """
    # `DataFrame.to_csv` takes five times as long, which is most of the time of a large ranking.
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        fields = list(pool.map(_format_column, [column for _, column in table.items()]))
    lines = pc.binary_join_element_wise(*fields, ",", null_handling="replace").to_pylist()
    if header:
        lines.insert(0, ",".join(_quote_text(escape_formula(str(name))) for name in table.columns))
    return "\n".join([*lines, ""])


def _format_column(column: pd.Series) -> pa.Array:
    """Format each value as a CSV field, or as null if it is missing."""
    if column.dtype.kind == "f":
        texts = pa.array(column, from_pandas=True).cast("string")
        is_integral = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
        return pc.if_else(is_integral, pc.binary_join_element_wise(texts, "0", "."), texts)
    codes, values = pd.factorize(column)
    texts = [str(value) if column.dtype.kind in "biu" else _quote_text(escape_formula(str(value))) for value in values]
    return pa.array(texts, "string").take(pa.array(codes, mask=codes < 0))


def _quote_text(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


def read_exported_csv(source: Path | io.StringIO) -> pd.DataFrame:
    """Read the output of `format_csv` as strings, with formulas unescaped. An empty cell becomes NaN."""
    table = pd.read_csv(source, dtype=str, keep_default_na=False, na_values=[""])
    return table.rename(columns=unescape_formula).map(unescape_formula, na_action="ignore")


def write_results(directory: Path, rows: pd.DataFrame) -> None:
    """Replace one command's rows in `directory`'s results.csv, and keep the other command's.

    Args:
        directory: An output directory, which `qos evaluate` and `qos-reproduce` may share.
        rows: All rows of one command. Those of `qos-reproduce` have a `target` column; those of `qos evaluate` do not.
    """
    check_replaceable(directory, [RESULTS_NAME])
    content = format_csv(rows)
    if (directory / RESULTS_NAME).is_file():
        stored = read_exported_csv(directory / RESULTS_NAME)
        has_target = stored.reindex(columns=["target"]).target.notna()
        retained = stored[has_target != ("target" in rows)]
        if len(retained):
            # Merged as strings, so that missing columns turn no integer into a float.
            content = format_csv(pd.concat([read_exported_csv(io.StringIO(content)), retained]))
    write_tracked_file(directory, RESULTS_NAME, content)

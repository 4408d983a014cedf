"""Read a sheet of a workbook."""

import io
import logging
import math
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa

from ..data.ids import format_sample
from ..data.limits import MAX_BYTES, MAX_ROWS, check_limit
from ..errors import InputError, format_option
from ..options import ReadOptions
from .raw_batches import RawBatch
from .streams import wrap_read_errors
from .values import format_cell

log = logging.getLogger(__name__)

_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_UNCACHED_FORMULA = re.compile(rb'(<c r="\w+")(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>')
_FORMULA_ERROR = rb'\1 t="inlineStr"><is><t>#UNCALCULATED!</t></is></c>'
_MAX_SPARSE_AREA = 500_000  # cells, of a sheet of which under 5% are filled


def read_workbook(path: Path, options: ReadOptions, min_width: int, is_main: bool) -> Iterator[RawBatch]:
    """Read the only sheet that can hold a table of `min_width` columns, or `options.sheet` if the table `is_main`."""
    import python_calamine

    with wrap_read_errors(path, python_calamine.CalamineError, RuntimeError):
        workbook = python_calamine.load_workbook(_prepare_workbook(path))
        names = [name for name in workbook.sheet_names if not is_main or options.sheet in (None, name)]
        if not names:
            option = format_option("sheet", options.sheet)
            raise InputError(f"{option}: {path} has only the sheets {format_sample(workbook.sheet_names)}.")
        has_merges = path.suffix.lower() != ".ods"
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=has_merges) for name in names]
    sheets = [sheet for sheet in sheets if sheet.height]
    large_sheets = [sheet for sheet in sheets if sheet.width >= min_width and sheet.height > 1]
    if len(sheets) > len(large_sheets) == 1:
        log.info("Reading the sheet %r of %s. The others are too small to be the table.", large_sheets[0].name, path)
        sheets = large_sheets
    if len(sheets) > 1:
        raise InputError(
            f"{path} has several sheets: {format_sample([sheet.name for sheet in sheets])}. Name the one with the "
            f"measurements with {format_option('sheet')}, and save any other table as a file of its own."
        )
    for sheet in sheets:
        check_limit(math.prod(last + 1 for last in sheet.end or ()), MAX_ROWS, f"cells in {path}")
        rows: list[list] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():  # an id may be merged down a column
            if left == right < len(rows[0]):
                for row in rows[top + 1 : bottom + 1]:
                    row[left] = rows[top][left]
        # An error becomes its `value`, such as "#DIV/0!", as in an export to CSV.
        texts = [[format_cell(getattr(cell, "value", cell), options.decimal) for cell in row] for row in rows]
        columns = [pa.array(cells, pa.large_string()) for cells in zip(*texts, strict=True)]
        table = pa.table(columns, list(map(str, range(len(columns)))))
        yield RawBatch(table, pd.RangeIndex(1, len(rows) + 1, name=f"{path}, row"))


def _prepare_workbook(path: Path) -> io.BytesIO:
    """Copy a workbook for calamine, which allocates a sheet's whole area and reads uncalculated formulas as empty."""
    if not zipfile.is_zipfile(path) or path.suffix.lower() == ".xls":
        return io.BytesIO(path.read_bytes())
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(copy := io.BytesIO(), "w") as output:
        check_limit(sum(member.file_size for member in archive.infolist()), MAX_BYTES, f"unpacked bytes in {path}")
        for name in archive.namelist():
            content = archive.read(name)
            if name.startswith("xl/worksheets/") and (cells := _FILLED_CELL.findall(content)):
                letters = max({letters for letters, _ in cells}, key=lambda letters: (len(letters), letters)).decode()
                width = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))
                if width * (height := int(cells[-1][1])) > max(_MAX_SPARSE_AREA, 20 * len(cells)):
                    raise InputError(f"{path} reaches to cell {letters}{height}. Delete the stray cells.")
                content = _UNCACHED_FORMULA.sub(_FORMULA_ERROR, content)
            output.writestr(name, content)
    return io.BytesIO(copy.getvalue())

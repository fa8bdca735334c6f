"""One sheet of a workbook."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.base.text import listing
from weightdecay.tables.cells.lexicon import spell
from weightdecay.tables.read.formats.frames import FrameFile
from weightdecay.tables.read.header import find_header
from weightdecay.tables.read.names import name_key
from weightdecay.tables.read.options import ReadOptions

MAX_WORKBOOK_BYTES = 300 * 10**6
MAX_SHEET_CELLS = 10**8
_HEAD_ROWS = 100


def open_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> FrameFile:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_WORKBOOK_BYTES // 10**6} MB for a workbook. Save it as CSV."
        )
    try:
        with CalamineWorkbook.from_path(path) as book:
            rows = _rows(_choose_sheet(book, path, wanted, options.sheet), path)
    except CalamineError as error:
        raise InputError(f"{path} can't be read as a workbook ({error}). If it is text, name it .csv.") from error
    spelt = ((number, [spell(cell).strip() for cell in row]) for number, row in enumerate(rows, 1))
    records = list(islice((record for record in spelt if any(record[1])), _HEAD_ROWS))
    if not records:
        raise InputError(f"{path} is empty.")
    header = find_header(records, wanted, options.header_row, str(path))
    cells = np.array(rows[header.last_line :], object).reshape(-1, len(rows[0]))
    cells[cells == ""] = None
    return FrameFile(pd.DataFrame(cells, dtype=object), str(path), header.last_line + 1, header)


def _rows(sheet: Any, path: Path) -> list[list[Any]]:
    """A cell that is merged downwards holds for each of its rows."""
    if (sheet.end[0] + 1) * (sheet.end[1] + 1) > MAX_SHEET_CELLS:
        raise InputError(f"{path}: the sheet spans over {MAX_SHEET_CELLS:,} cells, which is the limit. Save it as CSV.")
    rows = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, last_column) in [] if path.suffix.lower() == ".ods" else sheet.merged_cell_ranges:
        if column == last_column < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[column] = rows[top][column]
    return rows


def _choose_sheet(book: Any, path: Path, wanted: Sequence[str], asked: str | None) -> Any:
    names = book.sheet_names
    if asked is not None:
        names = [name for name in names if name == asked] or [n for n in names if name_key(n) == name_key(str(asked))]
        if not names:
            raise InputError(f"{path} has no sheet {asked!r}. Its sheets are {listing(book.sheet_names)}.")
    sheets = [
        sheet
        for sheet in (book.get_sheet_by_name(name, load_merged_cells=path.suffix.lower() != ".ods") for name in names)
        if sheet.height
    ]
    if len(sheets) > 1 and wanted:

        def has_column(sheet: Any) -> bool:
            return any(
                name_key(str(cell)) == name_key(wanted[0]) for row in islice(sheet.iter_rows(), 40) for cell in row
            )

        sheets = list(filter(has_column, sheets)) or sheets
    if not sheets:
        raise InputError(f"{path} is empty.")
    if len(sheets) > 1:
        raise InputError(f"{path} has several sheets ({listing([s.name for s in sheets])}). Choose one with `sheet=`.")
    return sheets[0]

"""Tables whose cells have types already: workbooks, Parquet files and DataFrames."""

import csv
import io
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from weightdecay.base.errors import InputError, needs_extra
from weightdecay.base.text import listing
from weightdecay.data.arrays import slices
from weightdecay.tables.block import Block, spell, to_block
from weightdecay.tables.delimited import DelimitedFile
from weightdecay.tables.dialect import ReadOptions
from weightdecay.tables.names import name_key, tidy_names

MAX_WORKBOOK_BYTES = 300 * 10**6
MAX_SHEET_CELLS = 10**8
PIECE_CELLS = 2**21


def open_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> DelimitedFile:
    """A sheet is written out as CSV, so that titles, blank rows and typed-in numbers are read by the same rules."""
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} is over the limit of {MAX_WORKBOOK_BYTES // 10**6} MB for a workbook. Save it as CSV."
        )
    decimal = options.decimal or "."
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = _choose_sheet(book, path, wanted, options.sheet)
            text = io.StringIO()
            csv.writer(text).writerows([_cell(value, decimal) for value in row] for row in _rows(sheet, path))
    except CalamineError as error:
        raise InputError(f"{path} can't be read as a workbook ({error}). If it is text, name it .csv.") from error
    return DelimitedFile(path, wanted, replace(options, separator=",", encoding=None, decimal=decimal), text.getvalue())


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


def _cell(value: Any, decimal: str) -> Any:
    if isinstance(value, time):
        value = timedelta(hours=value.hour, minutes=value.minute, seconds=value.second)
    value = value.total_seconds() if isinstance(value, timedelta) else value
    return spell(value).replace(".", decimal) if isinstance(value, float) else value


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
        raise InputError(f"{path} has several sheets ({listing([s.name for s in sheets])}). Choose one with --sheet.")
    return sheets[0]


@dataclass(frozen=True, eq=False)
class FramePiece:
    source: str
    names: list[str]
    first_row: int
    decimal: str
    frame: pd.DataFrame

    def read(self, as_text: Collection[str]) -> Block:
        return to_block(self.frame, self.names, as_text, self.source, self.first_row, self.decimal)


class Frame:
    is_seekable = False

    def __init__(self, frame: pd.DataFrame, options: ReadOptions) -> None:
        self._decimal = options.decimal or "."
        self._frame, self.source = frame, "The DataFrame"
        self.names = tidy_names(frame.columns, self.source)

    def pieces(self) -> Iterator[FramePiece]:
        for rows in slices(len(self._frame), max(PIECE_CELLS // max(len(self.names), 1), 1024)):
            yield FramePiece(self.source, self.names, rows.start, self._decimal, self._frame.iloc[rows])


def _parquet(path: Path) -> Any:
    with needs_extra("parquet", "Reading Parquet"):
        from pyarrow import ArrowException, parquet
    try:
        return parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
    except ArrowException as error:
        raise InputError(f"{path} can't be read as Parquet: {error}") from error


@dataclass(frozen=True)
class RowGroups:
    source: str
    names: list[str]
    first_row: int
    decimal: str
    path: Path
    groups: list[int]

    def read(self, as_text: Collection[str]) -> Block:
        with _parquet(self.path) as file:
            frame = _to_frame(file.read_row_groups(self.groups, use_threads=False))
        return to_block(frame, self.names, as_text, self.source, self.first_row, self.decimal)


def _to_frame(table: Any) -> pd.DataFrame:
    """Long integers with gaps would otherwise turn to floats, and identifiers lose their last digits."""
    exact = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    gappy = any(column.null_count and str(column.type) in exact for column in table.columns)
    mapper = (lambda kind: exact.get(str(kind))) if gappy else None
    return table.to_pandas(ignore_metadata=True, date_as_object=False, use_threads=False, types_mapper=mapper)


class ParquetFile:
    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._decimal = options.decimal or "."
        self._path, self.source = path.absolute(), str(path)
        with _parquet(path) as file:
            self.names = tidy_names(file.schema_arrow.names, self.source)
            self._sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        self._rows = max(PIECE_CELLS // max(len(self.names), 1), 1024)
        self.is_seekable = max(self._sizes, default=0) <= 2 * self._rows

    def likely_rows(self) -> int:
        return sum(self._sizes)

    def pieces(self, whole_groups: bool = False) -> Iterator[RowGroups | FramePiece]:
        row = 1
        if self.is_seekable or whole_groups:
            for run in slices(len(self._sizes), self._rows // max([1, *self._sizes])):
                yield RowGroups(
                    self.source, self.names, row, self._decimal, self._path, list(range(run.start, run.stop))
                )
                row += sum(self._sizes[run])
            return
        with _parquet(self._path) as file:  # a large row group is streamed, not held
            for batch in file.iter_batches(self._rows):
                yield FramePiece(self.source, self.names, row, self._decimal, _to_frame(batch))
                row += len(batch)

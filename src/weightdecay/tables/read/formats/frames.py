"""Tables whose cells have types already: DataFrames, Arrow tables and Parquet files."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError, needs_extra
from weightdecay.data.arrays import slices
from weightdecay.tables.read.block import Block, to_block
from weightdecay.tables.read.formats.source import TableFile
from weightdecay.tables.read.header import Header
from weightdecay.tables.read.names import tidy_names


def _rows_per_piece(cells: int, n_columns: int) -> int:
    """A piece of a wide table needs enough rows to pay for its columns."""
    return max(cells // max(n_columns, 1), min(cells // 2048, 1024), 1)


@dataclass(frozen=True, eq=False)
class FramePiece:
    source: str
    names: list[str]
    first_row: int
    frame: pd.DataFrame
    skips_blanks: bool = False

    def read(self, as_text: Collection[str], skipped: Collection[int]) -> Block:
        frame, rows = self.frame, self.first_row + np.arange(len(self.frame))
        if (is_skipped := np.isin(rows, list(skipped))).any():
            frame, rows = frame[~is_skipped], rows[~is_skipped]
        if (frame.dtypes == np.dtype(object)).any():
            frame = _typed(frame, [name in as_text for name in self.names])
        block = to_block(frame, self.names, as_text, self.source, rows)
        return block.without_blanks(block.is_empty()) if self.skips_blanks else block


def _typed(frame: pd.DataFrame, as_text: list[bool]) -> pd.DataFrame:
    """Columns of objects that are all numbers become columns of numbers."""
    frame = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        column = frame.iloc[:, index] if dtype == np.dtype(object) and not as_text[index] else None
        if column is not None and pd.api.types.infer_dtype(column) in ("floating", "integer", "mixed-integer-float"):
            frame.isetitem(index, column.to_numpy(np.float64, na_value=np.nan))
    return frame


class FrameFile(TableFile):
    """Rows in memory. With a `header`, they are a sheet's, and its blank rows are no data."""

    def __init__(self, frame: pd.DataFrame, source: str, first_row: int, header: Header | None = None) -> None:
        self._frame, self.source, self._first_row, self.header = frame, source, first_row, header
        self.names = tidy_names(header.labels if header else frame.columns, source)

    def pieces(self, cells: int, for_workers: bool) -> Iterator[FramePiece]:
        for rows in slices(len(self._frame), _rows_per_piece(cells, len(self.names))):
            first_row, part = self._first_row + rows.start, self._frame.iloc[rows]
            yield FramePiece(self.source, self.names, first_row, part, skips_blanks=self.header is not None)


def arrow_frame(table: Any) -> pd.DataFrame:
    """Long integers with gaps would otherwise turn to floats, and identifiers lose their last digits."""
    exact = {"int64": pd.Int64Dtype(), "uint64": pd.UInt64Dtype()}
    gappy = any(column.null_count and str(column.type) in exact for column in table.columns)
    mapper = (lambda kind: exact.get(str(kind))) if gappy else None
    frame = table.to_pandas(ignore_metadata=True, date_as_object=False, use_threads=False, types_mapper=mapper)
    # Parquet keeps a category of numbers as plain numbers, and only pandas' note says what it was.
    notes = (table.schema.pandas_metadata or {}).get("columns", [])
    declared = [note["field_name"] for note in notes if note["pandas_type"] == "categorical"]
    return frame.astype({name: "category" for name in declared if name in frame})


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
    path: Path
    groups: list[int]

    def read(self, as_text: Collection[str], skipped: Collection[int]) -> Block:
        with _parquet(self.path) as file:
            frame = arrow_frame(file.read_row_groups(self.groups, use_threads=False))
        return FramePiece(self.source, self.names, self.first_row, frame).read(as_text, skipped)


class ParquetFile(TableFile):
    suits_workers = True

    def __init__(self, path: Path) -> None:
        self._path, self.source = path.absolute(), str(path)
        with _parquet(path) as file:
            self.names = tidy_names(file.schema_arrow.names, self.source)
            self._sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]

    def pieces(self, cells: int, for_workers: bool) -> Iterator[RowGroups | FramePiece]:
        row, n_rows, largest = 1, _rows_per_piece(cells, len(self.names)), max([1, *self._sizes])
        if largest <= 2 * n_rows or for_workers:
            for run in slices(len(self._sizes), n_rows // largest):
                yield RowGroups(self.source, self.names, row, self._path, list(range(run.start, run.stop)))
                row += sum(self._sizes[run])
            return
        with _parquet(self._path) as file:  # a large row group is streamed, not held
            for batch in file.iter_batches(n_rows):
                yield FramePiece(self.source, self.names, row, arrow_frame(batch))
                row += len(batch)

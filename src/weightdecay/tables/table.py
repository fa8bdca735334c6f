"""A table from a file, a folder of files or a DataFrame, read a piece at a time."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.base.machine import free_memory
from weightdecay.base.threads import ahead_in_threads, thread_count
from weightdecay.tables.block import Block
from weightdecay.tables.delimited import DelimitedFile
from weightdecay.tables.dialect import ReadOptions
from weightdecay.tables.names import find_columns
from weightdecay.tables.stored import Frame, ParquetFile, open_workbook

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq", ".parq"}
_IN_FOLDERS = _PARQUET | {".csv", ".tsv", ".gz"}
KEPT_BYTES = 2**29  # a table up to this size is parsed once; a larger one again for each pass
# Once glibc has freed a block this large, it reuses smaller ones instead of mapping fresh pages for each piece.
_HEAP_HINT = 2**25 - 2**16
_MOST_READERS = 4  # each holds a piece


class Piece(Protocol):
    def read(self, as_text: Collection[str]) -> Block: ...


@dataclass(frozen=True)
class _Renamed:
    """A piece of a file that spells the columns otherwise than the folder's first file."""

    piece: Piece
    ours: dict[str, str]

    def read(self, as_text: Collection[str]) -> Block:
        block = self.piece.read([theirs for theirs, ours in self.ours.items() if ours in as_text])
        return replace(
            block,
            number_names=tuple(self.ours[name] for name in block.number_names),
            texts={self.ours[name]: text for name, text in block.texts.items()},
            date_names=frozenset(self.ours[name] for name in block.date_names),
        )


class Table:
    """`wanted` are columns that the caller expects; they help to find the sheet and the header."""

    def __init__(self, data: Any, wanted: Sequence[str], options: ReadOptions) -> None:
        self._files: list[Any]
        self._kept: tuple[frozenset[str], list[Block]] | None = None
        self.size = 0  # bytes on disk
        if isinstance(data, pd.DataFrame):
            self._files, self.source, self.name = [Frame(data, options)], "The DataFrame", "a DataFrame"
        elif isinstance(data, str | os.PathLike):
            paths = _paths(Path(data))
            self._files = [_open(path, wanted, options) for path in paths]
            self.source, self.name = str(data), Path(data).absolute().name
            self.size = sum(path.stat().st_size for path in paths)
        else:
            raise InputError(f"data must be a DataFrame or a path, not {type(data).__name__}.")
        self.names: list[str] = self._files[0].names
        self.decimal = self._files[0].dialect.decimal if isinstance(self._files[0], DelimitedFile) else "."
        self.units_rows = sum(isinstance(file, DelimitedFile) and file.dialect.has_units for file in self._files)
        for file in self._files[1:]:
            find_columns(self.names, file.names, file.source)
            find_columns(file.names, self.names, self._files[0].source)

    def pieces(self, for_workers: bool = False) -> Iterator[Piece]:
        for file in self._files:
            if for_workers and not file.is_seekable and not isinstance(file, ParquetFile):
                raise InputError(f"Workers can't read parts of {file.source}. A cluster needs plain CSV or Parquet.")
            pieces = file.pieces(for_workers) if isinstance(file, ParquetFile) else file.pieces()
            if set(file.names) == set(self.names):
                yield from pieces
            else:
                ours = dict(zip(find_columns(self.names, file.names, file.source), self.names, strict=True))
                yield from (_Renamed(piece, ours) for piece in pieces)

    def is_small(self) -> bool:
        """Whether it is sure to be parsed only once. A digit and its separator grow fourfold as a number."""
        return 4 * self.size <= _room()

    def likely_rows(self) -> int | None:
        """The number of rows if each line holds one, where that can be known without parsing."""
        counts = [file.likely_rows() for file in self._files]
        return None if None in counts else sum(counts)

    def first_block(self, as_text: frozenset[str]) -> Block:
        return self._kept[1][0] if self._kept else next(self.pieces()).read(as_text)

    def blocks(self, as_text: frozenset[str], keep: bool = True) -> Iterator[Block]:
        """All rows in order, parsed on several cores. `as_text` names columns to leave as they were written."""
        if self._kept is not None and self._kept[0] == as_text:
            yield from self._kept[1]
            return
        self._kept = None
        room = _room()
        kept: list[Block] | None = [] if keep and self.size < 3 * room else None
        np.empty(_HEAP_HINT, np.uint8)
        for block in ahead_in_threads(
            lambda piece: piece.read(as_text), self.pieces(), min(thread_count(), _MOST_READERS)
        ):
            room -= block.nbytes
            kept = kept if room >= 0 else None
            if kept is not None:
                kept.append(block)
            yield block
        self._kept = None if kept is None else (as_text, kept)


def _room() -> float:
    return min(KEPT_BYTES, free_memory() / 8)


def _paths(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, and a table is read more than once. Save it to a file.")
    visible = (p for p in path.rglob("*") if not any(part[0] in "._" for part in p.relative_to(path).parts))
    # Earlier results that were written into the folder are not data.
    found = [p for p in visible if p.is_file() and p.suffix.lower() in _IN_FOLDERS and p.name != "sweep.csv"]
    if not found:
        raise InputError(f"The folder {path} holds no CSV or Parquet files.")
    if partition := next((part for p in found for part in p.relative_to(path).parts[:-1] if "=" in part), None):
        raise InputError(f"{path} keeps a column in its folder names ({partition}). Write it into the files instead.")
    return sorted(found, key=lambda p: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(p)))


def _open(path: Path, wanted: Sequence[str], options: ReadOptions) -> DelimitedFile | ParquetFile:
    if path.suffix.lower() in _WORKBOOKS:
        return open_workbook(path, wanted, options)
    if path.suffix.lower() in (".zip", ".bz2", ".xz", ".7z", ".zst"):
        raise InputError(f"{path} is an archive. Unpack it first; of compressed files, only .gz is read.")
    return ParquetFile(path, options) if path.suffix.lower() in _PARQUET else DelimitedFile(path, wanted, options)

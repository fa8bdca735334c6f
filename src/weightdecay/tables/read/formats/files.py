"""From what the user names to open files: a path, a folder, a DataFrame, or an Arrow or Polars table."""

import gzip
import json
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from weightdecay.base.errors import InputError, needs_extra
from weightdecay.base.text import listing
from weightdecay.tables.read.formats.delimited import DelimitedFile
from weightdecay.tables.read.formats.frames import FrameFile, ParquetFile, arrow_frame
from weightdecay.tables.read.formats.source import FORMATS, TableFile
from weightdecay.tables.read.formats.workbook import open_workbook
from weightdecay.tables.read.names import name_key
from weightdecay.tables.read.options import ReadOptions

OUTPUTS = ("model.json", "sweep.csv", "report.html", "curves.png")

_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_PARQUET = {".parquet", ".pq", ".parq"}
_SURE_TABLES = _PARQUET | {".csv", ".tsv"}
_OTHER_TEXT = {".txt", ".dat", ".data", ".tab", ".gz"}
_ARCHIVES = {".zip", ".bz2", ".xz", ".7z", ".zst", ".tar", ".rar"}
_FOREIGN = re.compile(
    r"\.(?:xml|html?|ya?ml|toml|arff|pdf|docx?|sav|sas7bdat|xpt|rds|rda|rdata|mat|pkl|pickle|np[yz]|h5|hdf5?|nc|db"
    r"|sqlite3?|sql|orc|avro|numbers)"
)


def _read_feather(path: Path) -> pd.DataFrame:
    with needs_extra("parquet", "Reading Feather"):
        from pyarrow import feather
    return arrow_frame(feather.read_table(path))


def _unzipped(path: Path) -> bytes:
    return gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()


def _read_json(path: Path) -> pd.DataFrame:
    """Not by pandas, which would guess dates from the columns' names."""
    return pd.DataFrame(json.loads(_unzipped(path)))


def _read_json_lines(path: Path) -> pd.DataFrame:
    return pd.DataFrame([json.loads(line) for line in _unzipped(path).splitlines() if line.strip()])


_WHOLE_FILE_READERS: dict[str, Callable[[Path], pd.DataFrame]] = {
    ".json": _read_json,
    ".jsonl": _read_json_lines,
    ".ndjson": _read_json_lines,
    ".dta": pd.read_stata,
    ".feather": _read_feather,
    ".arrow": _read_feather,
}


@dataclass(frozen=True)
class Opened:
    files: list[TableFile]
    source: str  # for messages
    name: str  # for the summary
    size: int | None = None  # bytes on disk
    notices: list[str] = field(default_factory=list)


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def open_table(data: Any, wanted: Sequence[str], options: ReadOptions, test: Any = None) -> Opened:
    """`wanted` columns help to find the sheet and the header. A `test` table inside a folder is left out of it."""
    if not is_path(data):
        return Opened([FrameFile(_as_frame(data), "The DataFrame", first_row=0)], "The DataFrame", "a DataFrame")
    path = Path(data)
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    held_back = Path(test).resolve() if is_path(test) else None
    if held_back and path.resolve().is_relative_to(held_back):
        raise InputError(f"The test table {test} holds the training rows of {path}. A test needs other rows.")
    if path.is_file():
        return Opened([_open(path, wanted, options)], str(data), path.name, path.stat().st_size)
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device, and a table may be read more than once. Save it to a file.")
    return _open_folder(path, wanted, options, held_back)


def _as_frame(data: Any) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        return data
    refusal = InputError(f"data must be a path, or a pandas, Polars or Arrow table, not {type(data).__name__}.")
    if not hasattr(data, "__arrow_c_stream__"):
        raise refusal
    with needs_extra("parquet", f"Reading a {type(data).__name__}"):
        import pyarrow
    try:
        return arrow_frame(pyarrow.table(data))
    except pyarrow.ArrowException as error:  # a single column
        raise refusal from error


def _format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix or path.suffix.lower()


def _open(path: Path, wanted: Sequence[str], options: ReadOptions) -> TableFile:
    suffix = _format(path)
    if suffix in _WORKBOOKS:
        return open_workbook(path, wanted, options)
    if suffix in _PARQUET:
        return ParquetFile(path)
    if suffix in _WHOLE_FILE_READERS:
        try:
            return FrameFile(_WHOLE_FILE_READERS[suffix](path), str(path), first_row=1)
        except ImportError, MemoryError, PermissionError, InputError:
            raise
        except Exception as error:  # each library has its own errors for a damaged file
            raise InputError(f"{path} can't be read as a {suffix} table: {error}") from error
    if suffix in _ARCHIVES:
        raise InputError(f"{path} is an archive. Unpack it first. {FORMATS}")
    if _FOREIGN.fullmatch(suffix):
        raise InputError(f"{path} is a {suffix} file. {FORMATS}")
    return DelimitedFile(path, wanted, options)


def _open_folder(folder: Path, wanted: Sequence[str], options: ReadOptions, test: Path | None) -> Opened:
    visible = (p for p in folder.rglob("*") if not any(part[0] in "._~" for part in p.relative_to(folder).parts))
    paths = sorted((p for p in visible if p.is_file() and p.name not in OUTPUTS), key=_natural_order)
    tested = [path for path in paths if test and path.resolve().is_relative_to(test)]
    files = {path: _open_if_table(path, wanted, options) for path in paths if path not in tested}
    tables = {path: file for path, file in files.items() if isinstance(file, TableFile)}
    if not tables:
        raise InputError(f"The folder {folder} holds no table with a column {wanted[0]!r}. {FORMATS}")
    if partition := next((part for p in tables for part in p.relative_to(folder).parts[:-1] if "=" in part), None):
        raise InputError(f"{folder} keeps a column in its folder names ({partition}). Write it into the files instead.")

    def named(some: list[Path]) -> str:
        return listing([str(path.relative_to(folder)) for path in some])

    notices = [f"Kept {named(tested)} out of the training rows, for --test."] if tested else []
    if others := [path for path in files if files[path] is None]:
        notices.append(f"Skipped files that hold no table with a column {wanted[0]!r}: {named(others)}.")
    notices += [f"Skipped a file that can't be read: {why}" for why in files.values() if isinstance(why, str)]
    size = sum(path.stat().st_size for path in tables)
    return Opened(list(tables.values()), str(folder), folder.absolute().name, size, notices)


def _open_if_table(path: Path, wanted: Sequence[str], options: ReadOptions) -> TableFile | str | None:
    """A text file or a workbook may be a table's part, or notes on it. If it can't be read, this says why."""
    if _format(path) in _SURE_TABLES:
        return _open(path, wanted, options)
    if _format(path) not in _OTHER_TEXT | _WORKBOOKS | _WHOLE_FILE_READERS.keys():
        return None
    try:
        file = _open(path, wanted, options)
    except InputError as error:
        return str(error).removesuffix(FORMATS).strip()
    return file if len(file.names) > 1 and name_key(wanted[0]) in map(name_key, file.names) else None


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path))

"""A model for tables: its file, and its predictions. docs/model-format.md describes the file."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, whole_file
from weightdecay.base.text import counted, listing
from weightdecay.data.arrays import slices
from weightdecay.tables.block import Block
from weightdecay.tables.cells import DATE_ORDERS
from weightdecay.tables.columns import KINDS, Column, Encoder, Gaps
from weightdecay.tables.dialect import ReadOptions
from weightdecay.tables.names import find_columns
from weightdecay.tables.table import Table

FORMAT, VERSION = "weightdecay-model", 1
MAX_MODEL_BYTES = 2 * 10**9
_CHUNK_CELLS = 2**21


@dataclass(frozen=True, eq=False)
class TableModel:
    encoder: Encoder
    targets: list[str]
    coef: np.ndarray  # (targets, features), in the table's units
    intercept: np.ndarray  # (targets,)
    decay: np.ndarray  # (targets,)
    decimal: str = "."  # the training file's mark

    @property
    def features(self) -> list[str]:
        return self.encoder.features

    def predict(self, data: Any, **read_options: Any) -> pd.DataFrame:
        """A column for each target and a row for each row of `data`, a DataFrame or a path.

        Columns are matched by name. Empty cells and unseen levels get the training average, with a warning.
        `read_options` are those of `fit_table`.
        """
        gaps = Gaps()
        _, blocks = self.predict_blocks(data, ReadOptions.of(read_options), gaps)
        values = np.concatenate([np.empty((0, len(self.targets))), *(predictions for _, predictions in blocks)])
        for notice in describe_gaps(gaps):
            warnings.warn(notice, stacklevel=2)
        return pd.DataFrame(values, columns=self.targets, index=data.index if isinstance(data, pd.DataFrame) else None)

    def predict_blocks(
        self, data: Any, options: ReadOptions, gaps: Gaps, keep: Sequence[str] = ()
    ) -> tuple[list[str], Iterator[tuple[Block, np.ndarray]]]:
        """The table's names for `keep`, and its blocks with their predictions."""
        table = Table(
            data, [column.name for column in self.encoder.columns], replace(options, training_decimal=self.decimal)
        )
        encoder, kept = matched(self.encoder, table, options), find_columns(keep, table.names, table.source)
        gaps.skipped_rows += table.units_rows

        def blocks() -> Iterator[tuple[Block, np.ndarray]]:
            for block in table.blocks(encoder.text_names | set(kept), keep=False):
                values = encoder.parse(block, gaps)
                gaps.skipped_rows += block.blank_rows + block.footer_rows
                predictions = np.empty((len(block), len(self.targets)))
                for rows in slices(len(block), _CHUNK_CELLS // self.coef.shape[1]):
                    predictions[rows] = encoder.expand(values[rows]) @ self.coef.T + self.intercept
                yield block, predictions

        return kept, blocks()

    def to_json(self) -> bytes:
        columns = []
        for column, start, stop in zip(
            self.encoder.columns, self.encoder.starts, self.encoder.starts[1:], strict=False
        ):
            entry: dict[str, Any] = {"name": column.name, "type": column.kind}
            if column.kind == "category":
                entry |= {"levels": column.levels, "counts": column.counts}
            else:
                entry |= {"fill": column.fill}
            entry |= {"date_order": column.date_order} if column.kind == "date" else {}
            entry |= {"lenient": True} if column.lenient else {}
            columns.append(entry | {"coef": self.coef[:, start:stop].tolist()})
        head = {"format": FORMAT, "version": VERSION, "targets": self.targets}
        head |= {"decay": self.decay.tolist(), "intercept": self.intercept.tolist(), "decimal": self.decimal}
        spell = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
        lines = ",\n".join(f"  {spell(entry)}" for entry in columns)  # a column to a line, for people and for diff
        return f'{spell(head)[:-1]},\n "columns": [\n{lines}\n]}}\n'.encode(errors="backslashreplace")

    def save(self, path: PathLike) -> None:
        with whole_file(path) as stream:
            stream.write(self.to_json())


def matched(encoder: Encoder, table: Table, options: ReadOptions) -> Encoder:
    """The same encoding, under another table's spelling of the names."""
    names = find_columns([column.name for column in encoder.columns], table.names, table.source)
    return Encoder(
        [
            column
            if name == column.name and column.kind != "date"
            else replace(column, name=name, date_order=options.date_order or column.date_order)
            for column, name in zip(encoder.columns, names, strict=True)
        ]
    )


def describe_gaps(gaps: Gaps) -> list[str]:
    notices = []
    for counts, noun, remedy in (
        (+gaps.missing, "missing cell", "filled with the training mean"),
        (+gaps.unseen, "unseen level", "predicted as the average level"),
    ):
        if counts:
            where = listing([f"{name} ({count:,})" for name, count in counts.most_common()])
            notices.append(f"{counted(counts.total(), noun)} {remedy}: {where}.")
    if gaps.skipped_rows:
        notices.append(f"Skipped {counted(gaps.skipped_rows, 'row')} that held only blanks, units, totals or notes.")
    return notices


def load_model(path: PathLike) -> TableModel:
    """Open a `model.json`, or the folder that holds one."""
    file = Path(path, "model.json") if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise InputError(f"There is no model file {file}.")
    if file.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_MODEL_BYTES // 10**9} GB for a model file.")
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged or not a model file: it is not valid JSON ({error}).") from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(f"{file} is not a weightdecay model file.")
    version = content.get("version")
    if type(version) is int and version > VERSION:
        raise InputError(
            f"{file} has format version {version}, newer than this release's {VERSION}. Upgrade weightdecay."
        )
    try:
        _require(type(version) is int and version == VERSION, "version")
        return _from_content(content)
    except KeyError as error:
        raise InputError(f"{file} is damaged: {error} is missing.") from error
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}.") from error


def _require(holds: bool, field: str) -> None:
    if not holds:
        raise ValueError(f"{field} is not as the format describes it")


def _numbers(values: Any, length: int, field: str) -> list[float]:
    _require(isinstance(values, list) and len(values) == length, field)
    _require(all(type(value) in (int, float) and abs(value) < 1e308 for value in values), field)
    return [float(value) for value in values]


def _names(values: Any, field: str) -> list[str]:
    _require(isinstance(values, list) and all(isinstance(value, str) for value in values), field)
    _require(0 < len(values) == len(set(values)), field)
    return values


def _from_content(content: dict[str, Any]) -> TableModel:
    targets, entries = _names(content["targets"], "targets"), content["columns"]
    _require(isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries), "columns")
    _names([entry["name"] for entry in entries], "the list of column names")
    columns, coef = [_column(entry) for entry in entries], [list[float]() for _ in targets]
    for column, entry in zip(columns, entries, strict=True):
        field = f"coef of {column.name!r}"
        _require(isinstance(entry["coef"], list) and len(entry["coef"]) == len(targets), field)
        for row, values in zip(coef, entry["coef"], strict=True):
            row += _numbers(values, len(column.features), field)
    intercept, decay = (np.array(_numbers(content[key], len(targets), key)) for key in ("intercept", "decay"))
    _require(content["decimal"] in (".", ","), "decimal")
    return TableModel(Encoder(columns), targets, np.array(coef), intercept, decay, content["decimal"])


def _column(entry: dict[str, Any]) -> Column:
    name, kind = entry["name"], entry["type"]
    _require(kind in KINDS, f"type of {name!r}")
    if kind == "category":
        levels = _names(entry["levels"], f"levels of {name!r}")
        counts = _numbers(entry["counts"], len(levels), f"counts of {name!r}")
        _require(min(counts) >= 1, f"counts of {name!r}")
        return Column(name, kind, levels=tuple(levels), counts=tuple(map(int, counts)))
    order, lenient = entry["date_order"] if kind == "date" else None, entry.get("lenient", False)
    _require(order in (None, *DATE_ORDERS) and isinstance(lenient, bool), f"the reading of {name!r}")
    return Column(name, kind, _numbers([entry["fill"]], 1, f"fill of {name!r}")[0], date_order=order, lenient=lenient)

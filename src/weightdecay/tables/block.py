"""Consecutive rows of a table, whatever file they came from."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.tables.cells import as_days


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text, as its different cells and each row's place among them."""

    cells: list[str]  # as they were written; "" where empty
    codes: np.ndarray
    verbatim: bool = True  # False if a parser expected numbers here, and so emptied cells such as NA

    @property
    def values(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    def has_gaps(self, after: int) -> bool:
        """Whether the source held no value in a row from `after` on."""
        return bool((self.codes[after:] == len(self.cells) - 1).any())

    @staticmethod
    def of(column: pd.Series) -> "Text":
        try:
            codes, cells = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists and the like
            codes, cells = pd.factorize(column.map(str))
        spelt = [cell if isinstance(cell, str) else spell(cell) for cell in cells.tolist()]
        return Text([*spelt, ""], np.where(codes < 0, len(spelt), codes))


def spell(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else str(value)


@dataclass(frozen=True, eq=False)
class Block:
    source: str
    rows: np.ndarray  # each row's number in its file, for messages
    numbers: np.ndarray  # (rows, columns): the columns that were stored as numbers or dates
    number_names: tuple[str, ...]
    texts: dict[str, Text]
    date_names: frozenset[str]  # those among the numbers that count days since 1970
    decimal: str = "."
    footer_rows: int = 0  # that were skipped after these
    blank_rows: int = 0  # that were skipped between these

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, kept: np.ndarray | slice) -> "Block":
        if isinstance(kept, np.ndarray) and kept.all():
            return self
        texts = {name: replace(text, codes=text.codes[kept]) for name, text in self.texts.items()}
        return replace(self, rows=self.rows[kept], numbers=self.numbers[kept], texts=texts)

    def error(self, position: Any, column: str, problem: str) -> InputError:
        return InputError(f"{self.source}, row {self.rows[position]}, column {column!r}: {problem}")

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes + sum(8 * len(self) + 80 * len(text.cells) for text in self.texts.values())

    def is_empty(self) -> np.ndarray:
        """Marks the rows with nothing in any cell."""
        empty = np.isnan(self.numbers[:, 0]) if self.number_names else np.ones(len(self), np.bool_)
        empty[empty] = np.isnan(self.numbers[empty]).all(axis=1)
        for text in self.texts.values():
            if empty.any():
                empty[empty] = [not text.cells[code].strip() for code in text.codes[empty].tolist()]
        return empty


def _as_amount(column: pd.Series) -> np.ndarray:
    """Durations as seconds, and dates as days."""
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    return as_days(pd.to_datetime(column, utc=True))


def to_block(
    frame: pd.DataFrame,
    names: Sequence[str],
    as_text: Collection[str],
    source: str,
    first_row: int,
    decimal: str = ".",
) -> Block:
    """`names` label the frame's leading columns, and any further ones are ignored."""
    kinds = [dtype.kind for dtype in frame.dtypes.tolist()]
    numeric = [index for index, name in enumerate(names) if kinds[index] in "fiu" and name not in as_text]
    dated = [index for index, name in enumerate(names) if kinds[index] in "Mm" and name not in as_text]
    whole = len(numeric) == len(names) and set(kinds) <= set("fiu")  # pandas is slow to pick among many columns
    numbers = (frame if whole else frame.iloc[:, numeric]).to_numpy(np.float64, na_value=np.nan)[:, : len(numeric)]
    if dated:
        numbers = np.column_stack([numbers, *(_as_amount(frame.iloc[:, index]) for index in dated)])
    stored = {*numeric, *dated}
    texts = {name: Text.of(frame.iloc[:, index]) for index, name in enumerate(names) if index not in stored}
    number_names = tuple(names[index] for index in numeric + dated)
    rows = np.arange(first_row, first_row + len(frame))
    return Block(
        source,
        rows,
        numbers,
        number_names,
        texts,
        frozenset(names[index] for index in dated if kinds[index] == "M"),
        decimal,
    )

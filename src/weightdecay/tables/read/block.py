"""Consecutive rows of a table, whatever file they came from."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.tables.cells.dates import as_days
from weightdecay.tables.cells.lexicon import Lexicon, spell
from weightdecay.tables.cells.words import is_filler

_BYTES_PER_WORD = 120


@dataclass(frozen=True, eq=False)
class Text:
    """A column of text, as its different cells and each row's place among them."""

    lexicon: Lexicon
    codes: np.ndarray

    @staticmethod
    def of(column: pd.Series) -> Text:
        try:
            codes, cells = pd.factorize(column)
        except TypeError, NotImplementedError:  # lists and the like
            codes, cells = pd.factorize(column.map(str))
        spelt = [cell if isinstance(cell, str) else spell(cell) for cell in cells.tolist()]
        return Text(Lexicon([*spelt, ""]), np.where(codes < 0, len(spelt), codes).astype(np.int32))

    def word(self, row: int) -> str:
        return self.lexicon.words[self.codes[row]]

    def counts(self) -> np.ndarray:
        """The rows that hold each cell."""
        return np.bincount(self.codes, minlength=len(self.lexicon.cells))


@dataclass(frozen=True)
class ParsedWith:
    """The decimal mark that a parser assumed, and the columns in which it mattered."""

    mark: str
    shown: frozenset[str]  # one of their cells makes sense with this mark only
    unsure: frozenset[str]


@dataclass(frozen=True, eq=False)
class Block:
    """A column is in `numbers` only if its text would have told nothing more. The others are in `texts`."""

    source: str
    rows: np.ndarray  # each row's number in its file, for messages
    numbers: np.ndarray  # (rows, columns)
    places: dict[str, int]  # of each column in `numbers`
    texts: dict[str, Text]
    dates: frozenset[str] = frozenset()  # among the numbers, as days since 1970
    durations: frozenset[str] = frozenset()  # among the numbers, as seconds
    declared: frozenset[str] = frozenset()  # among the texts: their type is a category
    parsed_with: ParsedWith | None = None
    blank_rows: np.ndarray = field(default_factory=lambda: np.arange(0))  # the numbers of those that were skipped
    index: int = 0  # among the table's blocks
    decimals: Mapping[str, str] = field(default_factory=dict)  # each column's mark, once it is settled
    as_written: Mapping[str, Text] = field(default_factory=dict)  # columns in which --missing has emptied cells

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, name: str) -> np.ndarray:
        return self.numbers[:, self.places[name]]

    def take(self, kept: np.ndarray) -> Block:
        if kept.dtype == np.bool_ and kept.all():
            return self
        texts = {name: Text(text.lexicon, text.codes[kept]) for name, text in self.texts.items()}
        return replace(self, rows=self.rows[kept], numbers=self.numbers[kept], texts=texts)

    def renamed(self, names: Mapping[str, str]) -> Block:
        def each(columns: frozenset[str]) -> frozenset[str]:
            return frozenset(names[name] for name in columns)

        mark = self.parsed_with
        return replace(
            self,
            places={names[name]: place for name, place in self.places.items()},
            texts={names[name]: text for name, text in self.texts.items()},
            dates=each(self.dates),
            durations=each(self.durations),
            declared=each(self.declared),
            parsed_with=None if mark is None else ParsedWith(mark.mark, each(mark.shown), each(mark.unsure)),
        )

    def where(self, position: int, column: str) -> str:
        return f"{self.source}, row {self.rows[position]}, column {column!r}"

    def error(self, position: int | np.integer, column: str, problem: str) -> InputError:
        return InputError(f"{self.where(int(position), column)}: {problem}")

    def refuse(self, marked: np.ndarray, column: str, problem: str) -> None:
        """Raise for the first of the marked rows, if there is any."""
        if marked.any():
            raise self.error(marked.argmax(), column, problem)

    @property
    def nbytes(self) -> int:
        texts = (text.codes.nbytes + _BYTES_PER_WORD * len(text.lexicon.cells) for text in self.texts.values())
        return self.numbers.nbytes + self.rows.nbytes + sum(texts)

    def is_empty(self) -> np.ndarray:
        """Marks the rows with nothing in any cell."""
        empty = np.isnan(self.numbers[:, 0]) if self.places else np.ones(len(self), np.bool_)
        empty[empty] = np.isnan(self.numbers[empty]).all(axis=1)
        for text in self.texts.values():
            if empty.any():
                empty[empty] = [is_filler(text.lexicon.cells[code]) for code in text.codes[empty].tolist()]
        return empty

    def without_blanks(self, blank: np.ndarray) -> Block:
        return replace(self.take(~blank), blank_rows=self.rows[blank])


def to_block(
    frame: pd.DataFrame, names: Sequence[str], as_text: Collection[str], source: str, rows: np.ndarray
) -> Block:
    """`names` label the frame's leading columns, and any further ones are ignored."""
    types = frame.dtypes.tolist()
    kinds = ["O" if name in as_text else dtype.kind for name, dtype in zip(names, types, strict=False)]
    numeric = [index for index, kind in enumerate(kinds) if kind in "fiu"]
    timed = [index for index, kind in enumerate(kinds) if kind in "Mm"]
    only_numbers = len(numeric) == len(names) and all(dtype.kind in "fiu" for dtype in types)
    chosen = frame if only_numbers else frame.iloc[:, numeric]  # pandas is slow to pick among many columns
    numbers = chosen.to_numpy(np.float64, na_value=np.nan)[:, : len(numeric)]
    if timed:
        numbers = np.column_stack([numbers, *(_as_amount(frame.iloc[:, index]) for index in timed)])
    texts = {names[index]: Text.of(frame.iloc[:, index]) for index, kind in enumerate(kinds) if kind not in "fiuMm"}
    declared = (name for name, dtype in zip(names, types, strict=False) if isinstance(dtype, pd.CategoricalDtype))
    return Block(
        source,
        rows,
        numbers,
        {names[index]: place for place, index in enumerate(numeric + timed)},
        texts,
        dates=frozenset(names[index] for index in timed if kinds[index] == "M"),
        durations=frozenset(names[index] for index in timed if kinds[index] == "m"),
        declared=frozenset(declared),
    )


def _as_amount(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    return as_days(pd.to_datetime(column, utc=True))

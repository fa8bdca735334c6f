"""The different cells of a column of text, each read once in every way that it could be meant."""

from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from weightdecay.tables.cells.dates import DATE_ORDERS, looks_like_date, read_dates
from weightdecay.tables.cells.numbers import NO_NUMBER, Spelling, read_number
from weightdecay.tables.cells.words import is_missing


class StoredNumber(str):
    """A cell that was a number already, among cells of text. No decimal mark can change it."""

    __slots__ = ()


def spell(value: Any) -> str:
    """Any cell as text."""
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 2**53:
        return StoredNumber(int(value))
    is_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    return StoredNumber(value) if is_number else str(value)


@dataclass(frozen=True, eq=False)
class Numbers:
    """`Spelling`, for each cell."""

    with_point: np.ndarray
    with_comma: np.ndarray
    units: np.ndarray

    @property
    def readable(self) -> np.ndarray:
        return ~(np.isnan(self.with_point) & np.isnan(self.with_comma))

    def with_mark(self, mark: str) -> np.ndarray:
        """The mark decides only where both make sense."""
        first, second = (self.with_point, self.with_comma) if mark == "." else (self.with_comma, self.with_point)
        return np.where(np.isnan(first), second, first)


@dataclass(frozen=True, eq=False)
class Lexicon:
    cells: list[str]  # as they were written; the last is ""
    _days: dict[int, dict[str, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def words(self) -> list[str]:
        return [cell.strip() for cell in self.cells]

    @cached_property
    def missing(self) -> np.ndarray:
        return np.fromiter(map(is_missing, self.words), np.bool_, len(self.cells))

    @cached_property
    def numbers(self) -> Numbers:
        spellings = [
            Spelling(float(cell), float(cell)) if type(cell) is StoredNumber else read_number(word)
            for cell, word in zip(self.cells, self.words, strict=True)
        ]
        found = [code for code, spelling in enumerate(spellings) if spelling is not NO_NUMBER]
        numbers = Numbers(*np.full((2, len(spellings)), np.nan), np.full(len(spellings), "", object))  # type: ignore[call-arg]
        if found:
            columns = zip(*(spellings[code] for code in found), strict=True)
            numbers.with_point[found], numbers.with_comma[found], numbers.units[found] = columns
        return numbers

    def days(self, first_year: int) -> dict[str, np.ndarray]:
        """For each order of day, month and year."""
        if first_year not in self._days:
            if any(map(looks_like_date, self.words)):
                self._days[first_year] = read_dates(self.words, first_year)
            else:
                self._days[first_year] = dict.fromkeys(DATE_ORDERS, np.full(len(self.cells), np.nan))
        return self._days[first_year]

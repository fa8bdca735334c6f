"""Facts about every column that add up over blocks, so that types don't depend on where a file is cut."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.tables import cells
from weightdecay.tables.block import Block, Text
from weightdecay.tables.footer import require_no_totals
from weightdecay.tables.values import read_numbers, require_finite_cells

MAX_DISTINCT = 50_000  # values that are remembered for a column
_PROBED = 300  # a column is searched for numbers or dates only if one is among this many of its values


@dataclass(frozen=True)
class Roles:
    """The columns that the user has given a part."""

    targets: list[str]
    weight: str | None = None
    group: str | None = None
    time: str | None = None
    dropped: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()
    numeric: frozenset[str] = frozenset()

    def parts(self) -> dict[str, str]:
        """Those that are not features, and what they are instead."""
        special = {
            self.weight: "the row weights",
            self.group: "the groups for folds",
            self.time: "the time for folds",
        }
        named = {name: part for name, part in special.items() if name is not None}
        return dict.fromkeys(self.dropped, "dropped") | named | dict.fromkeys(self.targets, "target")


def read_targets(block: Block, roles: Roles) -> np.ndarray:
    return np.column_stack([read_numbers(block, name, name in roles.numeric, truth=True) for name in roles.targets])


def has_targets(Y: np.ndarray) -> np.ndarray:
    """Marks the rows that can be trained on."""
    return ~np.isnan(Y).any(axis=1)


@dataclass(frozen=True)
class Stray:
    """A cell that one reading of its column can't explain."""

    where: str
    text: str


@dataclass(frozen=True)
class Reading:
    """The cells of a column that can be read one way, and the first that can't."""

    count: int = 0
    total: float = 0.0
    low: float = np.inf
    high: float = -np.inf
    stray: Stray | None = None

    def __add__(self, other: "Reading") -> "Reading":
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Reading(self.count + other.count, self.total + other.total, low, high, self.stray or other.stray)


@dataclass(frozen=True)
class TextFacts:
    rows: int = 0  # that were read as they were written
    filled: int = 0
    levels: Counter[str] | None = field(default_factory=Counter)  # None past MAX_DISTINCT
    readings: dict[str, Reading] = field(default_factory=dict)  # as a number, as true or false, and by date order
    marks: cells.NumberReader = field(default_factory=lambda: cells.NumberReader("."))
    two_dates: str | None = None  # a cell that is a different date in each order

    def __add__(self, other: "TextFacts") -> "TextFacts":
        levels = None if self.levels is None or other.levels is None else self.levels + other.levels
        return TextFacts(
            self.rows + other.rows,
            self.filled + other.filled,
            levels if levels is not None and len(levels) <= MAX_DISTINCT else None,
            {way: self.readings.get(way, Reading()) + found for way, found in other.readings.items()} or self.readings,
            cells.NumberReader(
                ".",
                self.marks.other_decimal or other.marks.other_decimal,
                self.marks.grouped or other.marks.grouped,
            ),
            self.two_dates or other.two_dates,
        )


@dataclass(frozen=True, eq=False)
class NumberFacts:
    """Of the cells that were stored as numbers: an entry for each column of the table."""

    count: np.ndarray
    total: np.ndarray
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    first: np.ndarray  # these three include the rows that are not trained on
    last: np.ndarray
    counts_up: np.ndarray

    def __add__(self, other: "NumberFacts") -> "NumberFacts":
        return NumberFacts(
            self.count + other.count,
            self.total + other.total,
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            self.whole & other.whole,
            self.first,
            other.last,
            self.counts_up & other.counts_up & (other.first == self.last + 1),
        )


@dataclass(frozen=True, eq=False)
class Survey:
    n_read: int
    block_rows: list[int]  # the training rows of each block
    numbers: NumberFacts | None
    texts: dict[str, TextFacts]
    date_names: frozenset[str]
    footer_rows: int = 0

    @property
    def n_rows(self) -> int:
        return sum(self.block_rows)

    def __add__(self, other: "Survey") -> "Survey":
        both = self.numbers + other.numbers if self.numbers and other.numbers else self.numbers or other.numbers
        texts = self.texts | {name: self.texts.get(name, TextFacts()) + facts for name, facts in other.texts.items()}
        rows = self.block_rows + other.block_rows
        dates, footer_rows = self.date_names | other.date_names, self.footer_rows + other.footer_rows
        return Survey(self.n_read + other.n_read, rows, both, texts, dates, footer_rows)


def survey(block: Block, names: list[str], roles: Roles, allowed: np.ndarray | None = None) -> Survey:
    """Of the rows that have every target, and that `allowed` marks."""
    if len(block) == 0:
        return Survey(0, [0], None, {}, frozenset())
    Y = read_targets(block, roles)
    require_no_totals(block, Y[:, 0])
    usable = has_targets(Y)
    training = block.take(usable if allowed is None else usable & allowed)
    unread = roles.dropped | {roles.group}
    texts = {name: _text_facts(training, name, text) for name, text in training.texts.items() if name not in unread}
    return Survey(
        len(block),
        [len(training)],
        _number_facts(block, training, names, unread),
        texts,
        block.date_names,
        block.footer_rows,
    )


def _number_facts(block: Block, training: Block, names: list[str], unread: frozenset[str | None]) -> NumberFacts:
    place = {name: index for index, name in enumerate(names)}
    columns, values = [place[name] for name in block.number_names], training.numbers

    def spread(found: np.ndarray, elsewhere: float) -> np.ndarray:
        full = np.full(len(names), elsewhere, found.dtype)
        full[columns] = found
        return full

    def holds(test: Callable[[np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """By column. Most columns fail on their first rows, and are not searched further."""
        passed: Any = test(rows[:16]).all(axis=0)
        passed[passed] = test(rows[:, passed]).all(axis=0)
        return passed

    low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
    for index in np.flatnonzero(np.maximum(-low, high) >= LARGEST_VALUE):
        if block.number_names[index] not in unread:
            require_finite_cells(training, values[:, [index]], [block.number_names[index]])
    with np.errstate(all="ignore"):
        total, count = values.sum(axis=0), np.full(len(columns), len(values))
        gappy = np.isnan(total)
        total[gappy], count[gappy] = (
            np.nansum(values[:, gappy], axis=0),
            (~np.isnan(values[:, gappy])).sum(axis=0),
        )
        whole = holds(lambda rows: ~(np.floor(rows) < rows), values)
        counts_up = holds(lambda rows: np.diff(rows, axis=0) == 1, block.numbers)
    ends = spread(block.numbers[0], np.nan), spread(block.numbers[-1], np.nan)
    extremes = spread(low, np.inf), spread(high, -np.inf)
    return NumberFacts(
        spread(count, 0), spread(total, 0), *extremes, spread(whole, True), *ends, spread(counts_up, False)
    )


def _text_facts(block: Block, name: str, text: Text) -> TextFacts:
    counts, words = np.bincount(text.codes, minlength=len(text.cells)), text.values
    levels: Counter[str] = Counter()
    for word, count in zip(words, counts.tolist(), strict=True):
        if count and len(levels) <= MAX_DISTINCT:
            levels[word] += count
    codes = np.array([code for code in np.flatnonzero(counts).tolist() if not cells.is_missing(words[code])], np.intp)
    filled, weights = [words[code] for code in codes], counts[codes]
    probe = filled[:: len(filled) // _PROBED + 1]

    marks, nothing = cells.NumberReader(block.decimal), np.full(len(filled), np.nan)
    found = dict.fromkeys(["number", "truth", *cells.DATE_ORDERS], nothing)
    if not np.isnan([marks(word) for word in probe]).all():
        found["number"] = np.array([marks(word) for word in filled])
        found["number"][np.abs(found["number"]) >= LARGEST_VALUE] = np.nan
    if any(word.lower() in cells.TRUTH for word in probe):
        found["truth"] = np.array([cells.TRUTH.get(word.lower(), np.nan) for word in filled])
    if any(map(cells.looks_like_date, probe)):
        found |= {order: cells.read_dates(filled, order) for order in cells.DATE_ORDERS}

    def reading(values: np.ndarray) -> Reading:
        read, stray = ~np.isnan(values), None
        if not read.all():
            row = block.rows[(text.codes == codes[read.argmin()]).argmax()]
            stray = Stray(f"{block.source}, row {row}, column {name!r}", filled[read.argmin()][:60])
        values = values[read]
        extremes = values.min(initial=np.inf), values.max(initial=-np.inf)
        return Reading(int(weights[read].sum()), float(weights[read] @ values), *extremes, stray)

    dates = [found[order] for order in cells.DATE_ORDERS]
    differing = np.fmax.reduce(dates) > np.fmin.reduce(dates)
    two_dates = next((filled[index] for index in np.flatnonzero(differing)), None)
    readings = {way: reading(values) for way, values in found.items()}
    kept = levels if len(levels) <= MAX_DISTINCT else None
    return TextFacts(len(block) * text.verbatim, int(weights.sum()), kept, readings, marks, two_dates)

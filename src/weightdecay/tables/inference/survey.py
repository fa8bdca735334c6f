"""Facts about each column's text that add up over blocks, so that no type depends on where a file is cut."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from weightdecay.tables.cells.dates import DATE_ORDERS, has_short_year
from weightdecay.tables.cells.words import TRUTH, is_code, is_digits, is_missing
from weightdecay.tables.inference.distinct import Distinct
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.read.block import Block, Text

MAX_DISTINCT = 120_000  # values that are remembered for a column


@dataclass(frozen=True)
class Cell:
    where: str
    text: str


@dataclass(frozen=True)
class Reading:
    """The cells of a column that can be read one way, and the first that can't."""

    count: int = 0
    low: float = np.inf
    high: float = -np.inf
    stray: Cell | None = None

    def __add__(self, other: Reading) -> Reading:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return Reading(self.count + other.count, low, high, self.stray or other.stray)


@dataclass(frozen=True)
class TextFacts:
    rows: int  # in which the column was text
    filled: int
    levels: Counter[str] | Distinct  # only their number, past MAX_DISTINCT
    readings: dict[str, Reading]  # as a number, as true or false, and in each order of a date
    units: dict[str, Cell] = field(default_factory=dict)  # of the numbers other than 0; "" for none
    has_code: bool = False
    all_digits: bool = True
    two_dates: str | None = None  # a cell that is a different date in each order
    short_years: bool = False

    @staticmethod
    def of(block: Block, name: str, text: Text, first_year: int) -> TextFacts:
        lexicon, counts = text.lexicon, text.counts()
        levels: Counter[str] = Counter()
        for word, count in zip(lexicon.words, counts.tolist(), strict=True):
            if count:
                levels[word] += count
        filled = (counts > 0) & ~lexicon.missing

        def first_of(marked: np.ndarray) -> Cell | None:
            position = int(marked[text.codes].argmax()) if marked.any() else None
            return None if position is None else Cell(block.where(position, name), text.word(position)[:60])

        def reading(values: np.ndarray) -> Reading:
            read = filled & ~np.isnan(values)
            extremes = values[read].min(initial=np.inf), values[read].max(initial=-np.inf)
            return Reading(int(counts[read].sum()), *extremes, first_of(filled & ~read))

        numbers, days = lexicon.numbers.with_mark(block.decimals.get(name, ".")), lexicon.days(first_year)
        truth = np.array([TRUTH.get(word.lower(), np.nan) for word in lexicon.words])
        sized = filled & (np.abs(numbers) > 0)
        units = {unit: first_of(sized & (lexicon.numbers.units == unit)) for unit in set(lexicon.numbers.units[sized])}
        numeric = [lexicon.words[code] for code in np.flatnonzero(filled & ~np.isnan(numbers)).tolist()]
        dated = np.flatnonzero(filled & ~np.isnan(np.fmax.reduce(list(days.values()))))
        differing = first_of(filled & (np.fmax.reduce(list(days.values())) > np.fmin.reduce(list(days.values()))))
        return TextFacts(
            len(block),
            int(counts[filled].sum()),
            _bounded(levels),
            {"number": reading(numbers), "truth": reading(truth)} | {each: reading(days[each]) for each in DATE_ORDERS},
            {unit: cell for unit, cell in units.items() if cell},
            has_code=any(map(is_code, numeric)),
            all_digits=len(numeric) == filled.sum() and all(map(is_digits, numeric)),
            two_dates=differing.text if differing else None,
            short_years=len(dated) > 0 and has_short_year(lexicon.words[dated[0]]),
        )

    def __add__(self, other: TextFacts) -> TextFacts:
        if isinstance(self.levels, Counter) and isinstance(other.levels, Counter):
            levels = _bounded(self.levels + other.levels)
        else:
            levels = self.distinct + other.distinct
        return TextFacts(
            self.rows + other.rows,
            self.filled + other.filled,
            levels,
            {way: found + other.readings[way] for way, found in self.readings.items()},
            other.units | self.units,
            self.has_code or other.has_code,
            self.all_digits and other.all_digits,
            self.two_dates or other.two_dates,
            self.short_years or other.short_years,
        )

    @property
    def distinct(self) -> Distinct:
        return self.levels if isinstance(self.levels, Distinct) else _sketch(self.levels)


def _bounded(levels: Counter[str]) -> Counter[str] | Distinct:
    return levels if len(levels) <= MAX_DISTINCT else _sketch(levels)


def _sketch(levels: Counter[str]) -> Distinct:
    words = [word for word in levels if not is_missing(word)]
    return Distinct.of(np.array(words, object), sum(map(levels.__getitem__, words)))


@dataclass(frozen=True, eq=False)
class Survey:
    """Of the rows that have every target."""

    n_read: int
    block_rows: list[int]  # such rows in each block
    texts: dict[str, TextFacts]
    dates: frozenset[str]  # these three are the columns with such a type of their own
    durations: frozenset[str]
    declared: frozenset[str]
    blank_rows: int = 0
    gap_words: Counter[str] = field(default_factory=Counter)  # that the first target has in the other rows

    @staticmethod
    def of(roles: Roles, used: Collection[str], first_year: int, block: Block) -> Survey:
        usable = roles.with_targets(block)
        texts = {name: text for name, text in usable.texts.items() if name in used}
        facts = {name: TextFacts.of(usable, name, text, first_year) for name, text in texts.items()}
        types = block.dates, block.durations, block.declared
        return Survey(
            len(block),
            [len(usable)],
            facts,
            *types,
            blank_rows=len(block.blank_rows),
            gap_words=_gap_words(roles, block, usable),
        )

    @property
    def n_rows(self) -> int:
        return sum(self.block_rows)

    def __add__(self, other: Survey) -> Survey:
        both = {name: self.texts[name] + other.texts[name] for name in self.texts.keys() & other.texts.keys()}
        return Survey(
            self.n_read + other.n_read,
            self.block_rows + other.block_rows,
            self.texts | other.texts | both,
            self.dates | other.dates,
            self.durations | other.durations,
            self.declared | other.declared,
            self.blank_rows + other.blank_rows,
            self.gap_words + other.gap_words,
        )

    def mixed(self) -> set[str]:
        """Columns that were text in some blocks only, where that text is more than plain numbers."""
        return {
            name
            for name, facts in self.texts.items()
            if facts.rows < self.n_rows
            and (facts.readings["number"].stray or facts.has_code or facts.units.keys() - {""})
        }


def _gap_words(roles: Roles, block: Block, usable: Block) -> Counter[str]:
    found = Counter[str]()
    if len(usable) < len(block) and (name := roles.targets[0]) in block.texts:
        text = block.texts[name]
        for word, count in zip(text.lexicon.words, (text.counts() - usable.texts[name].counts()).tolist(), strict=True):
            if count and word and is_missing(word):
                found[word] += count
    return found

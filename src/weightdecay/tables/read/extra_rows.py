"""Rows that are not data: units under the header, totals anywhere, and notes at the end.

They are judged by sums over the whole file, so it doesn't matter where the file is cut into blocks.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.tables.cells.words import is_missing, is_unit
from weightdecay.tables.read.block import Block

UNITS, TOTAL, NOTE = "units", "totals", "notes"

_NOTE = re.compile(r"(?i)[#*] |[`©]|(?:notes?|source|generated|exported|end of)\b|注|备注|数据来源|来源")
_SUM_WORDS = r"totals?|totale|totaal|sum|summe|gesamt|[合总] ?计"
_LABELS = {
    "subtotal": r"sub-? ?totals?(?: .+)?|小 ?计",
    "grand_total": rf"grand (?:{_SUM_WORDS})",
    "named_total": r".+ total",  # "North total", but also "Cholesterol total"
    "total": _SUM_WORDS,
    "mean": r"mean|average|平均值?",
}
_LABEL = re.compile(
    "(?i)(?:" + "|".join(f"(?P<{label}>{words})" for label, words in _LABELS.items()) + r"):?(?: ?\(.*\))?"
)
_LONGEST_LABEL, _LONGEST_NOTES = 40, 20  # characters, and rows
_WATCHED_COLUMNS = 5  # at each end. A total of cells with one sign is its column's largest cell
_FEWEST_SUMMED = 5  # rows, for a total without a label: among fewer, sums match by chance
_NESTINGS = (1, 2, 3)  # levels of subtotals, each of which adds up to the data once more
_ROWS_PER_SUBTOTAL = 3  # at least, on average
_OUTGROWN = 3  # times the mean of the other rows
_EXACT, _ROUNDED = 1e-9, 1e-3


@dataclass(frozen=True, eq=False)
class _Sums:
    """Over some rows, for each of the table's columns."""

    n_rows: int
    total: np.ndarray  # (2, columns): with a decimal point, and with a decimal comma
    numbers: np.ndarray
    nonzero: np.ndarray
    words: np.ndarray  # cells that are neither numbers nor missing

    @staticmethod
    def of(block: Block, place: dict[str, int]) -> _Sums:
        sums = _Sums(len(block), np.zeros((2, len(place))), *np.zeros((3, len(place))))
        stored, values = [place[name] for name in block.places], block.numbers
        total, count = values.sum(axis=0), np.full(len(stored), len(block))
        nonzero = np.count_nonzero(values, axis=0)
        if (gappy := np.isnan(total)).any():
            gaps = np.isnan(values[:, gappy]).sum(axis=0)
            total[gappy], count[gappy], nonzero[gappy] = (
                np.nansum(values[:, gappy], axis=0),
                len(block) - gaps,
                nonzero[gappy] - gaps,
            )
        sums.total[:, stored], sums.numbers[stored], sums.nonzero[stored] = total, count, nonzero
        for name in block.dates:
            sums.total[:, place[name]] = sums.numbers[place[name]] = sums.nonzero[place[name]] = 0
        for name, text in block.texts.items():
            numbers, counts, column = text.lexicon.numbers, text.counts(), place[name]
            read = numbers.readable & (counts > 0)
            sums.words[column] = counts[~read & ~text.lexicon.missing].sum()
            if read.any():
                sums.total[:, column] = [counts[read] @ numbers.with_mark(mark)[read] for mark in ".,"]
                sums.numbers[column] = counts[read].sum()
                sums.nonzero[column] = counts[read & (numbers.with_point != 0)].sum()
        return sums

    def __add__(self, other: _Sums) -> _Sums:
        return _Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __sub__(self, other: _Sums) -> _Sums:
        return _Sums(*(mine - theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def n_numeric(self) -> int:
        """How many columns hold a number."""
        return int(np.count_nonzero(self.numbers))

    def matches(self, expected: np.ndarray, others: _Sums, tolerance: float) -> np.ndarray:
        """Marks the columns whose total is as `expected`. A match with one or two other cells says nothing."""
        close = np.isclose(self.total, expected, rtol=tolerance, atol=0).any(axis=0)
        return close & (self.numbers > 0) & (self.nonzero > 0) & (others.nonzero > 2)


@dataclass(frozen=True, eq=False)
class _Rows:
    """One row, or all those with one label."""

    number: int  # of the first
    sums: _Sums
    label: str | None = None

    def __add__(self, other: _Rows) -> _Rows:
        return _Rows(self.number, self.sums + other.sums, self.label)


@dataclass(frozen=True, eq=False)
class Ledger:
    """What one file's blocks add up to."""

    everything: _Sums
    labelled: dict[str, _Rows]
    largest: dict[int, _Rows]  # by column: the row with its largest cell
    units: tuple[int, list[int]] | None  # the first row and its filled columns, if those hold only units
    tail: list[tuple[int, str | None]]  # the last rows, each with its only cell if that is text

    @staticmethod
    def of(block: Block, names: Sequence[str]) -> Ledger:
        place = {name: index for index, name in enumerate(names)}
        labels = _labels(block)

        def summed(positions: np.ndarray) -> _Rows:
            return _Rows(int(block.rows[positions[0]]), _Sums.of(block.take(positions), place), labels[positions[0]])

        with np.errstate(all="ignore"):
            labelled = {
                label: summed(np.flatnonzero(labels == label)) for label in set(labels[labels.astype(np.bool_)])
            }
            tops = {place[name]: position for name, position in _largest_cells(block)}
            rows = {position: summed(np.array([position])) for position in set(tops.values())}
            everything = _Sums.of(block, place)
        last = range(len(block))[-_LONGEST_NOTES - 1 :]
        return Ledger(
            everything,
            labelled,
            {column: rows[position] for column, position in tops.items()},
            _units(block, place),
            [(int(block.rows[position]), _lone_cell(block, position)) for position in last],
        )

    def __add__(self, later: Ledger) -> Ledger:
        labelled = self.labelled | {
            label: self.labelled[label] + rows if label in self.labelled else rows
            for label, rows in later.labelled.items()
        }
        largest = self.largest | {
            column: max(self.largest.get(column, row), row, key=lambda each: abs(each.sums.total[:, column]).max())
            for column, row in later.largest.items()
        }
        tail = (self.tail + later.tail)[-_LONGEST_NOTES - 1 :]
        with np.errstate(all="ignore"):
            return Ledger(self.everything + later.everything, labelled, largest, self.units, tail)

    def extra_rows(self) -> dict[int, str]:
        """Each one's number, and what it holds."""
        n_columns = len(self.everything.words)
        if n_columns < 2:
            return {}
        with np.errstate(all="ignore"):
            found = {row.number: TOTAL for row in self._totals()} | dict.fromkeys(self._notes(), NOTE)
        if self.units and any(self.everything.words[c] == 1 and self.everything.numbers[c] for c in self.units[1]):
            found[self.units[0]] = UNITS
        return found

    def _notes(self) -> list[int]:
        """From the first that looks like a note, or has several words after empty rows, if only lone cells follow."""
        first = len(self.tail)
        for index in reversed(range(1, len(self.tail))):
            number, word = self.tail[index]
            if word is None:
                break
            if _NOTE.match(word) or (number > self.tail[index - 1][0] + 1 and " " in word):
                first = index
        return [number for number, _ in self.tail[first:]]

    def _totals(self) -> list[_Rows]:
        """Rows that total or average all the others. They are sought by a label that is theirs alone, and by size."""
        lone = {rows.number: rows for rows in self.labelled.values() if rows.sums.n_rows == 1}
        rest = reduce(_Sums.__sub__, (row.sums for row in lone.values()), self.everything)
        found = {
            number: row
            for number, row in lone.items()
            if any(_sums_up(row, others) for others in (rest, self.everything - row.sums))
        }
        for column, row in self.largest.items():
            if _is_total_in(column, row, rest if row.number in lone else rest - row.sums):
                found[row.number] = row
        return list(found.values())

    def require_no_subtotals(self, source: str) -> None:
        """Of a file without its extra rows. Totals of parts would outweigh every real row."""
        labelled = [rows for label, rows in self.labelled.items() if label != "mean"]
        if not labelled:
            return
        with np.errstate(all="ignore"):
            totals = reduce(add, labelled).sums
            others = self.everything - totals
            culprits = labelled if _are_subtotals(totals, others) else self._outgrowing(others)
        if culprits:
            raise InputError(
                f"{source}, row {min(rows.number for rows in culprits)}: this row looks like a total of other rows. "
                "Remove such rows, or use `all_rows=True` if they are data."
            )

    def _outgrowing(self, others: _Sums) -> list[_Rows]:
        """The rows that a lone subtotal covers can't be known, but it outgrows them in most columns."""
        limits = _OUTGROWN * np.abs(others.total / others.numbers)
        lone_totals = [
            key for key in ("total", "grand_total") if key in self.labelled and self.labelled[key].sums.n_rows == 1
        ]
        rows = [
            row
            for column, row in self.largest.items()
            if row.label in ("subtotal", *lone_totals) and (np.abs(row.sums.total) > limits)[:, column].any()
        ]
        is_most = rows and len(rows) > min(rows[0].sums.n_numeric, len(self.largest)) / 2
        return rows if is_most else []


def _is_total_in(column: int, row: _Rows, others: _Sums) -> bool:
    """With a total's label, a match in this column is enough. Without, half the row must match exactly."""
    if row.label not in (None, "mean"):
        return bool(row.sums.matches(others.total, others, _ROUNDED)[column])
    n_words = row.sums.words.sum()
    if n_words > 1 or others.n_rows < _FEWEST_SUMMED:
        return False
    matches = row.sums.matches(others.total, others, _EXACT)
    is_only_cell = n_words == 0 and row.sums.n_numeric == 1  # otherwise one match may be chance
    return bool(matches[column] and matches.sum() >= max(1 if is_only_cell else 2, row.sums.n_numeric / 2))


def _are_subtotals(totals: _Sums, others: _Sums) -> bool:
    """In most columns, the labelled rows add up to what the others do."""
    return any(
        totals.matches(levels * others.total, others, _ROUNDED).sum() > totals.n_numeric / 2
        and totals.n_rows * _ROWS_PER_SUBTOTAL <= levels * others.n_rows
        for levels in _NESTINGS
    )


def _sums_up(row: _Rows, others: _Sums) -> bool:
    mean = others.total / others.numbers
    means = [row.sums.matches(each, others, _ROUNDED) for each in (mean, mean.round(1), mean.round(2))]
    if row.label == "mean":
        return bool(np.any(means, axis=0).sum() > row.sums.n_numeric / 2)
    sums = row.sums.matches(others.total, others, _ROUNDED)
    return bool(sums.any() and np.any([sums, *means], axis=0).sum() >= row.sums.n_numeric / 2)


def _labels(block: Block) -> np.ndarray:
    """For each row, the key in `_LABELS` that one of its cells matches, or None."""
    labels = np.full(len(block), None, object)
    for text in block.texts.values():
        found = {
            code: parts.lastgroup
            for code, word in enumerate(text.lexicon.words)
            if len(word) < _LONGEST_LABEL and (parts := _LABEL.fullmatch(word))
        }
        for position in np.flatnonzero(np.isin(text.codes, list(found))) if found else ():
            label = found[text.codes[position]]
            labels[position] = labels[position] if label == "mean" and labels[position] else label
    return labels


def _largest_cells(block: Block) -> Iterator[tuple[str, int]]:
    stored = [name for name in block.places if name not in block.dates]
    for name in dict.fromkeys(stored[:_WATCHED_COLUMNS] + stored[-_WATCHED_COLUMNS:]):
        yield name, int(np.fmax(np.abs(block.column(name)), -1).argmax())
    for name, text in block.texts.items():
        if text.lexicon.numbers.readable.any():
            sizes = np.fmax(np.abs(text.lexicon.numbers.with_point), np.abs(text.lexicon.numbers.with_comma))
            yield name, int(np.fmax(sizes, -1)[text.codes].argmax())


def _units(block: Block, place: dict[str, int]) -> tuple[int, list[int]] | None:
    words = {name: text.word(0) for name, text in block.texts.items() if not is_missing(text.word(0))}
    if not np.isnan(block.numbers[0]).all() or not all(map(is_unit, words.values())):
        return None
    return int(block.rows[0]), [place[name] for name in words]


def _lone_cell(block: Block, position: int) -> str | None:
    if not np.isnan(block.numbers[position]).all():
        return None
    words = [word for text in block.texts.values() if (word := text.word(position))]
    return words[0] if len(words) == 1 else None

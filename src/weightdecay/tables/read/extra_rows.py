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
_LABEL = re.compile(
    r"(?i)(?:(?P<part>sub-? ?totals?(?: .+)?|小 ?计)|(?P<named>(?!grand ).+ total)"
    rf"|(?P<grand>grand )?(?P<sum>{_SUM_WORDS})|(?P<mean>mean|average|平均值?)):?(?: ?\(.*\))?"
)
_LONGEST_LABEL, _LONGEST_NOTES = 40, 20  # characters, and rows
_WATCHED_COLUMNS = 5  # at each end, in which the largest cell is looked at, since a total is the largest
_FEWEST_SUMMED = 5  # rows, for a total without a label: among fewer, sums match by chance
_OUTGROWN = 3  # times the mean of the other rows
_EXACT, _ROUNDED = 1e-9, 1e-3


@dataclass(frozen=True, eq=False)
class _Sums:
    """Over some rows, for each of the table's columns."""

    n_rows: int
    total: np.ndarray  # (2, columns): with a decimal point, and with a decimal comma
    numbers: np.ndarray
    nonzero: np.ndarray
    words: np.ndarray

    @staticmethod
    def of(block: Block, place: dict[str, int]) -> "_Sums":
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

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    def __sub__(self, other: "_Sums") -> "_Sums":
        return _Sums(*(mine - theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def n_filled(self) -> int:
        return int(np.count_nonzero(self.numbers))

    def matches(self, expected: np.ndarray, others: "_Sums", tolerance: float) -> np.ndarray:
        """Marks the columns whose total is as `expected`. A match with one or two other cells says nothing."""
        close = np.isclose(self.total, expected, rtol=tolerance, atol=0).any(axis=0)
        return close & (self.numbers > 0) & (self.nonzero > 0) & (others.nonzero > 2)


@dataclass(frozen=True, eq=False)
class _Rows:
    """One row, or all those with one label."""

    number: int  # of the first
    sums: _Sums
    label: str | None = None

    def __add__(self, other: "_Rows") -> "_Rows":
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
    def of(block: Block, names: Sequence[str]) -> "Ledger":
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
            [(int(block.rows[position]), _lone_word(block, position)) for position in last],
        )

    def __add__(self, later: "Ledger") -> "Ledger":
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
        if len(self.everything.words) < 2:
            return {}
        with np.errstate(all="ignore"):
            found = {row.number: TOTAL for row in self._totals()} | dict.fromkeys(self._notes(), NOTE)
        if self.units and any(self.everything.words[c] == 1 and self.everything.numbers[c] for c in self.units[1]):
            found[self.units[0]] = UNITS
        return found

    def _notes(self) -> list[int]:
        """From the first that looks like a note, or is a sentence after a gap, if only lone words follow."""
        first = len(self.tail)
        for index in reversed(range(1, len(self.tail))):
            number, word = self.tail[index]
            if word is None:
                break
            if _NOTE.match(word) or (number > self.tail[index - 1][0] + 1 and " " in word):
                first = index
        return [number for number, _ in self.tail[first:]]

    def _totals(self) -> list[_Rows]:
        """A label that a single row has marks a total or a mean, if the numbers bear it out."""
        alone = [rows for rows in self.labelled.values() if rows.sums.n_rows == 1]
        unlabelled = reduce(_Sums.__sub__, (row.sums for row in alone), self.everything)
        found = {
            row.number: row
            for row in alone
            if any(_sums_up(row, others) for others in (unlabelled, self.everything - row.sums))
        }
        for column, row in self.largest.items():
            is_alone = any(row.number == each.number for each in alone)
            others = unlabelled if is_alone else unlabelled - row.sums
            says_so = row.label is not None and row.label != "mean"
            matches = row.sums.matches(others.total, others, _ROUNDED if says_so else _EXACT)
            enough = max(2 if row.sums.words.any() else min(2, row.sums.n_filled), row.sums.n_filled / 2)
            is_plain = matches.sum() >= enough and row.sums.words.sum() <= 1 and others.n_rows >= _FEWEST_SUMMED
            if matches[column] and (says_so or is_plain):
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
            add_up = any(
                totals.matches(times * others.total, others, _ROUNDED).sum() > totals.n_filled / 2
                and totals.n_rows <= times * others.n_rows / 3
                for times in (1, 2, 3)
            )
            # The rows that a lone subtotal covers can't be known, but it outgrows them in most columns.
            means = np.abs(others.total / others.numbers)
            outgrowing = [
                row
                for column, row in self.largest.items()
                if (
                    row.label == "part" or (row.label in ("sum", "grand") and self.labelled[row.label].sums.n_rows == 1)
                )
                and (np.abs(row.sums.total) > _OUTGROWN * means)[:, column].any()
            ]
        if add_up or (outgrowing and len(outgrowing) > min(outgrowing[0].sums.n_filled, len(self.largest)) / 2):
            raise InputError(
                f"{source}, row {min(rows.number for rows in labelled)}: this row looks like a total of other rows. "
                "Remove such rows, or use `all_rows=True` if they are data."
            )


def _sums_up(row: _Rows, others: _Sums) -> bool:
    mean = others.total / others.numbers
    means = [row.sums.matches(each, others, _ROUNDED) for each in (mean, mean.round(1), mean.round(2))]
    if row.label == "mean":
        return bool(np.any(means, axis=0).sum() > row.sums.n_filled / 2)
    sums = row.sums.matches(others.total, others, _ROUNDED)
    return bool(sums.any() and np.any([sums, *means], axis=0).sum() >= row.sums.n_filled / 2)


def _labels(block: Block) -> np.ndarray:
    """For each row, the kind of total that one of its cells names, or None."""
    labels = np.full(len(block), None, object)
    for text in block.texts.values():
        found = {
            code: "grand" if parts["grand"] else parts.lastgroup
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
        if text.lexicon.numbers.readable.sum() > 2:
            sizes = np.fmax(np.abs(text.lexicon.numbers.with_point), np.abs(text.lexicon.numbers.with_comma))
            yield name, int(np.fmax(sizes, -1)[text.codes].argmax())


def _units(block: Block, place: dict[str, int]) -> tuple[int, list[int]] | None:
    words = {name: text.word(0) for name, text in block.texts.items() if not is_missing(text.word(0))}
    if not np.isnan(block.numbers[0]).all() or not all(map(is_unit, words.values())):
        return None
    return int(block.rows[0]), [place[name] for name in words]


def _lone_word(block: Block, position: int) -> str | None:
    if not np.isnan(block.numbers[position]).all():
        return None
    words = [word for text in block.texts.values() if (word := text.word(position))]
    return words[0] if len(words) == 1 else None

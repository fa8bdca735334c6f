"""Which mark is the decimal one, for cells such as 2.500 that make sense with both.

A column's own cells decide, then the file's other columns, then the other files. Only then does anything else count.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.tables.read.block import Block, ParsedWith, Text


def _merged(mine: dict[str, str], theirs: dict[str, str]) -> dict[str, str]:
    """The least example of each, so that it doesn't depend on the order of rows."""
    return mine | {mark: min(cell, mine.get(mark, cell)) for mark, cell in theirs.items()}


@dataclass(frozen=True)
class _Column:
    lead: int = 0  # of numbers over other cells
    needs: dict[str, str] = field(default_factory=dict)  # mark → a cell that makes sense only with it as the decimal
    doubtful: dict[str, str] = field(default_factory=dict)  # mark → a cell in which it could be either

    @staticmethod
    def of(text: Text) -> _Column:
        numbers, words, counts = text.lexicon.numbers, text.lexicon.words, text.counts()
        readable, has_point, has_comma = numbers.readable, ~np.isnan(numbers.with_point), ~np.isnan(numbers.with_comma)
        lead = int(counts[readable].sum() - counts[~readable & ~text.lexicon.missing].sum())

        def cells(marked: np.ndarray) -> list[str]:
            return [words[code] for code in np.flatnonzero(marked & (counts > 0)).tolist()]

        needs = {".": cells(has_point & ~has_comma), ",": cells(has_comma & ~has_point)}
        either = cells(has_point & has_comma & (numbers.with_point != numbers.with_comma))
        doubtful = {mark: [cell for cell in either if mark in cell] for mark in ".,"}
        return _Column(
            lead, *({mark: min(found) for mark, found in each.items() if found} for each in (needs, doubtful))
        )

    def __add__(self, other: _Column) -> _Column:
        return _Column(self.lead + other.lead, _merged(self.needs, other.needs), _merged(self.doubtful, other.doubtful))


@dataclass(frozen=True)
class Evidence:
    """Of one file."""

    columns: dict[str, _Column]
    parsed_with: ParsedWith | None

    @staticmethod
    def of(block: Block, used: Collection[str]) -> Evidence:
        columns = {name: _Column.of(text) for name, text in block.texts.items() if name in used}
        parsed = block.parsed_with
        return Evidence(
            columns, None if parsed is None else ParsedWith(parsed.mark, parsed.shown, parsed.unsure.intersection(used))
        )

    def __add__(self, other: Evidence) -> Evidence:
        columns = self.columns | {name: self.columns.get(name, _Column()) + c for name, c in other.columns.items()}
        mine, theirs = self.parsed_with, other.parsed_with
        if mine and theirs and mine != theirs:
            mine = ParsedWith(mine.mark, mine.shown | theirs.shown, mine.unsure | theirs.unsure)
        return Evidence(columns, mine or theirs)

    @property
    def of_numbers(self) -> dict[str, _Column]:
        return {name: column for name, column in self.columns.items() if column.lead >= 0}

    @property
    def shown(self) -> set[str]:
        marks = {mark for column in self.of_numbers.values() for mark in column.needs}
        return marks | {self.parsed_with.mark} if self.parsed_with and self.parsed_with.shown else marks


@dataclass(frozen=True)
class Marks:
    by_file: dict[str, dict[str, str]]  # file → column → mark
    usual: str
    notices: list[str]


@dataclass(frozen=True)
class Judge:
    evidence: Mapping[str, Evidence]  # by file
    separators: Mapping[str, str | None]
    given: str | None
    trained: str | None  # the mark of the table that a model was fitted on

    def to_reread(self) -> set[str]:
        """Columns that the parser may have read with the wrong mark. Only their text can tell."""
        names: set[str] = set()
        for source, found in self.evidence.items():
            parsed = found.parsed_with
            if parsed is None or self.given:
                continue
            in_doubt = not found.shown and any(column.doubtful for column in found.of_numbers.values())
            if in_doubt or self._default(source, parsed.mark) != parsed.mark:
                names |= parsed.unsure
            for name in parsed.shown & found.columns.keys():  # text in some blocks, and parsed in others
                column = found.columns[name]
                if (column.needs or column.doubtful) and column.needs.keys() != {parsed.mark}:
                    names.add(name)
        return names

    def marks(self) -> Marks:
        by_file: dict[str, dict[str, str]] = {source: {} for source in self.evidence}
        grouped = []
        for source, found in self.evidence.items():
            for name, column in found.of_numbers.items():
                if column.doubtful:
                    by_file[source][name] = mark = self._mark(source, name, column)
                    grouped += (
                        [column.doubtful[","]] if mark == "." and "," in column.doubtful and not column.needs else []
                    )
        shown = self._shown_anywhere()
        notices = ["Read the comma as a decimal mark (--decimal)."] if "," in shown else []
        notices += [f"Read the comma in {min(grouped)!r} as a thousands separator (--decimal)."] if grouped else []
        return Marks(by_file, self.given or ("," if shown == {","} else "."), [] if self.given else notices)

    def _mark(self, source: str, name: str, column: _Column) -> str:
        if self.given:
            return self.given
        if len(column.needs) == 1:
            return next(iter(column.needs))
        defaults = {self._default(source, mark) for mark in column.doubtful}
        if not column.needs and len(defaults) == 1 and (mark := defaults.pop()):
            return mark
        raise InputError(
            f"{source}, column {name!r}: {min(column.doubtful.values())!r} may have a decimal mark or a thousands "
            "separator. Say which mark is the decimal one: `decimal=','` or `decimal='.'`"
        )

    def _shown_anywhere(self) -> set[str]:
        return {mark for found in self.evidence.values() for mark in found.shown}

    def _default(self, source: str, in_cell: str) -> str | None:
        """For a column that doesn't show its own mark, and whose cells hold `in_cell`. None if both are plausible."""
        if shown := self.evidence[source].shown or self._shown_anywhere():
            return shown.pop() if len(shown) == 1 else None
        separator = self.separators[source]
        if self.trained == ",":
            return None if separator == "," and in_cell == "." else ","
        return "." if separator in (",", None) or (in_cell == "." and separator != ";") else None

"""Which of a file's first rows name its columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.tables.cells.numbers import NO_NUMBER, read_number
from weightdecay.tables.cells.words import is_missing, is_unit
from weightdecay.tables.read.names import name_key

Record = tuple[int, list[str]]  # the number of the line on which a row ends, and its cells

_DEEPEST = 40  # rows of titles
_ROWS_BELOW, _COLUMNS = 50, 50  # that a row is compared with
_YEARS = range(1800, 2200)


@dataclass(frozen=True)
class Header:
    parts: list[tuple[str, ...]]  # for each column, what the header's rows say of it
    last_line: int
    advice: str = ""  # for when the table turns out to make no sense
    skipped_titles: int = 0

    @property
    def labels(self) -> list[str]:
        return [" ".join(parts) for parts in self.parts]


def wanted_keys(wanted: Sequence[str]) -> set[str]:
    return {name_key(name) for name in wanted[:_COLUMNS]}


def likely_header(records: list[Record], keys: set[str], given: tuple[int, ...]) -> int:
    """The first row that is as full as the table and names a wanted column, or else the first that is as full."""
    if given:
        return next((index for index, (line, _) in enumerate(records) if line >= given[-1]), len(records) - 1)
    rows = [row for _, row in records]
    filled, reach = [sum(map(bool, row)) for row in rows], [_reach(row) for row in rows]
    usual_filled, usual_reach = (sorted(sizes)[len(sizes) * 3 // 4] for sizes in (filled, reach))
    full = [index for index in range(len(rows)) if filled[index] > usual_filled / 2 or reach[index] >= usual_reach]
    named = [index for index in full[:_DEEPEST] if keys & set(map(name_key, rows[index]))]
    if not named:
        return next(index for index in full if filled[index] > usual_filled / 2)
    # A title may name the column too, but then it is narrower than the header, and the header holds no numbers.
    wider = (index for index in named[1:] if reach[index] > reach[named[0]] and _is_all_words(rows[index]))
    return named[0] if reach[named[0]] >= usual_reach else next(wider, named[0])


def find_header(records: list[Record], wanted: Sequence[str], given: tuple[int, ...], source: str) -> Header:
    """`records` are the first rows that are not blank. `wanted` are columns that the caller expects."""
    if given == (0,):
        return Header([(str(number + 1),) for number in range(max(_reach(row) for _, row in records))], last_line=0)
    if given:
        if given[-1] > records[-1][0]:
            raise InputError(f"`header_row={given[-1]}` is past the rows at the top of {source}.")
        chosen = dict(next(record for record in records if record[0] >= line) for line in given)
        return Header(_joined(list(chosen.values())), max(chosen))

    keys = wanted_keys(wanted)
    index = likely_header(records, keys, given)
    line, row = records[index]
    names_all = len(keys) > 2 and keys <= set(map(name_key, row))
    if not names_all and _is_like_data(row, [below for _, below in records[index + 1 :][:_ROWS_BELOW]]):
        raise InputError(
            f"{source} seems to have no header: its first rows all look like data. Use `header_row=0`, which names "
            "the columns 1, 2 and so on. If a row does hold the names, give its number instead."
        )
    return Header([(cell,) for cell in row], line, _advice(records, index), skipped_titles=index)


def _reach(row: list[str]) -> int:
    """How many cells there are, up to the last that is filled."""
    return next((len(row) - back for back, cell in enumerate(reversed(row)) if cell), 0)


def _number(cell: str) -> float | None:
    spelling = read_number(cell)
    if spelling is NO_NUMBER or (np.isnan(spelling.with_point) and np.isnan(spelling.with_comma)):
        return None
    return spelling.with_comma if np.isnan(spelling.with_point) else spelling.with_point


def _is_all_words(row: list[str]) -> bool:
    return all(_number(cell) is None for cell in row[:_COLUMNS])


def _is_like_data(row: list[str], below: list[list[str]]) -> bool:
    """Whether it has numbers just where the rows below have, and they are no series of years or wavelengths."""
    numbers, far_out = [], True
    for index in sorted({*range(len(row))[:_COLUMNS], *range(len(row))[-_COLUMNS:]}):
        if is_missing(row[index]):
            continue
        cells = [other[index] for other in below if index < len(other) and not is_missing(other[index])]
        own, values = _number(row[index]), [value for value in map(_number, cells) if value is not None]
        if cells and (own is None) == (len(values) > len(cells) / 2):
            return False
        if own is not None:
            numbers.append(own)
            low, high = min(values, default=0.0), max(values, default=0.0)
            far_out &= len(values) > 1 and not low - (high - low) <= own <= high + (high - low)
    if not numbers:
        return False
    is_ordered = len({np.sign(later - earlier) for earlier, later in pairwise(numbers)} | {1, -1}) == 2 and (
        numbers in (sorted(numbers), sorted(numbers, reverse=True))
    )
    counts = len(numbers) > 2 and numbers[0] in (0, 1) and set(np.diff(numbers)) == {1}
    is_series = far_out or counts or all(value in _YEARS for value in numbers) or _is_long_ladder(numbers)
    return not (is_ordered and is_series)


def _is_long_ladder(numbers: list[float]) -> bool:
    """Many nearly even steps, as between wavelengths."""
    steps = np.abs(np.diff(numbers[:_COLUMNS]))
    return len(steps) > 5 and bool(steps.max() < 2.5 * steps.min())


def _joined(rows: list[list[str]]) -> list[tuple[str, ...]]:
    """A name in an upper row spans the blank cells to its right, as far as the rows below have names."""
    width = max(map(len, rows))
    columns = [list(cells) for cells in zip(*(row + [""] * (width - len(row)) for row in rows), strict=True)]
    for left, column in pairwise(columns):
        if any(column):
            first_filled = next(level for level, cell in enumerate(column) if cell)
            column[:first_filled] = left[:first_filled]
    return [tuple(dict.fromkeys(" ".join(cell.split()) for cell in column if cell)) for column in columns]


def _advice(records: list[Record], index: int) -> str:
    """If a row beside the header holds only names too."""

    def holds_names(row: list[str]) -> bool:
        filled = [cell for cell in row if not is_missing(cell)]
        return len(filled) > 1 and _is_all_words(row) and not all(map(is_unit, filled))

    for first in (index, index - 1):
        pair, below = records[max(first, 0) : first + 2], records[first + 2 : first + 3]
        if len(pair) == 2 and all(holds_names(row) for _, row in pair) and below and not _is_all_words(below[0][1]):
            a, b = pair[0][0], pair[1][0]
            return f"If the names fill rows {a} and {b}, `header_row=[{a}, {b}]` joins them."
    return ""

"""From a text file's first lines: its separator and its header."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan

from weightdecay.base.errors import InputError
from weightdecay.tables.cells.numbers import read_number
from weightdecay.tables.cells.words import is_filler, is_missing
from weightdecay.tables.read.header import Header, Record, find_header, likely_header, wanted_keys
from weightdecay.tables.read.names import name_key, tidy_names
from weightdecay.tables.read.options import ReadOptions

# In a tie the earlier wins: commas also serve as decimal marks, and spaces stand inside names.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_PLAIN_NUMBER = re.compile(r"[-+]?\d*(?:[.,]\d+)?(?:[eE][-+]?\d+)?")
_HINTED_COLUMNS, _HINTING_ROWS = 200, 20


@dataclass(frozen=True)
class Hints:
    """How to parse quickly. A wrong hint costs time, and changes no result."""

    decimal: str
    shown: frozenset[str]  # columns with a cell that makes sense with that mark only
    text_names: frozenset[str]


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str]
    header: Header
    hints: Hints


def records(lines: Sequence[str], separator: str) -> Iterator[Record]:
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for record in reader:
        yield reader.line_num, [cell.strip() for cell in record]


def sniff(lines: list[str], source: str, wanted: Sequence[str], options: ReadOptions) -> Dialect:
    """`wanted` are columns that the caller expects, which mark the header among titles and notes."""
    present = [each for each in _SEPARATORS if each == "," or any(each in line for line in lines)]
    try:
        readings = {
            separator: [(line, row) for line, row in records(lines, separator) if any(row)]
            for separator in ([options.separator] if options.separator else present)
        }
    except csv.Error as error:
        raise InputError(f"{source} can't be read as a table: {error}.") from error
    readings = {separator: rows for separator, rows in readings.items() if rows}
    if not readings:
        raise InputError(f"{source} is empty.")
    keys = set() if options.header_row == (0,) else wanted_keys(wanted)
    separator = max(readings, key=lambda each: _merit(readings[each], keys, options.header_row, each))

    header = find_header(readings[separator], wanted, options.header_row, source)
    body = [(line, row) for line, row in readings[separator] if line > header.last_line]
    if _has_row_names(header, body, lines):
        header = Header([(), *header.parts], header.last_line, header.advice, header.skipped_titles)
    names = tidy_names(header.labels, source)
    return Dialect(separator, names, header, _hints(names, [row for _, row in body[:_HINTING_ROWS]], options.decimal))


def _merit(rows: list[Record], keys: set[str], given: tuple[int, ...], separator: str) -> tuple[float, ...]:
    """How well a separator explains a header and the rows under it."""
    rows = rows[likely_header(rows, keys, given) :]
    header = rows[0][1]
    fitting = sum(len(row) - len(header) in (0, 1) for _, row in rows) / len(rows)
    splits = len(header) > 1 and fitting > 0.5
    return (
        bool(keys & set(map(name_key, header))),
        splits and separator != " ",
        round(fitting * splits, 1),
        separator == "," and not splits,
    )


def _has_row_names(header: Header, body: list[Record], lines: list[str]) -> bool:
    """R writes no name above its row names, which are different names, or numbers that are quoted or count."""
    longer = [row for _, row in body if len(row) == len(header.parts) + 1]
    if len(longer) <= len(body) / 2 or not header.labels[-1] or all(is_filler(row[-1]) for row in longer):
        return False
    first = [row[0] for _, row in body]
    quoted = all(lines[line - 1].lstrip().startswith('"') for line, _ in body)
    are_numbers = any(map(_PLAIN_NUMBER.fullmatch, first))
    are_row_numbers = len(first) > 2 and all(map(str.isdecimal, first)) and _may_count(list(map(int, first)))
    return len(set(first)) == len(first) and (quoted or are_row_numbers or not are_numbers)


def _may_count(numbers: list[int]) -> bool:
    """In any order. A long run of different whole numbers is the start of a shuffled count."""
    return len(numbers) > 100 or (min(numbers) <= 1 and max(numbers) - min(numbers) == len(numbers) - 1)


def _hints(names: list[str], rows: list[list[str]], given: str | None) -> Hints:
    text_names, shown = set(), {".": set[str](), ",": set[str]()}
    for index, name in enumerate(names[:_HINTED_COLUMNS]):
        cells = [row[index] for row in rows if index < len(row) and not is_missing(row[index])]
        plain = list(filter(_PLAIN_NUMBER.fullmatch, cells))
        if len(plain) < len(cells) / 2:
            text_names.add(name)
            continue
        for with_point, with_comma, _ in map(read_number, plain):
            if isnan(with_point) != isnan(with_comma):
                shown["," if isnan(with_point) else "."].add(name)
                break
    decimal = given or ("," if len(shown[","]) > len(shown["."]) else ".")
    return Hints(decimal, frozenset(shown[decimal]), frozenset(text_names))

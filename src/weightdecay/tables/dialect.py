"""From a file's first lines: its separator, where its header is, its decimal mark and its text columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

from weightdecay.base.checks import one_of, whole_number
from weightdecay.base.errors import InputError
from weightdecay.tables import cells
from weightdecay.tables.footer import TOTAL
from weightdecay.tables.names import name_key, tidy_names

# In a tie the earlier wins: commas also serve as decimal marks, and spaces stand inside names.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SPELT_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_PLAIN_NUMBER = re.compile(r"[-+]?(?:0|[1-9]\d*)?(?:([.,])\d+)?(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class ReadOptions:
    """Each settles something that is otherwise worked out, or refused as ambiguous."""

    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    date_order: str | None = None
    training_decimal: str | None = None  # for a file that is read with a model

    @staticmethod
    def of(given: dict[str, Any]) -> "ReadOptions":
        known = [field.name for field in fields(ReadOptions) if field.name != "training_decimal"]
        for name in given.keys() - known:
            raise InputError(f"There is no option {name!r}. The options for reading are {', '.join(known)}.")
        return ReadOptions(**given)

    def __post_init__(self) -> None:
        if self.decimal is not None:
            one_of("--decimal", self.decimal, (".", ","))
        if self.date_order is not None:
            one_of("--date-order", self.date_order, cells.DATE_ORDERS)
        if self.header_row is not None:
            whole_number("--header-row", self.header_row)
        if self.separator not in (None, *_SPELT_SEPARATORS) and not re.fullmatch(
            r"[\x01\t\x1f !#-~]", self.separator or ""
        ):
            raise InputError(f"--separator must be one ASCII character, tab or space, not {self.separator!r}.")


@dataclass(frozen=True)
class Dialect:
    separator: str
    decimal: str
    names: list[str]
    text_names: frozenset[str]  # columns that don't start as plain numbers
    header_lines: int  # up to and including the header, and its row of units if it has one
    has_units: bool


def records(lines: Sequence[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, after the number of the line on which it ends."""
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for record in reader:
        yield reader.line_num, [cell.strip() for cell in record]


def sniff(lines: list[str], source: str, wanted: Sequence[str], options: ReadOptions) -> Dialect:
    """`wanted` are columns that the caller expects, which mark the header among titles and notes."""
    given = options.separator and _SPELT_SEPARATORS.get(options.separator, options.separator)
    keys = {name_key(name) for name in wanted[:50]}
    try:
        readings = {
            separator: [(line, row) for line, row in records(lines, separator) if any(row)]
            for separator in ([given] if given else _SEPARATORS)
            if given or separator == "," or any(separator in line for line in lines)
        }
    except csv.Error as error:
        raise InputError(f"{source} can't be read as a table: {error}.") from error
    readings = {separator: rows for separator, rows in readings.items() if rows}
    if not readings:
        raise InputError(f"{source} is empty.")
    headers = {separator: _header(rows, keys, options.header_row, source) for separator, rows in readings.items()}
    separator = max(readings, key=lambda separator: _merit(readings[separator][headers[separator] :], keys, separator))
    (header_lines, labels), *body = readings[separator][headers[separator] :]

    widths = Counter(len(row) for _, row in body)
    longer = widths[len(labels) + 1] > len(body) / 2
    if longer and labels[-1] and any(row[-1] for _, row in body) and _has_row_names(body, lines):
        labels = ["", *labels]  # R writes no name above its row names
    for line, row in body:
        if any(row[len(labels) :]):
            raise InputError(
                f"{source}, row {line}: {len(row)} cells, but the header on row {header_lines} has {len(labels)}. "
                "Quote cells that hold the separator, or settle the layout with --separator or --header-row."
            )
    names = tidy_names(labels + [""] * (max(widths, default=0) - len(labels)), source)
    if not keys & set(map(name_key, labels)) and all(_PLAIN_NUMBER.fullmatch(label) for label in labels):
        raise InputError(f"{source} has no header: row {header_lines} holds only numbers. Add a row of names.")

    if has_units := _starts_with_units([row for _, row in body]):
        (header_lines, _), *body = body
    # Notes and a row of totals say nothing of the columns' types.
    data = [row for _, row in body if len(names) < 3 or sum(map(bool, row)) > 1]
    data = data[:-3] + [row for row in data[-3:] if not any(map(TOTAL.fullmatch, row[:50]))]
    columns = [{row[index] for row in data if index < len(row)} for index in range(len(names))]
    decimal = options.decimal or _decimal_mark(columns, names, separator, source, options.training_decimal)
    text_names = frozenset(name for name, seen in zip(names, columns, strict=True) if not _all_plain(seen, decimal))
    return Dialect(separator, decimal, names, text_names, header_lines, has_units)


def _starts_with_units(rows: list[list[str]]) -> bool:
    """Whether the first row holds nothing but units, at least one above numbers, and none that recurs as a level."""
    words = {index: cell for index, cell in enumerate(rows[0] if rows else ()) if not cells.is_missing(cell)}
    if not all(map(cells.is_unit, words.values())):
        return False
    below = [{row[index] for row in rows[1:] if index < len(row)} for index in words]
    if any(word in seen for word, seen in zip(words.values(), below, strict=True)):
        return False
    return any(any(map(cells.bare_digits, seen)) for seen in below)


def _has_row_names(body: list[tuple[int, list[str]]], lines: list[str]) -> bool:
    """Whether the first cells are different names, or numbers that are quoted or count the rows."""
    first = [row[0] for _, row in body]
    quoted = all(lines[line - 1].lstrip().startswith('"') for line, _ in body)
    counting = len(first) > 2 and any(first == [str(start + row) for row in range(len(first))] for start in (0, 1))
    return len(set(first)) == len(first) and (quoted or counting or not any(map(_PLAIN_NUMBER.fullmatch, first)))


def _header(rows: list[tuple[int, list[str]]], keys: set[str], given: int | None, source: str) -> int:
    if given is not None:
        if given > rows[-1][0]:
            raise InputError(f"--header-row {given} is past the rows at the top of {source}.")
        return next(index for index, (line, _) in enumerate(rows) if line >= given)
    filled = [sum(map(bool, row)) for _, row in rows]
    usual = sorted(filled)[len(filled) * 3 // 4]
    candidates = [index for index, count in enumerate(filled) if count > usual / 2]
    named = [index for index in candidates[:40] if keys & set(map(name_key, rows[index][1]))]
    # Of a title and a header that both name a wanted column, the header is the fuller.
    return max(named or candidates[:1], key=lambda index: (min(filled[index], usual), -index))


def _merit(rows: list[tuple[int, list[str]]], keys: set[str], separator: str) -> tuple[bool, bool, float, bool]:
    """How well a separator explains a header and the rows under it."""
    header = rows[0][1]
    fitting = sum(len(row) - len(header) in (0, 1) for _, row in rows) / len(rows)
    splits = len(header) > 1 and fitting > 0.5
    return (
        bool(keys & set(map(name_key, header))),
        splits and separator != " ",
        round(fitting * splits, 1),
        separator == "," and not splits,
    )


def _all_plain(seen: set[str], decimal: str) -> bool:
    matches = (_PLAIN_NUMBER.fullmatch(cell) for cell in seen if not cells.is_missing(cell))
    return all(match and match[1] in (None, decimal) for match in matches)


def _decimal_mark(columns: list[set[str]], names: list[str], separator: str, source: str, trained: str | None) -> str:
    """The mark that more columns need. 1,234 alone needs neither."""
    votes, doubtful = Counter[str](), None
    for name, seen in zip(names[:200], columns, strict=False):
        digits = {cell: cells.bare_digits(cell) for cell in seen if not cells.is_missing(cell)}
        if sum(found is None for found in digits.values()) > len(digits) / 2:
            continue
        needed = set()
        for cell, found in sorted(digits.items()):
            point, comma = (cells.plain_digits(found or "x", mark) for mark in ".,")
            if (point is None) != (comma is None):
                needed.add("," if point is None else ".")
            elif point != comma and separator != "," and ("," in cell or separator == ";" or trained == ","):
                doubtful = name, cell
        votes.update(needed)
    if doubtful and not votes:
        if trained == ",":
            return trained
        raise InputError(
            f"{source}, column {doubtful[0]!r}: {doubtful[1]!r} may have a decimal mark or a thousands separator. "
            "Say which mark is the decimal one: --decimal , or --decimal ."
        )
    return "," if votes[","] > votes["."] else "."

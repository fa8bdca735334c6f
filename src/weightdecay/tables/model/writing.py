"""CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from pydantic_core import to_json

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # some spreadsheets also split at semicolons and tabs


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def inert(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula. Signed numbers need none."""
    risky = cell.lstrip()[:1] in ("=", "+", "-", "@") or cell[:1] in ("\t", "\r")
    return "'" + cell if risky and not re.fullmatch(r"\s*[-+][\d.,]+(?:[eE][-+]?\d+)?\s*", cell) else cell


def csv_column(different: Iterable[str], codes: np.ndarray) -> list[str]:
    """Each row's cell, ready to be joined with commas. `codes` gives its place among the `different` cells."""
    cells = [
        '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell for cell in map(inert, different)
    ]
    return [cells[code] for code in codes.tolist()]


def csv_rows(columns: list[list[str]], numbers: np.ndarray) -> str:
    """Lines of ready cells, each followed by its row of `numbers`."""
    if len(numbers) == 0:
        return ""
    # A JSON encoder writes the same shortest digits as `repr`, in a tenth of the time.
    cells = [to_json(column)[1:-1].decode().split(",") for column in numbers.T.tolist()]
    lines = map(",".join, zip(*columns, *cells, strict=True)) if columns or len(cells) > 1 else cells[0]
    return "\n".join(lines) + "\n"

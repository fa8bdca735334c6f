"""Options for reading. Each settles something that is otherwise worked out, or refused as ambiguous."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from weightdecay.base.checks import one_of, whole_number
from weightdecay.base.errors import InputError
from weightdecay.tables.cells.dates import DATE_ORDERS
from weightdecay.tables.cells.lexicon import spell

_SPELT_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}


def as_list(values: Any) -> list[Any]:
    if hasattr(values, "iloc"):
        raise InputError('Name columns of the table, such as target="price"; don\'t pass their values.')
    if values is None:
        return []
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header_row: tuple[int, ...] = ()  # (0,) for none
    date_order: str | None = None
    first_year: int | None = None
    missing: tuple[tuple[str | None, str], ...] = ()  # a column, or None for all, and a value that means nothing there
    all_rows: bool = False

    @staticmethod
    def of(given: dict[str, Any]) -> ReadOptions:
        known = [field.name for field in fields(ReadOptions)]
        if unknown := sorted(given.keys() - known):
            raise InputError(f"There is no option {unknown[0]!r}. The options for reading are {', '.join(known)}.")
        if given.get("decimal") is not None:
            one_of("`decimal=`", given["decimal"], (".", ","))
        if given.get("date_order") is not None:
            one_of("`date_order=`", given["date_order"], DATE_ORDERS)
        if given.get("first_year") is not None and whole_number("`first_year=`", given["first_year"], 1000) > 2900:
            raise InputError(f"`first_year=` must be a year such as 1930, not {given['first_year']}.")
        tidied: dict[str, Any] = {
            "separator": _separator(given.get("separator")),
            "header_row": _header_rows(given.get("header_row")),
            "missing": _missing(given.get("missing")),
        }
        return ReadOptions(**given | tidied)


def _separator(given: Any) -> str | None:
    if given is not None and given not in _SPELT_SEPARATORS and not re.fullmatch(r"[\x01\t\x1f !#-~]", str(given)):
        raise InputError(f"`separator=` must be one ASCII character, tab or space, not {given!r}.")
    return _SPELT_SEPARATORS.get(given, given)


def _header_rows(given: Any) -> tuple[int, ...]:
    rows = sorted({whole_number("`header_row=`", row, 0) for row in as_list(given)})
    if len(rows) > 1 and rows[0] == 0:
        raise InputError("`header_row=0` says that there is no header, so it can't be given with other rows.")
    return tuple(rows)


def _missing(given: Any) -> tuple[tuple[str | None, str], ...]:
    """From values, from COL=VALUE, or from a dict of columns."""
    if isinstance(given, Mapping):
        return tuple((str(name), str(spell(value))) for name, values in given.items() for value in as_list(values))
    parts = (spell(value).rpartition("=") for value in as_list(given))
    return tuple((name or None, str(value).strip()) for name, _, value in parts)

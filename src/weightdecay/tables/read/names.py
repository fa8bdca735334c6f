"""Column names: tidy, unique, and found however they are typed."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.base.text import listing
from weightdecay.tables.cells.words import is_filler

MAX_COLUMNS = 500_000
_PANDAS_INDEX = re.compile(r"Unnamed: 0(?:\.\d+)?|__index_level_\d+__")


def unnamed(position: int) -> str:
    return f"(column {position + 1})"


def is_index(name: str) -> bool:
    """An unnamed first column, or one that pandas wrote for its index."""
    return name == unnamed(0) or _PANDAS_INDEX.fullmatch(name) is not None


def tidy_names(labels: Iterable[Any], source: str) -> list[str]:
    names, seen = [], Counter[str]()
    for position, label in enumerate(labels):
        name = unicodedata.normalize("NFC", " ".join(str(label).replace("\ufeff", "").split()))
        name = unnamed(position) if is_filler(name) else name
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} (repeat {seen[name]})")
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{source} has {len(names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    if len(set(names)) < len(names):
        raise InputError(f"{source} has columns with the same name; give each its own.")
    return names


def name_key(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").split()).casefold()


def find_columns(wanted: Sequence[Any], names: Sequence[str], source: str) -> list[str]:
    """The table's name for each wanted one: the same, or the only one that differs in case or spacing alone."""
    present, asked = set(names), set(map(str, wanted))
    loose: dict[str, list[str]] = {}
    if not asked <= present:
        for name in names:
            if name not in asked:
                loose.setdefault(name_key(name), []).append(name)
    found = []
    for name in map(str, wanted):
        matches = [name] if name in present else loose.get(name_key(name), [])
        if len(matches) != 1:
            nearest = matches or difflib.get_close_matches(name, [n for n in names[:20_000] if n not in asked], n=1)
            hint = f"Did you mean {nearest[0]!r}?" if nearest else f"Its columns are {listing(list(names), 12)}."
            if "," in name and all(part.strip() in present for part in name.split(",")):
                hint = "Repeat the option for each column."
            absent = [other for other in map(str, wanted) if other not in present and name_key(other) not in loose]
            also = f" It also lacks {listing(absent[1:])}." if absent[1:] else ""
            raise InputError(f"{source} has no column {name!r}. {hint}{also}")
        if (twin := f"{matches[0]} (repeat 2)") in present and twin not in asked:
            raise InputError(f"{source} has more than one column {name!r}; give each its own name.")
        found.append(matches[0])
    return found

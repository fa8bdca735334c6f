"""`model.json`, which docs/model-format.md describes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import MISSING, dataclass, fields
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, read_versioned
from weightdecay.families.family import Family
from weightdecay.families.gaussian import LOG_GAUSSIAN
from weightdecay.families.known import FAMILIES, family_named, require_own_options
from weightdecay.families.likelihood import Likelihood
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Column
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.number import Boolean, Number
from weightdecay.tables.columns.term import SavedTerm
from weightdecay.tables.model.intervals import Intervals

FORMAT, VERSION = "weightdecay-model", 2

AnyColumn = Number | Boolean | Date | Category
_ALWAYS_WRITTEN = ("type", "fill", "date_order")


@dataclass(frozen=True, kw_only=True)
class Head:
    """All but the columns."""

    __pydantic_config__: ClassVar[Any] = Column.__pydantic_config__

    format: str = FORMAT
    version: int = VERSION
    family: str
    targets: list[str]
    decay: list[float]
    intercept: list[float]
    decimal: Literal[".", ","]
    classes: list[str] | list[bool] | list[int] | list[float] | None = None
    power: float | None = None
    exposure: str | None = None
    log_link: Literal[True] | None = None
    terms: list[SavedTerm] | None = None
    intervals: list[Intervals] | None = None

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise ValueError(f"this release knows no family {self.family!r}")
        require_own_options(self.family, self.power, self.exposure)
        if (self.classes is None) == (self.family == "logistic") or (self.family == "tweedie" and self.power is None):
            raise ValueError("classes go with the logistic family, and a power with tweedie")
        if self.classes is not None and not 1 < len(self.classes) == len(set(self.classes)):
            raise ValueError("classes must be two or more, and different")
        if self.log_link is not None and self.family != "gaussian":
            raise ValueError("log_link goes with the gaussian family")
        family = self.loaded_family()
        if isinstance(family, Likelihood) and len(self.targets) != 1:
            raise ValueError(f"the family {self.family!r} has one target")
        n_outputs = family.n_outputs if isinstance(family, Likelihood) else len(self.targets)
        if not 0 < len(self.targets) == len(set(self.targets)) == len(self.decay) or len(self.intercept) != n_outputs:
            raise ValueError("targets must be different, and each must have a decay and an intercept")
        if any(len(term.coef) != n_outputs for term in self.terms or ()):
            raise ValueError("a term needs a list of numbers for each output")
        if self.intervals is not None and (self.classes or len(self.intervals) != len(self.targets)):
            raise ValueError("intervals need an entry for each target, and don't go with classes")
        if any(len(term.coef) != 1 for each in self.intervals or () for term in each.terms):
            raise ValueError("a term of the intervals has one list of numbers")

    def loaded_family(self) -> Family:
        return LOG_GAUSSIAN if self.log_link else family_named(self.family, self.classes, self.power)


@dataclass(frozen=True)
class Content:
    head: Head
    columns: Sequence[Column]
    coef: list[list[list[float]]]  # by column, output and feature

    def to_json(self) -> bytes:
        spell = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=vars).encode
        head = {name: value for name, value in vars(self.head).items() if value is not None}
        entries = [_entry(column) | {"coef": coef} for column, coef in zip(self.columns, self.coef, strict=True)]
        lists = {"columns": entries} | {name: head.pop(name) for name in ("terms", "intervals") if name in head}
        sections = [spell(head)[:-1]]
        for name, items in lists.items():  # an entry to a line, for people and for diff
            sections.append(f' "{name}": [\n' + ",\n".join(f"  {spell(item)}" for item in items) + "\n]")
        return (",\n".join(sections) + "}\n").encode(errors="backslashreplace")


@cache
def _defaults(kind: type[Column]) -> dict[str, Any]:
    """In the file's order. Fields that have these values are not written."""
    found = {field.name: MISSING if field.name in _ALWAYS_WRITTEN else field.default for field in fields(kind)}
    return {"name": MISSING, "type": MISSING} | found


def _entry(column: Column) -> dict[str, Any]:
    pairs = _defaults(type(column)).items()
    return {name: value for name, default in pairs if (value := getattr(column, name)) != default}


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    """Version 2 adds the family, and fields of columns that may be absent."""
    return content | {"version": 2, "family": "gaussian"}


_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_version_1}


def read_content(path: PathLike) -> Content:
    file = Path(path, "model.json") if Path(path).is_dir() else Path(path)
    content = read_versioned(file, FORMAT, VERSION, "model")
    for older in range(content["version"], VERSION):
        content = _MIGRATIONS[older](content)
    try:
        return _validated(content)
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}.") from error


def _validated(content: dict[str, Any]) -> Content:
    from pydantic import Field, TypeAdapter, ValidationError

    entries = content.pop("columns", None)
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError("'columns' is not a list of columns")
    coef = [entry.pop("coef", None) for entry in entries]
    for entry in entries:
        if entry.get("type") != "category":
            entry.setdefault("fill", None)  # it has a default in the class, but not in a file
    columns = list[Annotated[AnyColumn, Field(discriminator="type")]]
    schema = TypeAdapter(tuple[Head, columns, list[list[list[float]]]], config=Column.__pydantic_config__)
    try:
        found = Content(*schema.validate_json(json.dumps([content, entries, coef])))
    except ValidationError as error:
        raise ValueError(_complaint(error.errors()[0], entries)) from error
    if len({found.head.exposure, *(column.name for column in found.columns)}) <= len(entries):
        raise ValueError("two columns have the same name")
    by_name = {column.name: column for column in found.columns}
    for term in chain(found.head.terms or (), *(each.terms for each in found.head.intervals or ())):
        for axis in term.axes:
            if axis.column not in by_name or not axis.suits(by_name[axis.column]):
                raise ValueError(f"a term's axis doesn't suit the column {axis.column!r}")
    for column, rows in zip(found.columns, found.coef, strict=True):
        if [len(row) for row in rows] != [len(column.features)] * len(found.head.intercept):
            raise ValueError(f"coef of {column.name!r} is not as the format describes it")
    return found


def _complaint(error: Any, entries: list[dict[str, Any]]) -> str:
    part, *place = error["loc"] or (0,)
    owner = f" of {entries[place[0]].get('name')!r}" if part and place else ""
    field = "coef" if part == 2 else next(iter(place[2:] if part else place), "an entry")
    if error["type"] == "missing":
        return f"{field!r}{owner} is missing"
    if error["type"] == "unexpected_keyword_argument":
        return f"{field!r}{owner} is not a key that this release knows"
    return f"{field}{owner} is not as the format describes it ({error['msg']})"

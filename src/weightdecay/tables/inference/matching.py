"""Read a later table as the training table was read."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.tables.cells.dates import FIRST_YEAR
from weightdecay.tables.cells.numbers import PERCENT
from weightdecay.tables.columns.column import Column
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.number import Number
from weightdecay.tables.inference.kinds import require_one_unit, settled_order
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.inference.survey import Survey
from weightdecay.tables.read.table import Table


@dataclass(frozen=True, eq=False)
class Matched:
    encoder: Encoder  # under the table's own spelling of the names
    survey: Survey | None  # None if it has no rows


def match(encoder: Encoder, table: Table, decimal: str, roles: Roles, as_text: Collection[str] = ()) -> Matched:
    """`decimal` is the training table's mark. Without targets in `roles`, the rows are only to be predicted."""
    names = table.find(encoder.names)
    pairs = zip(encoder.columns, names, strict=True)
    columns = [column if column.name == name else replace(column, name=name) for column, name in pairs]
    table.set_missing((column.name, value) for column in columns for value in column.missing)
    table.read_as_text({*as_text, *(names[index] for index in encoder.categories)})
    used = frozenset({*(names[index] for index in encoder.amounts), *roles.targets, *roles.beside_targets})
    first_year = table.options.first_year or next((c.first_year for c in columns if isinstance(c, Date)), FIRST_YEAR)
    while True:
        survey = table.survey(partial(Survey.of, roles, used, first_year), used, decimal, strict=bool(roles.targets))
        if survey is None:
            return Matched(Encoder(columns), None)
        # A model that was trained on 7% or 1:30 must see whether the cells are written so.
        signed = {c.name for c in columns if isinstance(c, Number) and (c.unit == PERCENT or c.is_duration)}
        if not table.read_as_text(survey.mixed() | (signed - survey.texts.keys() - survey.durations)):
            return Matched(Encoder([_adapted(column, table, survey, first_year) for column in columns]), survey)


def _adapted(column: Column, table: Table, survey: Survey, first_year: int) -> Column:
    facts = survey.texts.get(column.name)
    if isinstance(column, Date):
        order: Any = table.options.date_order or column.date_order
        if order is None and facts:
            order = settled_order(column.name, facts, None, table.source)
        return replace(column, date_order=order, first_year=first_year)
    if isinstance(column, Number) and facts and facts.units and not column.lenient:
        require_one_unit(facts)
        unit, found = max(facts.units), facts.readings["number"]
        if problem := column.clash(unit, found.low, found.high):
            raise InputError(f"{facts.units[unit].where}: {facts.units[unit].text!r} {problem}. Write it as they were.")
    return column

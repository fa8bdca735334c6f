"""What was read, in sentences. Each guess is named, with the option that overrules it."""

from collections.abc import Iterator

from weightdecay.base.text import counted, listing
from weightdecay.families.tweedie import LogLink, Tweedie
from weightdecay.tables.cells.numbers import SHORT_DURATION
from weightdecay.tables.cells.words import is_missing
from weightdecay.tables.columns.classes import Classes
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.number import Boolean, Number
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.inference.kinds import EMPTY

_MANY_COLUMNS = 200


def summary(prepared: Prepared, encoder: Encoder) -> Iterator[str]:
    """`encoder` is the model's."""
    schema, table, n_read, n_rows = prepared.schema, prepared.table, prepared.schema.survey.n_read, prepared.n_rows
    features = f"{counted(len(encoder.features), 'feature')} from {counted(len(encoder.columns), 'column')}"
    yield f"Read {counted(n_read, 'row')} of {table.name}: {features}."
    yield from table.notices()
    if n_rows < n_read:
        yield f"Dropped {counted(n_read - n_rows, 'row')} with no target, which leaves {n_rows:,}."
        if words := sorted(schema.survey.gap_words):
            keep = " To make classes of them, use --verbatim." if isinstance(schema.targets.columns[0], Classes) else ""
            yield f"Took {listing([repr(word) for word in words])} in the target as a gap.{keep}"
    left_out = {
        name: why for name, why in schema.left_out.items() if not (why == EMPTY and name.startswith("(column "))
    }
    if left_out:
        named = listing([f"{name} ({why})" for name, why in left_out.items()], 12)
        yield f"Left out: {named}. To keep one, use --numeric or --categorical."
    yield from _family(prepared)
    yield from _types(prepared)
    if schema.n_empty:
        cells = counted(sum(schema.n_empty.values()), "missing number")
        yield f"Filled {cells} with the column's mean, in {listing(list(schema.n_empty), 3)}."
    if schema.respelt:
        yield f"Merged levels that differ only in spelling or case, in {listing(schema.respelt, 3)} (--verbatim)."
    if schema.mixed_units:
        yield f"Took cells in different units at their face value, in {listing(schema.mixed_units, 3)}."


def _family(prepared: Prepared) -> Iterator[str]:
    schema, family, exposure = prepared.schema, prepared.reader.family, prepared.roles.exposure
    target = schema.targets.amounts[0]
    name = listing([target.name])
    if isinstance(target, Classes):
        yield f"Fitted logistic regression (--family), as {name} has {target.describe(0)}."
        if odd := [label for label in target.labels if isinstance(label, str) and is_missing(label)]:
            yield f"Took {listing(odd)} as a class, not as a gap (--missing)."
    elif isinstance(family, LogLink):
        power = f" of power {family.power:g}" if isinstance(family, Tweedie) else ""
        per_unit = f" per unit of {listing([exposure])}" if exposure else ""
        yield f"Fitted {family.name} regression{power}, for the logarithm of the mean {name}{per_unit}."
        if schema.survey.n_rows < schema.survey.n_read and family.power < 2 and target.range and target.range[0] > 0:
            yield f"No {name} is 0. If an empty cell means 0, write that: without those rows, the means are too high."


def _types(prepared: Prepared) -> Iterator[str]:
    schema, columns = prepared.schema, prepared.schema.features.columns
    chosen = prepared.roles.categorical | prepared.roles.verbatim | schema.survey.declared
    categories = schema.features.categories.values()
    if codes := [column.name for column in categories if column.name not in chosen and _mostly_digits(column.levels)]:
        yield f"Read as categories, not amounts: {listing(codes)} (--numeric)."
    if dates := [column for column in columns if isinstance(column, Date)]:
        yield f"Read as dates: {listing([f'{column.name} ({column.span})' for column in dates], 3)}."
    texts = [schema.survey.texts[column.name] for column in dates if column.name in schema.survey.texts]
    if any(facts.short_years for facts in texts):
        yield f"Took two-digit years as {dates[0].first_year} to {dates[0].first_year + 99} (--first-year)."
    if any(facts.all_digits for facts in texts):
        yield "Took whole numbers such as 20141013 as dates (--numeric)."
    if times := [column for column in columns if isinstance(column, Number) and column.is_duration]:
        named = [column.name + (" (as h:mm)" if column.unit == SHORT_DURATION else "") for column in times]
        yield f"Read as seconds: {listing(named)} (--categorical)."
    if ticks := [column.name for column in columns if isinstance(column, Boolean) and column.ticked]:
        yield f"Took an empty cell as the opposite answer, in {listing(ticks)} (--drop)."


def _mostly_digits(levels: tuple[str, ...]) -> bool:
    return sum(level.lstrip("<>")[:1].isdigit() for level in levels) > 0.9 * len(levels)


def treatments(prepared: Prepared, encoder: Encoder) -> list[tuple[str, str]]:
    """In the table's order, except that in a very wide table the unusual columns come first."""
    schema, roles = prepared.schema, prepared.roles
    done = roles.parts() | {name: f"left out: {reason}" for name, reason in schema.left_out.items()}
    done |= {column.name: column.describe(schema.n_empty.get(column.name, 0)) for column in encoder.columns}
    done |= {column.name: f"target: {column.describe(0)}" for column in schema.targets.columns}
    if roles.time:
        done[roles.time] += "; also the time for folds"
    rows = [(name, done[name]) for name in prepared.table.names]
    if len(rows) < _MANY_COLUMNS:
        return rows
    return sorted(rows, key=lambda row: row[1].startswith("number") and row[0] not in schema.n_empty)

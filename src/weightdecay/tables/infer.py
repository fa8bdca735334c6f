"""Decide from a survey what each column is, and which ones to leave out."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import counted, figure
from weightdecay.tables import cells
from weightdecay.tables.columns import Column, Encoder
from weightdecay.tables.names import is_index
from weightdecay.tables.survey import MAX_DISTINCT, Reading, Roles, Survey, TextFacts
from weightdecay.tables.values import ambiguous_date, require_one_decimal_mark

MAX_LEVELS = 5_000
_FEW_VALUES = 10
_SHORTEST_COUNTER = 20  # rows; fewer could well be a measured 1, 2, 3
_IDENTIFIER = re.compile(
    r"(?i:(?:.*[\W_])?(?:id|uid|uuid|pid)|.*(?:编号|序号)|id_.*"
    r"|index|idx|row|row[ _]?(?:no|num|number)|no\.|#)|No|.*[a-z]I[dD]"
)

UNREADABLE = "codes, or numbers mixed with text"
IDENTIFIER, ROW_NUMBER, CONSTANT, EMPTY = "identifier", "row number or name", "constant", "empty"


def is_id_name(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


@dataclass(eq=False)
class Schema:
    columns: list[Column] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # name → reason
    filled: dict[str, int] = field(default_factory=dict)  # name → empty cells
    date_spans: dict[str, tuple[float, float]] = field(default_factory=dict)  # the first and last day
    respelt: list[str] = field(default_factory=list)  # categories in which spellings were merged
    reread: set[str] = field(default_factory=set)  # categories of which some rows were parsed as numbers
    time_order: Column | None = None


def infer(survey: Survey, names: list[str], roles: Roles, source: str, date_order: str | None) -> Schema:
    schema, parts, numbers = Schema(), roles.parts(), survey.numbers
    assert numbers is not None
    stored = zip(
        numbers.count.tolist(),
        numbers.total.tolist(),
        numbers.low.tolist(),
        numbers.high.tolist(),
        strict=True,
    )
    counters: list[Column] = []
    may_count = survey.n_read >= _SHORTEST_COUNTER
    for index, (name, own) in enumerate(zip(names, stored, strict=True)):
        if name in parts and name != roles.time:
            continue
        as_stored, facts = Reading(*own), survey.texts.get(name)
        forced = name in roles.categorical or name in roles.numeric or name == roles.time
        if is_index(name) and not forced and (as_stored.count or (facts and facts.filled)):
            schema.left_out[name] = ROW_NUMBER
            continue

        kind, order, reading = "date" if name in survey.date_names else "number", None, as_stored
        if facts is not None:
            kind, order, reading = _text_kind(name, facts, as_stored, survey.n_rows, roles, source, date_order)
        if name == roles.time:
            if kind not in ("number", "date"):
                where = (
                    f"{reading.stray.where} ({reading.stray.text!r})" if reading.stray else f"{source}, column {name!r}"
                )
                raise InputError(f"{where}: --time needs dates or numbers, and this is other text.")
            schema.time_order = Column(name, kind, date_order=order)
        elif kind == "category":
            assert facts is not None
            _add_category(schema, name, facts, survey.n_rows, forced, source)
        elif reading.low >= reading.high:
            schema.left_out[name] = CONSTANT if reading.count else EMPTY
        elif (
            kind == "number"
            and not forced
            and numbers.whole[index]
            and reading.high - reading.low > 1
            and is_id_name(name)
        ):
            schema.left_out[name] = IDENTIFIER
        else:
            column = Column(name, kind, reading.total / reading.count, date_order=order, lenient=name in roles.numeric)
            schema.columns.append(column)
            if kind == "date":
                schema.date_spans[name] = reading.low, reading.high
            if reading.count < survey.n_rows:
                schema.filled[name] = survey.n_rows - reading.count
            if numbers.counts_up[index] and numbers.first[index] in (0, 1) and may_count and not forced:
                counters.append(column)

    if len(counters) < len(schema.columns):  # a table's only feature is not its index
        schema.columns = [column for column in schema.columns if column not in counters]
        schema.left_out |= {column.name: ROW_NUMBER for column in counters}
    if not schema.columns and not schema.reread:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in list(schema.left_out.items())[:8])
        raise InputError(f"{source} has no column to predict from." + (f" Left out: {reasons}." if reasons else ""))
    features = Encoder(schema.columns).features
    if len(set(features)) < len(features):
        clash = Counter(features).most_common(1)[0][0]
        raise InputError(f"{source}: {clash!r} names both a column and a level of another. Rename one of them.")
    return schema


def _text_kind(
    name: str,
    facts: TextFacts,
    stored: Reading,
    n_rows: int,
    roles: Roles,
    source: str,
    date_order: str | None,
) -> tuple[str, str | None, Reading]:
    """The kind, the date order, and the cells as that kind reads them."""
    number, filled = stored + facts.readings["number"], stored.count + facts.filled
    if name in roles.categorical:
        return "category", None, number
    if name in roles.numeric or number.count == filled:
        require_one_decimal_mark(source, name, facts.marks)
        is_code = name not in roles.numeric and name != roles.time and _holds_codes(facts)
        return "category" if is_code else "number", None, number
    if facts.readings["truth"].count == filled and _is_one_pair(facts):
        return "boolean", None, facts.readings["truth"]

    order = max([date_order] if date_order else cells.DATE_ORDERS, key=lambda order: facts.readings[order].count)
    dates = facts.readings[order]
    if dates.count == filled:
        if facts.two_dates and not date_order and _has_rival(order, facts):
            raise ambiguous_date(source, name, facts.two_dates)
        all_agree = not facts.two_dates and all(facts.readings[each].count == filled for each in ("dmy", "mdy"))
        return "date", None if all_agree else order, dates
    if dates.stray and max(facts.readings[each].count for each in cells.DATE_ORDERS) > filled / 2:
        raise InputError(
            f"{dates.stray.where}: {dates.stray.text!r} is not a date like the column's other cells. "
            f"Mend the cell, check --date-order, or use --drop or --categorical on the column."
        )
    if number.stray and facts.rows == n_rows and _mostly_numbers(facts, number.count, filled):
        raise InputError(
            f"{number.stray.where}: {number.stray.text!r} is not a number like the column's other cells. Mend the "
            "cell, or give the column to --numeric (such cells count as empty), --categorical or --drop."
        )
    return "category", None, number


def _is_one_pair(facts: TextFacts) -> bool:
    """True and false, or yes and no. F and N together are levels."""
    initials = {word[0].lower() for word in facts.levels or () if not cells.is_missing(word)}
    return initials <= set("tf") or initials <= set("yn")


def _has_rival(order: str, facts: TextFacts) -> bool:
    """Whether another order reads every cell too. Nearly any 13/02/20 could start with its year, so that counts
    only if it brings the dates closer together."""
    chosen = facts.readings[order]
    rivals = {
        each: found
        for each in cells.DATE_ORDERS
        if each != order and (found := facts.readings[each]).count == chosen.count
    }
    return any(each != "ymd" or found.high - found.low <= chosen.high - chosen.low for each, found in rivals.items())


def _holds_codes(facts: TextFacts) -> bool:
    """Digits with leading zeros, such as 020, label things and don't measure them."""
    if facts.levels is None:
        return False
    words = [word for word in facts.levels if not cells.is_missing(word)]
    return all(word.isdigit() for word in words) and any(cells.CODE.fullmatch(word) for word in words)


def _mostly_numbers(facts: TextFacts, n_numbers: int, filled: int) -> bool:
    """Numbers with a few stray cells, as against levels such as 1, 2, 3 and 4+."""
    if n_numbers < filled / 2:
        return False
    if facts.levels is None:
        return n_numbers > 0.9 * filled
    read = cells.NumberReader(".")
    words = {word: count for word, count in facts.levels.items() if not cells.is_missing(word)}
    strays = [count for word, count in words.items() if not np.isfinite(read(word))]
    if len(words) - len(strays) <= _FEW_VALUES and min(strays, default=1) > 1:
        return False
    return len(strays) <= 3 or n_numbers > 0.9 * filled


def _add_category(schema: Schema, name: str, facts: TextFacts, n_rows: int, forced: bool, source: str) -> None:
    if facts.rows < n_rows:
        schema.reread.add(name)
        return
    spellings: dict[str, Counter[str]] = {}
    for word, count in (facts.levels or {}).items():
        spellings.setdefault(cells.level_key(word), Counter())[word] = count
    levels = {min(forms, key=lambda word: (-forms[word], word)): forms.total() for forms in spellings.values()}
    distinct = len(levels)
    one_per_row = distinct == n_rows > 2 or (distinct > 2 * _FEW_VALUES and distinct > facts.filled / 2)
    named = distinct > 2 * _FEW_VALUES and is_id_name(name)
    if not forced and (facts.levels is None or one_per_row or named):
        amounts = not is_id_name(name) and all(word[:1].isdigit() or not word for word in list(levels)[:50] or "x")
        schema.left_out[name] = UNREADABLE if amounts else IDENTIFIER
    elif facts.levels is None or distinct > MAX_LEVELS:
        amount = f"{distinct:,}" if facts.levels else f"over {MAX_DISTINCT:,}"
        raise InputError(
            f"{source}, column {name!r}: {amount} levels, and the limit is {MAX_LEVELS:,}. Use --drop or --group on it."
        )
    elif distinct < 2:
        schema.left_out[name] = CONSTANT if facts.filled else EMPTY
    else:
        ordered = tuple(sorted(levels, key=lambda level: (cells.level_key(level), level)))
        schema.columns.append(Column(name, "category", levels=ordered, counts=tuple(levels[each] for each in ordered)))
        schema.respelt += [name] * (distinct < len(facts.levels))


def treatment(column: Column, schema: Schema) -> str:
    """What was done to a column, in words."""
    if column.kind == "category":
        if len(column.levels) == 2:
            return f"category: 1 for {column.levels[1] or '(empty)'}, 0 for {column.levels[0] or '(empty)'}"
        return f"category: {len(column.levels):,} levels, a feature each"
    text = {"number": "number", "boolean": "true or false, as 1 or 0", "date": "date, as days since 1970"}[column.kind]
    if column.name in schema.filled:
        text += f"; {counted(schema.filled[column.name], 'empty cell')} filled with the mean, {figure(column.fill)}"
    return text

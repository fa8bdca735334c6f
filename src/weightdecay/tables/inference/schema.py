"""Every column's type and part, decided once from the whole table."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import counted
from weightdecay.families.known import LOG_LINKED
from weightdecay.tables.cells.dates import COMPACT_RANGE, FIRST_YEAR
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Amount, Column
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.number import Boolean, Number
from weightdecay.tables.inference import naming
from weightdecay.tables.inference.distinct import Distinct
from weightdecay.tables.inference.kinds import CONSTANT, EMPTY, IDENTIFIER, ROW_NUMBER, Typist
from weightdecay.tables.inference.measures import Measures
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.inference.sentinels import require_no_sentinels
from weightdecay.tables.inference.survey import Survey
from weightdecay.tables.inference.targets import (
    fitting_family,
    has_two_values,
    holds_classes,
    number_classes,
    require_no_lone_class,
    require_no_nils,
    text_classes,
)
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.names import is_index
from weightdecay.tables.read.table import Table

_SHORTEST_COUNT = 20  # rows; fewer could well be a measured 1, 2, 3
_NEARLY_ALL = 0.95


@dataclass(frozen=True, eq=False)
class Schema:
    roles: Roles
    family: str
    fitting_families: list[str | None]  # for each target, one that would suit it better than least squares
    survey: Survey
    features: Encoder
    targets: Encoder
    weight: Number | None
    exposure: Number | None
    time: Amount | None
    left_out: dict[str, str]  # name → reason
    n_empty: dict[str, int]  # of the cells that are filled with the mean
    labels: dict[str, Distinct]  # of the columns that may say which rows belong together
    respelt: list[str] = field(default_factory=list)
    mixed_units: list[str] = field(default_factory=list)


def infer(table: Table, roles: Roles, family: str) -> Schema:
    """Two passes: one over the cells' text, for the types, and one over the values that those types give."""
    parts = roles.parts()
    forced = roles.categorical | roles.numeric | roles.verbatim
    names = [name for name in table.names if name not in parts or name == roles.time]
    index_like = [name for name in names if is_index(name) and name not in forced and name != roles.time]
    names = [name for name in names if name not in index_like]
    codes = [name for name in names if naming.is_code_name(name) and name not in roles.numeric]
    labels_as_written = roles.targets if family == "logistic" and roles.targets[0] not in roles.numeric else ()
    table.read_as_text({*labels_as_written, *roles.categorical, *roles.verbatim, *roles.groups, *codes})
    used = frozenset({*names, *roles.targets, *roles.beside_targets})

    while True:
        survey = table.survey(partial(Survey.of, roles, used, table.options.first_year or FIRST_YEAR), used)
        require_rows(table, roles, survey)
        if table.read_as_text(survey.mixed()):
            continue
        typist = Typist(survey, roles, table.options, table.source)
        if not roles.has_labels and _has_labels(typist, family):
            roles = replace(roles, has_labels=True)
            if table.read_as_text(roles.targets) or survey.n_rows < survey.n_read:
                continue
        targets: list[Amount] = [
            text_classes(name, typist) if roles.has_labels else typist.target(name) for name in roles.targets
        ]
        if table.header_may_go_on:
            require_no_lone_class(targets[0], table.source)
        kinds = typist.features(names)
        exposure = typist.number(roles.exposure) if roles.exposure else None
        of_features = [kind for kind in kinds.values() if isinstance(kind, Amount)]
        amounts = Encoder([*targets, *of_features, *filter(None, [exposure])])
        named = [index for index, name in enumerate(amounts.names) if naming.may_name_groups(name)]
        total = partial(total_of_usable, table, roles)
        measures = total(partial(Measures.of, amounts, named, survey.n_read))
        if family == "auto" and len(targets) == 1 and roles.targets[0] not in roles.numeric:
            family = "logistic" if roles.has_labels or has_two_values(measures, 0) else family
        # A parser takes None and nil for gaps, and only the text shows whether they may be a class, or 0.
        if family not in ("auto", "gaussian") and survey.n_rows < survey.n_read and table.read_as_text(roles.targets):
            continue
        if not table.read_as_text(_may_be_dates(amounts, measures) - roles.numeric - set(roles.targets)):
            break

    time = _time(kinds, roles, survey, table.source)
    _require_varied_targets(amounts.names[: len(targets)], measures, survey, table.source)
    if family in LOG_LINKED:
        require_no_nils(roles, survey, table.source)
    fitting_families = [fitting_family(measures, index) for index in range(len(targets))]
    family = "gaussian" if family == "auto" else family
    if family == "logistic" and not roles.has_labels:
        targets = [number_classes(targets[0], typist, measures, total)]
    measured = _Measured(measures, survey)
    for index, column in list(amounts.amounts.items())[len(targets) :]:
        kinds[column.name] = measured.settled(column, index, column.name in forced or column.name == roles.time)
    _keep_a_lone_count(kinds, amounts, measured, parts)
    kept = {name for name, kind in kinds.items() if isinstance(kind, Number)} | set(roles.beside_targets)
    kept |= set() if family == "logistic" else set(roles.targets)
    checked = [i for i, name in enumerate(amounts.names) if name in kept and name not in roles.numeric]
    require_no_sentinels(amounts, checked, measures, total, table.source)

    kinds = dict.fromkeys(index_like, ROW_NUMBER) | {name: kind for name, kind in kinds.items() if name not in parts}
    columns = [
        replace(kind, missing=table.missing[name]) if name in table.missing else kind
        for name, kind in kinds.items()
        if isinstance(kind, Column)
    ]
    left_out = {name: kind for name, kind in kinds.items() if isinstance(kind, str)}
    features = Encoder(columns)
    _require_features(features, left_out, table.source)
    gaps = dict(zip(amounts.names, (survey.n_rows - measures.count).tolist(), strict=True))
    labels = {amounts.names[index]: measures.distinct[index] for index in named if measures.whole[index]}
    labels |= {
        name: facts.distinct
        for name, facts in survey.texts.items()
        if name not in amounts.names and (naming.may_name_groups(name) or left_out.get(name) == IDENTIFIER)
    }
    return Schema(
        roles,
        family,
        fitting_families,
        survey,
        features,
        Encoder([measured.with_range(column, index) for index, column in enumerate(targets)]),
        typist.number(roles.weight) if roles.weight else None,
        exposure,
        time,
        left_out,
        {c.name: gaps[c.name] for c in features.amounts.values() if gaps[c.name] and not getattr(c, "ticked", False)},
        {name: labels[name] for name in table.names if name in labels and name not in parts},
        typist.respelt,
        typist.mixed_units,
    )


def _has_labels(typist: Typist, family: str) -> bool:
    targets, declared = typist.roles.targets, typist.survey.declared
    if family in ("auto", "logistic") and len(targets) == 1:
        return holds_classes(targets[0], typist, is_said=family == "logistic")
    for name in targets:
        is_numbers = name in declared and typist.survey.texts[name].readings["number"].stray is None
        if typist.holds_labels(name) and not is_numbers:
            raise InputError(
                f"{typist.source}, column {name!r} holds classes, not numbers. "
                "Use fit with this target alone, and leave out `family=`."
            )
    return False


def total_of_usable(table: Table, roles: Roles, work: Callable[[Block], Any]) -> Any:
    return table.total(partial(_on_usable, roles, work))


def _on_usable(roles: Roles, work: Callable[[Block], Any], block: Block) -> Any:
    usable = roles.with_targets(block)
    return work(usable) if len(usable) else None


@dataclass(frozen=True)
class _Measured:
    measures: Measures
    survey: Survey

    def settled(self, column: Amount, index: int, forced: bool) -> Amount | str:
        """The column with its fill and range, or the reason to leave it out."""
        found = self.measures
        count, low, high = int(found.count[index]), float(found.low[index]), float(found.high[index])
        is_plain = type(column) is Number and not column.unit and not forced and found.whole[index]
        if low == high == 1 and count < self.survey.n_rows and type(column) is Number and not forced:
            return Boolean(name=column.name, ticked=True, fill=0.0, range=(0.0, 1.0))
        if low >= high:
            return CONSTANT if count else EMPTY
        if (
            is_plain
            and high - low > 1
            and (naming.is_id_name(column.name) or naming.names_a_unit_of_study(column.name))
        ):
            return IDENTIFIER
        if is_plain and self._counts_the_rows(index) and not naming.is_time_name(column.name):
            return ROW_NUMBER
        return self.with_range(column, index)

    def with_range(self, column: Amount, index: int) -> Amount:
        found = self.measures
        return column.with_facts(found.total[index] / found.count[index], found.low[index], found.high[index])

    def _counts_the_rows(self, index: int) -> bool:
        """From 0 or 1, in any order. Rows without a target may have taken some of the numbers with them."""
        distinct, n_read, n_rows = self.measures.distinct.get(index), self.survey.n_read, self.survey.n_rows
        if distinct is None or distinct.n_cells < n_rows or n_read < _SHORTEST_COUNT or n_rows < n_read / 2:
            return False
        return distinct.count >= (n_rows if n_rows < 8192 else _NEARLY_ALL * n_rows)


def _keep_a_lone_count(kinds: dict[str, Any], amounts: Encoder, measured: _Measured, parts: dict[str, str]) -> None:
    """A table's only feature is not its index."""
    if not any(isinstance(kind, Column) for name, kind in kinds.items() if name not in parts):
        for index, column in amounts.amounts.items():
            if kinds.get(column.name) == ROW_NUMBER:
                kinds[column.name] = measured.with_range(column, index)


def _may_be_dates(amounts: Encoder, measures: Measures) -> set[str]:
    """Whole numbers such as 20141013. Only their text can tell."""
    inside = (
        measures.whole & (measures.count > 0) & (measures.low >= COMPACT_RANGE[0]) & (measures.high <= COMPACT_RANGE[1])
    )
    return {amounts.names[index] for index in np.flatnonzero(inside).tolist() if type(amounts.columns[index]) is Number}


def _time(kinds: dict[str, Any], roles: Roles, survey: Survey, source: str) -> Amount | None:
    if roles.time is None:
        return None
    if not isinstance(kinds[roles.time], Number | Date):
        stray = survey.texts[roles.time].readings["number"].stray
        where = f"{stray.where} ({stray.text!r})" if stray else f"{source}, column {roles.time!r}"
        raise InputError(f"{where}: `time=` needs dates or numbers, and this is other text.")
    return kinds[roles.time]


def require_rows(table: Table, roles: Roles, survey: Survey | None, least: int = 2) -> None:
    if survey is None or survey.n_read == 0:
        raise InputError(f"{table.source} has no rows under its header.")
    if survey.n_rows < least:
        targets = " and ".join(map(repr, roles.targets[:5]))
        needed = f"at least {counted(least, 'row')} with a value for {targets}"
        raise InputError(f"{table.source} needs {needed}, and has {survey.n_rows}.")


def _require_varied_targets(names: list[str], measures: Measures, survey: Survey, source: str) -> None:
    for index, name in enumerate(names):
        if measures.low[index] == measures.high[index] == 1 and survey.n_rows < survey.n_read:
            raise InputError(
                f"{source}, column {name!r}: every cell is yes or empty, and rows with an empty target are dropped. "
                "If an empty cell means no, write 0 or no in it."
            )


def _require_features(features: Encoder, left_out: dict[str, str], source: str) -> None:
    if not features.columns:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in list(left_out.items())[:8])
        raise InputError(f"{source} has no column to predict from." + (f" Left out: {reasons}." if reasons else ""))
    if any(isinstance(column, Category) for column in features.columns):
        ((clash, count),) = Counter(features.features).most_common(1)
        if count > 1:
            raise InputError(f"{source}: {clash!r} names both a column and a level of another. Rename one of them.")

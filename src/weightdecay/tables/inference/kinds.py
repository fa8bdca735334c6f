"""Decide from the survey what each column's cells are."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from math import isnan
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.base.text import counted
from weightdecay.tables.cells.dates import DATE_ORDERS, FIRST_YEAR
from weightdecay.tables.cells.numbers import DURATION, PERCENT, SHORT_DURATION, read_number
from weightdecay.tables.cells.words import TRUTH, is_digits, is_filler, is_missing, level_key, says_unknown
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Column
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.number import Boolean, Number
from weightdecay.tables.inference.naming import is_code_name, is_id_name
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.inference.survey import MAX_DISTINCT, Cell, Survey, TextFacts
from weightdecay.tables.read.options import ReadOptions

MAX_LEVELS = 100_000
_FEW_VALUES = 10
_LISTED = 20  # columns

UNREADABLE = "codes, or numbers mixed with text"
IDENTIFIER, ROW_NUMBER, CONSTANT, EMPTY = "identifier", "row number or name", "constant", "empty"


@dataclass(eq=False)
class Typist:
    """Gives each column its class, or a reason to leave it out. Fills and ranges come later."""

    survey: Survey
    roles: Roles
    options: ReadOptions
    source: str
    respelt: list[str] = field(default_factory=list)  # categories in which spellings were merged
    mixed_units: list[str] = field(default_factory=list)  # that --numeric let through
    _strays: dict[str, tuple[Cell, str]] = field(default_factory=dict)  # by column, with what to say of each

    def features(self, names: list[str]) -> dict[str, Column | str]:
        """Stray cells are named for all columns at once, so that one round of mending is enough."""
        kinds = {name: self._feature(name) for name in names}
        if self._strays:
            (cell, complaint), *others = self._strays.values()
            places = [f"{each.where.removeprefix(self.source + ', ')}: {each.text!r}" for each, _ in others[:_LISTED]]
            more = f", and in {counted(len(others) - _LISTED, 'more column')}" if len(others) > _LISTED else ""
            also = f" There are such cells too in {'; '.join(places)}{more}." if others else ""
            raise InputError(f"{cell.where}: {cell.text!r} {complaint}{also}")
        return kinds

    def _feature(self, name: str) -> Column | str:
        facts, roles = self.survey.texts.get(name), self.roles
        if facts is None or name in roles.numeric:
            return self._stored(name) if facts is None else self.number(name)
        if name != roles.time and (name in roles.categorical | roles.verbatim | self.survey.declared):
            return self._category(name, facts, forced=True)
        number = facts.readings["number"]
        if number.count == facts.filled and not (facts.all_digits and self._are_dates(facts)):
            are_codes = facts.all_digits and facts.filled and (facts.has_code or is_code_name(name))
            return self._category(name, facts) if are_codes and name != roles.time else self.number(name)
        if answers := _answers(facts):
            is_tick = len(answers) == 1 and facts.filled < facts.rows
            if is_tick and isinstance(facts.levels, Counter) and any(map(says_unknown, facts.levels)):
                return self._category(name, facts)
            return Boolean(name=name, ticked=is_tick, fill=1.0 - answers.pop() if is_tick else 0.0)
        if self._are_dates(facts):
            return self._date(name, facts)
        if stray := self._stray(facts):
            self._strays[name] = stray
            return UNREADABLE
        return self._category(name, facts)

    def holds_labels(self, name: str) -> bool:
        """Whether a target is text, and neither numbers with stray cells, dates, nor true and false."""
        facts = self.survey.texts.get(name)
        if facts is None or name in self.roles.numeric:
            return False
        if name in self.roles.categorical | self.roles.verbatim | self.survey.declared:
            return True
        is_numbers = facts.readings["number"].count == facts.filled or _mostly_numbers(facts)
        return not (is_numbers or _answers(facts) or self._are_dates(facts))

    def target(self, name: str) -> Number | Boolean:
        facts = self.survey.texts.get(name)
        if facts and name not in self.roles.numeric and facts.readings["truth"].count and _answers(facts):
            return Boolean(name=name)
        return self.number(name)

    def _stored(self, name: str) -> Column:
        return Date(name=name, first_year=self.first_year) if name in self.survey.dates else self.number(name)

    @property
    def first_year(self) -> int:
        return self.options.first_year or FIRST_YEAR

    def number(self, name: str) -> Number:
        facts, lenient = self.survey.texts.get(name), name in self.roles.numeric
        if facts is None:
            return Number(name=name, lenient=lenient, unit=DURATION if name in self.survey.durations else "")
        if lenient and _clashing_units(facts):
            self.mixed_units.append(name)
        else:
            require_one_unit(facts)
        return Number(name=name, lenient=lenient, unit=max(facts.units, default=""))

    def _are_dates(self, facts: TextFacts) -> bool:
        orders = [self.options.date_order] if self.options.date_order else DATE_ORDERS
        return facts.filled > 0 and any(facts.readings[order].count == facts.filled for order in orders)

    def _date(self, name: str, facts: TextFacts) -> Date:
        order: Any = settled_order(name, facts, self.options.date_order, self.source)
        return Date(name=name, date_order=order, first_year=self.first_year)

    def _stray(self, facts: TextFacts) -> tuple[Cell, str] | None:
        number = facts.readings["number"]
        best = max(DATE_ORDERS, key=lambda order: facts.readings[order].count)
        n_dates, stray = facts.readings[best].count, facts.readings[self.options.date_order or best].stray
        could_be_numbers = number.count >= n_dates and not (number.stray and number.low >= 19e6 and number.high < 21e6)
        if stray and n_dates > facts.filled / 2 and not could_be_numbers:
            return stray, (
                "is not a date like the column's other cells. Mend the cell, check `date_order=`, or give the value "
                "to `missing=`, or the column to `categorical=` or `drop=`."
            )
        if number.stray and _mostly_numbers(facts):
            return number.stray, (
                "is not a number like the column's other cells. Mend the cell, or give the value to `missing=`, or "
                "the column to `numeric=` (such cells count as empty), `categorical=` or `drop=`."
            )
        return None

    def _category(self, name: str, facts: TextFacts, forced: bool = False) -> Category | str:
        written = facts.levels if isinstance(facts.levels, Counter) else None
        if written is None and not forced:
            return UNREADABLE if facts.all_digits and not is_id_name(name) else IDENTIFIER
        if written is not None and all(map(is_filler, written)):
            return EMPTY
        verbatim = name in self.roles.verbatim or name in self.survey.declared
        levels = (written if verbatim else merged_spellings(written)) if written else Counter()
        count = len(levels)
        is_many = count > 2 * _FEW_VALUES
        is_one_each = count == facts.rows > 2 or (is_many and count > facts.filled / 2)
        if not forced and (is_one_each or (is_many and is_id_name(name)) or (facts.all_digits and count > MAX_LEVELS)):
            are_amounts = not is_id_name(name) and all(word[:1].isdigit() or not word for word in levels)
            return UNREADABLE if are_amounts else IDENTIFIER
        if written is None or count > MAX_LEVELS:
            amount = f"{count:,}" if written else f"over {MAX_DISTINCT:,}"
            raise InputError(
                f"{self.source}, column {name!r}: {amount} levels, and the limit is {MAX_LEVELS:,}. "
                "Use `drop=` or `group=` on it."
            )
        if count < 2:
            return CONSTANT if facts.filled else EMPTY
        if count < len(written):
            self.respelt.append(name)
        ordered = tuple(sorted(levels, key=lambda level: (level_key(level), level)))
        return Category(name=name, levels=ordered, counts=tuple(levels[each] for each in ordered))


def merged_spellings(written: Counter[str]) -> Counter[str]:
    """Each level under its commonest spelling."""
    spellings: dict[str, Counter[str]] = {}
    for word, count in written.items():
        spelling = word[:-2] if is_digits(word) and not word.isdecimal() else str(word)
        spellings.setdefault(level_key(word), Counter())[spelling] += count
    return Counter({min(forms, key=lambda word: (-forms[word], word)): forms.total() for forms in spellings.values()})


def _answers(facts: TextFacts) -> set[float]:
    """The values of a column of true and false, or yes and no, or either with 1 and 0. F and N together are levels."""
    if not isinstance(facts.levels, Counter):
        return set()
    words = {word.lower() for word in facts.levels if not is_missing(word)}
    initials = {word[0] for word in words & TRUTH.keys()}
    spelt_out = {word[0] for word in words & TRUTH.keys() if len(word) > 1}  # those leave no doubt
    is_one_pair = initials <= set("tf") or initials <= set("yn") or initials == spelt_out
    if not (words <= TRUTH.keys() | {"0", "1"} and is_one_pair):
        return set()
    if words & {"0", "1"} and any(len(word) == 1 for word in words & TRUTH.keys()):  # a letter among digits
        return set()
    return {TRUTH[word] if word in TRUTH else float(word) for word in words}


def _mostly_numbers(facts: TextFacts) -> bool:
    """Numbers with a few stray cells, as against levels such as 1, 2, 3 and 4+."""
    n_numbers = facts.readings["number"].count
    if n_numbers < facts.filled / 2:
        return False
    if not isinstance(facts.levels, Counter):
        return n_numbers > 0.9 * facts.filled
    words = {word: count for word, count in facts.levels.items() if not is_missing(word)}
    strays = [count for word, count in words.items() if all(map(isnan, read_number(word)[:2]))]
    if len(words) - len(strays) <= _FEW_VALUES and min(strays, default=1) > 1:
        return False
    return len(strays) <= 3 or n_numbers > 0.9 * facts.filled


def _clashing_units(facts: TextFacts) -> tuple[str, str] | None:
    """A bare number may stand beside one currency, but beside 7% or 1:30:00 it could mean two things."""
    pairs = combinations(sorted(facts.units), 2)
    return next((pair for pair in pairs if pair[0] or pair[1] in (PERCENT, DURATION, SHORT_DURATION)), None)


def require_one_unit(facts: TextFacts) -> None:
    if pair := _clashing_units(facts):
        one, other = (facts.units[unit] for unit in pair)
        raise InputError(
            f"{one.where}: {one.text!r} is not in the same units as {other.text!r} ({other.where}). "
            "Write the column in one unit, or use `numeric=` on it to take each cell at its face value."
        )


def settled_order(name: str, facts: TextFacts, given: str | None, source: str) -> str | None:
    """The order of day, month and year that reads the most cells. None if it makes no difference."""
    order = given or max(DATE_ORDERS, key=lambda each: facts.readings[each].count)
    chosen = facts.readings[order]
    if not facts.two_dates:
        return None if all(facts.readings[each].count == chosen.count for each in ("dmy", "mdy")) else order
    # Nearly any 13/02/20 could start with its year, so that counts only if it brings the dates closer together.
    rivals = [each for each in DATE_ORDERS if each != order and facts.readings[each].count == chosen.count]
    spans = {each: facts.readings[each].high - facts.readings[each].low for each in DATE_ORDERS}
    if not given and any(each != "ymd" or spans[each] <= spans[order] for each in rivals):
        raise InputError(
            f"{source}, column {name!r}: {facts.two_dates!r} may have the day, the month or the year first. "
            "Say which with `date_order='dmy'`, mdy or ymd."
        )
    return order

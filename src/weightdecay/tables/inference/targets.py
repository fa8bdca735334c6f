"""Whether a target holds classes, and which."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.families.logistic import MAX_CLASSES, require_sensible_classes
from weightdecay.tables.cells.numbers import NO_NUMBER, read_number
from weightdecay.tables.cells.words import TRUTH, is_code, level_key
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.classes import Classes
from weightdecay.tables.columns.column import Amount
from weightdecay.tables.columns.number import Boolean
from weightdecay.tables.inference.kinds import Typist, merged_spellings
from weightdecay.tables.inference.measures import Measures
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.inference.survey import Survey
from weightdecay.tables.read.block import Block

_MANY = 1000  # whole numbers with a larger mean are more like amounts than counts
_NOTHING = ("none", "nil")
_ADVICE = "If it holds numbers, mend the cells that are not, or use `numeric=` on it."


def holds_classes(name: str, typist: Typist, is_said: bool) -> bool:
    """Whether a target's cells are to be taken as words. `is_said` if the user has asked for classes."""
    facts = typist.survey.texts.get(name)
    if facts is None or name in typist.roles.numeric or typist.holds_labels(name):
        return typist.holds_labels(name)
    is_answers = isinstance(typist.target(name), Boolean)
    are_two = isinstance(facts.levels, Counter) and len(set(map(level_key, facts.levels))) == 2
    if any(word.lower() in _NOTHING for word in typist.survey.gap_words) and (is_said or is_answers or are_two):
        return True
    if facts.has_code and facts.all_digits:
        return True
    if is_answers or not isinstance(facts.levels, Counter):
        return False
    # As numbers, 1.1 and 1.10 would be one class.
    return is_said and len({read_number(word).with_point for word in facts.levels}) < len(
        set(map(level_key, facts.levels))
    )


def require_no_nils(roles: Roles, survey: Survey, source: str) -> None:
    """Among counts and amounts, such a word is as likely to mean 0 as a gap."""
    if roles.targets[0] not in roles.numeric:
        for word in sorted(survey.gap_words):
            if word.lower() in _NOTHING or not word.strip("-–—"):
                raise InputError(
                    f"{source}, column {roles.targets[0]!r}: {word!r} may mean 0 or a gap. Write 0 there, or give "
                    "it to `missing=` to drop those rows."
                )


def text_classes(name: str, typist: Typist) -> Classes:
    survey, where = typist.survey, f"{typist.source}, column {name!r}"
    written = survey.texts[name].levels
    if not isinstance(written, Counter):
        raise InputError(f"{where} has too many different values to be classes. {_ADVICE}")
    counts = written if name in typist.roles.verbatim | survey.declared else merged_spellings(written)
    if len(counts) < len(written):
        typist.respelt.append(name)
    typed = dict(zip(counts, _typed(list(counts)), strict=True))
    levels = sorted(counts, key=lambda word: (level_key(word), word) if typed[word] == word else typed[word])
    require_sensible_classes(levels, survey.n_rows, where, _ADVICE)
    if name not in typist.roles.verbatim | typist.roles.categorical | survey.declared:
        _require_no_amounts(counts, where)
    cells = Category(name=name, levels=tuple(levels), counts=tuple(counts[level] for level in levels))
    labels = tuple(typed[level] for level in levels)
    return Classes(name=name, cells=cells, values=tuple(range(len(levels))), labels=labels, counts=cells.counts)


def _require_no_amounts(counts: Counter[str], where: str) -> None:
    """Amounts beside a word such as "no claim"."""
    numbers = [word for word in counts if read_number(word) is not NO_NUMBER]
    if len(numbers) > 10 and len(numbers) > sum(counts[word] for word in numbers) / 3:
        word = max(counts.keys() - set(numbers) or numbers, key=lambda each: (counts[each], each))
        raise InputError(
            f"{where} holds {len(numbers):,} different numbers, and {word[:60]!r}. Write a number there, or give it "
            "to `missing=`. If they are all classes, use `categorical=` on it."
        )


def require_no_lone_class(target: Amount, source: str) -> None:
    if isinstance(target, Classes) and 1 in target.counts:
        label = target.labels[target.counts.index(1)]
        raise InputError(
            f"{source}, column {target.name!r}: one row has the class {label!r}. If it is data, give `header_row=`."
        )


def has_two_values(measures: Measures, index: int) -> bool:
    count = measures.count[index]
    return bool(count > 2 and measures.n_low[index] + measures.n_high[index] == count)


def number_classes(column: Amount, typist: Typist, measures: Measures, total: Callable[[Any], Any]) -> Classes:
    """Of the first column of `measures`, which holds numbers or true and false."""
    survey = typist.survey
    if has_two_values(measures, 0):
        counts = {float(measures.low[0]): int(measures.n_low[0]), float(measures.high[0]): int(measures.n_high[0])}
    else:
        counts = total(partial(_value_counts, column))
    values = sorted(counts)
    labels: list[Any] = [int(value) for value in values] if all(map(float.is_integer, values)) else values
    if isinstance(column, Boolean):
        labels = _typed([_commonest_spelling(survey.texts[column.name].levels, value) for value in values])
    advice = "If they are amounts, use another `family=`."
    require_sensible_classes(labels, survey.n_rows, f"{typist.source}, column {column.name!r}", advice)
    sizes = tuple(counts[value] for value in values)
    return Classes(name=column.name, cells=column, values=tuple(values), labels=tuple(labels), counts=sizes)


def _value_counts(column: Amount, block: Block) -> Counter[float]:
    values, counts = np.unique(column.read(block), return_counts=True)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"{block.source}, column {column.name!r} has over {MAX_CLASSES:,} classes. "
            "If they are amounts, use another `family=`."
        )
    return Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))


def _commonest_spelling(written: Any, value: float) -> str:
    spellings = [word for word in written if TRUTH.get(word.lower(), float(word == "1")) == value]
    return min(spellings, key=lambda word: (-written[word], word))


def _typed(words: list[str]) -> list[Any]:
    """Labels go back as whole numbers, or as true and false, if that is how they came."""
    if set(words) <= {"False", "True"}:
        return [word == "True" for word in words]
    digits = [word.removeprefix("-") for word in words]
    if all(each.isascii() and each.isdecimal() and not is_code(each) and len(each) < 16 for each in digits):
        return [int(word) for word in words]
    return list(words)


def fitting_family(measures: Measures, index: int) -> str | None:
    """The family whose predictions stay within what a target of numbers can be, if least squares' may not."""
    if has_two_values(measures, index):
        return "logistic"
    if measures.low[index] < 0:
        return None
    if measures.whole[index] and measures.total[index] < _MANY * measures.count[index]:
        return "poisson"
    return "gamma" if measures.low[index] > 0 else "tweedie"

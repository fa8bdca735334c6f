"""Whether a target holds classes, and which."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.families.logistic import MAX_CLASSES, require_sensible_classes
from weightdecay.tables.cells.words import TRUTH, is_code, level_key
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.classes import Classes
from weightdecay.tables.columns.column import Amount
from weightdecay.tables.columns.number import Boolean
from weightdecay.tables.inference.kinds import Typist, merged_spellings
from weightdecay.tables.inference.measures import Measures
from weightdecay.tables.read.block import Block

_MANY = 1000  # whole numbers with a larger mean are more like amounts than counts
_ADVICE = "If it holds numbers, mend the cells that are not, or use `numeric=` on it."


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
    cells = Category(name=name, levels=tuple(levels), counts=tuple(counts[level] for level in levels))
    labels = tuple(typed[level] for level in levels)
    return Classes(name=name, cells=cells, values=tuple(range(len(levels))), labels=labels, counts=cells.counts)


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

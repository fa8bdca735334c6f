"""Numbers such as -200 or 999 that stand for "missing": one value, often repeated, far from all the others."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import counted, listing
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.inference.measures import Measures
from weightdecay.tables.read.block import Block

_FAR = 3  # times the range of the other values
_ENDS = 12  # different values that are kept at each end
_MANY_VALUES = 10  # among fewer, such as doses of 1, 10 and 100, a far value is ordinary
_USUAL_CODE = re.compile(r"-9*[7-9]|9+[7-9]|9|-[1-9]0{2,}|-9+\.9+|999+\.9+|-?([78])\1{2,}")


def require_no_sentinels(
    encoder: Encoder,
    checked: Iterable[int],
    measures: Measures,
    total: Callable[[Callable[[Block], Any]], Any],
    source: str,
) -> None:
    """`total` adds up work over the table's usable rows. Zero is never a code: it is too often a real amount."""
    suspects = sorted(set(checked) & set(np.flatnonzero(_is_suspect(measures)).tolist()))
    if not suspects:
        return
    chosen = Encoder([encoder.columns[index] for index in suspects])
    found: dict[float, dict[str, int]] = {}
    for index, name, ends in zip(suspects, chosen.names, total(partial(_ends, chosen)), strict=True):
        for value in _sentinels(ends.counts, int(measures.count[index])):
            found.setdefault(value, {})[name] = ends.counts[value]
    if found:
        value, columns = max(found.items(), key=lambda item: (sum(item[1].values()), item[0]))
        others = [f"{other:.15g} in {listing(list(found[other]), 3)}" for other in sorted(found) if other != value]
        also = f" The same goes for {'; '.join(others[:20])}." if others else ""
        first = next(iter(columns))
        raise InputError(
            f"{source}: {value:.15g} fills {counted(sum(columns.values()), 'cell')} of {listing(list(columns))}, far "
            f"outside the other values there. If it means missing, use `missing={value:.15g}`, or for one column "
            f"`missing={f'{first}={value:.15g}'!r}`. If it is a real amount, keep it with `numeric={first!r}`.{also}"
        )


def _is_frequent(count: Any, n_cells: Any) -> Any:
    return (count >= 5) | ((count >= 3) & (count >= n_cells / 100))


def _is_usual_code(value: float) -> bool:
    return _USUAL_CODE.fullmatch(f"{value:.15g}") is not None


def _is_suspect(measures: Measures) -> np.ndarray:
    """A cheap test that spares most tables a pass. If one end is far off, the other values' mean is near the other."""
    suspect = np.zeros(len(measures.count), np.bool_)
    for end, count in ((measures.low, measures.n_low), (measures.high, measures.n_high)):
        frequent = (
            _is_frequent(count, measures.count) & (end != 0) & (measures.n_low + measures.n_high < measures.count)
        )
        with np.errstate(all="ignore"):
            others_mean = (measures.total - count * end) / (measures.count - count)
            suspect |= frequent & (np.abs(others_mean - end) > _FAR / (_FAR + 1) * (measures.high - measures.low))
        suspect[frequent] |= np.array([_is_usual_code(value) for value in end[frequent].tolist()], np.bool_)
    return suspect


@dataclass(frozen=True)
class _Ends:
    """The rows at each of a column's lowest and highest values."""

    counts: Counter[float]

    def __add__(self, other: _Ends) -> _Ends:
        counts = self.counts + other.counts
        ordered = sorted(counts)
        return _Ends(Counter({value: counts[value] for value in ordered[:_ENDS] + ordered[-_ENDS:]}))


def _ends(encoder: Encoder, block: Block) -> tuple[_Ends, ...]:
    found = []
    for column in encoder.values(block).T:
        values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        kept = np.r_[: min(_ENDS, len(values)), max(len(values) - _ENDS, 0) : len(values)]
        found.append(_Ends(Counter(dict(zip(values[kept].tolist(), counts[kept].tolist(), strict=True)))))
    return tuple(found)


def _sentinels(counts: Counter[float], n_cells: int) -> list[float]:
    """There may be several, such as 98 and 99, or one at each end. All are set aside before any is judged."""
    ordered = sorted(counts)
    frequent = [value for value in (ordered[0], ordered[-1]) if value != 0 and _is_frequent(counts[value], n_cells)]
    found = []
    for value in frequent:
        rest = [other for other in ordered if other != value and not (abs(other) > 90 and _is_usual_code(other))]
        if len(rest) < 2:
            continue
        gap, span = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
        is_long_code = _is_usual_code(value) and abs(value) > 90 and counts[value] >= n_cells / 100
        if (gap > _FAR * span and (_is_usual_code(value) or len(rest) >= _MANY_VALUES)) or (
            is_long_code and (gap > span or value < 0 <= rest[0])
        ):
            found.append(value)
    return found

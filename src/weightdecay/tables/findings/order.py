"""Signs that rows are in time order, or that near rows have like errors, from sums over every row."""

from collections.abc import Iterator
from dataclasses import dataclass
from shlex import quote
from typing import Any

import numpy as np

from weightdecay.tables.columns.date import Date

_ALIKE = 0.3  # a correlation
_BEYOND_CHANCE = 3.5  # standard errors
_ROWS_PER_PERIOD, _MOST_PERIODS = 4, 4096


@dataclass(frozen=True, eq=False)
class Sequence:
    """Of columns of consecutive rows. Each array has an entry for each column."""

    count: int
    first: np.ndarray
    last: np.ndarray
    rises: np.ndarray
    falls: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    neighbours: np.ndarray  # Σ xᵢ·xᵢ₊₁, where the two differ: copies of a row are held out together already

    @staticmethod
    def of(x: np.ndarray) -> Sequence:
        """x is (columns, rows)."""
        steps = np.diff(x)
        sums = x.sum(axis=1), np.vecdot(x, x), np.vecdot(x[:, 1:] * _differ(x[:, 1:], x[:, :-1]), x[:, :-1])
        return Sequence(
            x.shape[1], x[:, 0].copy(), x[:, -1].copy(), (steps > 0).sum(axis=1), (steps < 0).sum(axis=1), *sums
        )

    def __add__(self, later: Sequence) -> Sequence:
        return Sequence(
            self.count + later.count,
            self.first,
            later.last,
            self.rises + later.rises + (later.first > self.last),
            self.falls + later.falls + (later.first < self.last),
            self.total + later.total,
            self.squares + later.squares,
            self.neighbours + later.neighbours + self.last * later.first * _differ(self.last, later.first),
        )

    @property
    def is_sorted(self) -> np.ndarray:
        return (self.rises > 0) != (self.falls > 0)

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.count

    @property
    def variance(self) -> np.ndarray:
        return self.squares / self.count - self.mean**2

    @property
    def neighbour_correlation(self) -> np.ndarray:
        return (self.neighbours / self.count - self.mean**2) / self.variance


def _differ(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.abs(a - b) > 1e-9 * np.abs(a)


@dataclass(frozen=True, eq=False)
class OrderSearch:
    dates: dict[int, Date]  # by their place among the values
    n_rows: int
    n_classes: int  # of the target, or 0

    def sums(self, values: np.ndarray, Y: np.ndarray, errors: np.ndarray) -> tuple[Sequence | np.ndarray, ...]:
        """Y and errors are (targets, rows)."""
        n_periods, by_period = min(max(self.n_rows // _ROWS_PER_PERIOD, 1), _MOST_PERIODS), []
        for index, column in self.dates.items():
            (low, high), known = column.range or (0, 1), ~np.isnan(values[:, index])
            period = (
                ((values[known, index] - low) / (high - low or 1) * n_periods).clip(0, n_periods - 1).astype(np.intp)
            )
            weights = (np.ones(len(period)), *errors[:, known], *errors[:, known] ** 2)
            by_period.append(np.stack([np.bincount(period, each, n_periods) for each in weights]))
        return Sequence.of(values[:, list(self.dates)].T), Sequence.of(Y), Sequence.of(errors), *by_period

    def notes(self, sums: tuple[Any, ...], judged: np.ndarray, has_copies: bool) -> Iterator[str]:
        """`judged` marks the targets whose errors mean something."""
        advice = "If you will predict later rows, this estimate of the error is too low; use fit with --time"
        dates, targets, errors, *by_period = sums
        names = [column.name for column in self.dates.values()]
        for name in np.array(names, object)[dates.is_sorted]:
            yield f"Rows are in time order by {name}. {advice} {quote(name)}."
        judged = judged & (errors.variance > 1e-12 * targets.variance)
        for name, (counts, *rest) in zip(names, by_period, strict=True):
            totals, squares = np.split(np.array(rest), 2)
            n_pairs = counts @ (counts - 1)
            alike = ((totals**2 - squares).sum(axis=1) / n_pairs - errors.mean**2) / errors.variance
            if not has_copies and (alike[judged] > max(_ALIKE, _BEYOND_CHANCE / (n_pairs / 2) ** 0.5)).any():
                yield f"Rows that are close in {name} have similar errors. {advice} {quote(name)}."
        # Sorting by the target lines errors up too, and so does listing one class after another.
        is_by_target = targets.is_sorted | (targets.rises + targets.falls < 2 * self.n_classes)
        alike = errors.neighbour_correlation[judged & ~is_by_target]
        if (alike > max(_ALIKE, _BEYOND_CHANCE / self.n_rows**0.5)).any():
            yield (
                f"Rows look ordered or grouped: neighbours have similar errors (correlation {alike.max():.2f}), "
                "so this estimate of the error may be too low. If so, use fit with --time COL or --group COL."
            )

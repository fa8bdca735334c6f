"""Where an axis's cells lie, and which shapes along it are likely before any target is seen.

A curve is a random walk from one quantile to the next. Its shapes are then cosines, whose variance falls with the
square of their frequency, so the roughest can be left out at little cost. Only the features' values are used here.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weightdecay.tables.columns.axes import Axis, Cells, Cycle, Knots, Levels
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Amount
from weightdecay.tables.columns.date import Date

YEAR = 365.2425
_LEAST_CYCLES = {YEAR: 1.5, 7.0: 3, 1.0: 3}  # in the span, to tell a season from the trend
_TAILS = 0.5
_NO_SPREAD = 1e-10  # of the likeliest shape's variance


def knots_of(column: Amount, ordered: np.ndarray, most: int) -> Knots:
    """Quantiles of the sorted values, in which no one value counts for more than its share. The ends are the range."""
    assert column.range is not None
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    values, counts = ordered[starts], np.diff(starts, append=len(ordered))
    if len(values) > most:
        mass = np.minimum(counts, len(ordered) / most)
        middles = mass.cumsum() - mass / 2
        even = np.linspace(0, 1, most)
        wanted = even + _TAILS * ((1 - np.cos(np.pi * even)) / 2 - even)  # closer at the ends, where values spread out
        nearest = np.interp(middles[0] + np.ptp(middles) * wanted, middles, np.arange(len(values)))
        values = values[np.round(nearest[1:-1] + 1e-6).astype(np.intp)]
    return Knots(column=column.name, knots=tuple(sorted({*column.range, *values.clip(*column.range).tolist()})))


def levels_of(column: Category, most: int) -> Levels:
    """The commonest."""
    commonest = np.argsort(-np.array(column.counts), kind="stable")[:most]
    return Levels(column=column.name, levels=tuple(sorted(commonest.tolist())))


def seasons_of(column: Date, days: np.ndarray, steps: int) -> Iterator[Cycle]:
    """Those that the dates are long and fine enough to show."""
    assert column.range is not None
    span = column.range[1] - column.range[0]
    if span >= _LEAST_CYCLES[YEAR] * YEAR and len(np.unique(days % YEAR // (YEAR / 12 + 1e-9))) > 2:
        yield Cycle(column=column.name, period=YEAR, steps=steps)
    if span >= _LEAST_CYCLES[7] * 7 and len(np.unique(np.floor(days) % 7)) > 1 and _usual_step(days) < 7:
        yield Cycle(column=column.name, period=7.0, steps=7, whole_days=True)
    if span >= _LEAST_CYCLES[1] and len(np.unique(np.round(days % 1 * 24) % 24)) > 2:
        yield Cycle(column=column.name, period=1.0, steps=24 if steps >= 16 else 8)


def _usual_step(days: np.ndarray) -> float:
    """Monthly figures fall on every day of the week, and still have no weekly pattern."""
    return float(np.quantile(np.diff(np.unique(days)), 0.1))


@dataclass(frozen=True, eq=False)
class Shapes:
    """Functions along an axis, likeliest first. Over the rows they have mean 0 and variance 1, and are uncorrelated."""

    axis: Axis
    values: np.ndarray  # (cells, shapes)
    sizes: np.ndarray  # the prior's standard deviation of each, with 1 for the first

    @staticmethod
    def of(axis: Axis, cells: Cells, roughness: float) -> Shapes:
        """Variances fall as frequency^-roughness."""
        waves, n_rows, size = _waves(axis, roughness), cells.touched.shape[1], axis.size
        pairs, products = cells.touched[:, None] * size + cells.touched, cells.share[:, None] * cells.share
        moments = np.bincount(pairs.ravel(), products.ravel(), size**2).reshape(size, size) / n_rows
        waves = waves - moments.sum(axis=0) @ waves
        variances, rotation = np.linalg.eigh(waves.T @ moments @ waves)
        kept = np.flatnonzero(variances > max(_NO_SPREAD * variances[-1], 1e-14))[::-1]
        sizes = np.sqrt(variances[kept])
        return Shapes(axis, waves @ rotation[:, kept] / sizes, sizes / sizes.max(initial=0))


def _waves(axis: Axis, roughness: float) -> np.ndarray:
    """The prior, as columns whose weights are independent and alike."""
    if isinstance(axis, Knots):
        angles = np.pi * np.arange(1, axis.size) / axis.size
        return np.cos(np.outer(np.arange(axis.size) + 0.5, angles)) * np.sin(angles / 2) ** (-roughness / 2)
    if isinstance(axis, Cycle):
        angles = 2 * np.pi * np.arange(1, axis.steps // 2 + 1) / axis.steps
        phases, sizes = np.outer(np.arange(axis.size) % axis.steps, angles), np.sin(angles / 2) ** (-roughness / 2)
        return np.hstack([np.cos(phases) * sizes, np.sin(phases) * sizes])
    return np.eye(axis.size)

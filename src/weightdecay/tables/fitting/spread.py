"""Learn a model's prediction intervals from a sample of its held-out errors."""

from dataclasses import dataclass, replace

import numpy as np

from weightdecay.data.source import Chunk
from weightdecay.families.tweedie import LogLink
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns.axes import Axis, Cells
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.term import Locator, SavedTerm, Term, looked_up
from weightdecay.tables.findings.bins import Bins
from weightdecay.tables.model.intervals import Intervals
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.terms.priors import knots_of, levels_of

_LEVELS = np.array([0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.925, 0.95, 0.97, 0.98, 0.99, 0.995, 0.998, 0.999])
_ROWS_PER_KNOT, _MOST_KNOTS = 80, 10
_MOST_COLUMNS, _BEYOND_CHANCE = 3, 5.0
_STEADYING_ROWS, _ROUNDS = 8, 3
_BEYOND = 3.0 ** np.arange(1, 8)  # times the largest prediction


@dataclass(frozen=True, eq=False)
class Errors:
    rows: Chunk  # of values
    errors: np.ndarray  # (targets, rows): truth minus a prediction that was made without the row

    @staticmethod
    def of(sweep: Sweep, rows: Chunk) -> Errors | None:
        """`rows` are those whose errors the sweep was asked to keep. Some of them may never have been held out."""
        sample = None if sweep.scores is None else sweep.scores.sample
        if sample is None or sweep.best_index is None:
            return None
        order = rows.numbers.argsort()
        positions = order[rows.numbers.searchsorted(sample.numbers, sorter=order)]
        by_content = positions.argsort(kind="stable")
        errors = sample.residuals[np.arange(len(sweep.best_index)), sweep.best_index]
        return Errors(rows.take(positions[by_content]), errors[:, by_content])


def learn_intervals(
    found: Errors, model: TableModel, effects: np.ndarray, never_negative: list[bool]
) -> list[Intervals]:
    rows, bins = found.rows, Bins.of(model.encoder, found.rows.X, effects)
    learnt = [
        _learn(model.encoder, rows, bins, rows.Y[:, target], errors, 0.0 if never_negative[target] else None)
        for target, errors in enumerate(found.errors)
    ]
    return [_extended(each, model.family.power) for each in learnt] if isinstance(model.family, LogLink) else learnt


def _extended(learnt: Intervals, power: float) -> Intervals:
    """Beyond the largest prediction seen, as with a longer exposure, the variance goes on growing as mean^power.

    The share of zeros is held, since errors that are mostly zeros say nothing of a lower bound there.
    """
    if learnt.knots[-1] <= 0:
        return learnt
    return replace(
        learnt,
        knots=[*learnt.knots, *(learnt.knots[-1] * _BEYOND).tolist()],
        log_size=[*learnt.log_size, *(learnt.log_size[-1] + power / 2 * np.log(_BEYOND)).tolist()],
        zeros=learnt.zeros and [*learnt.zeros, *learnt.zeros[-1:] * len(_BEYOND)],
    )


def _learn(
    encoder: Encoder, rows: Chunk, bins: Bins, truth: np.ndarray, errors: np.ndarray, least: float | None
) -> Intervals:
    """Each row counts once, whatever its weight: new rows come without one."""
    n_knots, typical = min(len(rows) // _ROWS_PER_KNOT, _MOST_KNOTS), np.abs(errors).mean() or 1.0
    knots, log_size, terms = np.zeros(1), np.zeros(1), []
    size, predictions, is_zero = np.full(len(rows), typical), truth - errors, truth == 0
    zeros = np.array([is_zero.mean()])
    if n_knots > 1 and np.ptp(predictions) > 1e-9 * np.abs(predictions).max():
        knots = _spread_knots(predictions, n_knots)
        cells = Cells.between(np.interp(predictions, knots, np.arange(len(knots))), len(knots))
        log_size, size = _factor(cells, len(knots), errors, size)
        zeros = _totals(cells, len(knots), is_zero) / np.maximum(_totals(cells, len(knots), 1.0), 1e-9)
    for _ in range(_MOST_COLUMNS if n_knots > 1 else 0):
        surprise = bins.surprise(np.sqrt(np.abs(errors) / size))
        if surprise.max() < _BEYOND_CHANCE:
            break
        axis = _axis(encoder, bins.places[surprise.round(6).argmax()], rows.X, n_knots)
        table, size = _factor(Locator(encoder, rows.X)((axis,)), axis.size, errors, size)
        terms.append(SavedTerm.of(Term((axis,), table[None])))
    levels, low, high = (each.tolist() for each in _quantiles(errors / size))
    log_size = log_size + np.log(typical)
    return Intervals(
        knots=knots.tolist(),
        log_size=log_size.tolist(),
        terms=terms,
        levels=levels,
        low=low,
        high=high,
        least=least,
        zeros=zeros.tolist() if least == 0 and is_zero.any() else None,
    )


def _spread_knots(predictions: np.ndarray, count: int) -> np.ndarray:
    """Quantiles, without those that only rounding sets apart."""
    knots = np.quantile(predictions, np.linspace(0, 1, count))
    return knots[np.diff(knots, prepend=-np.inf) > 1e-6 * np.ptp(knots)]


def _axis(encoder: Encoder, place: int, values: np.ndarray, n_knots: int) -> Axis:
    if place in encoder.categories:
        return levels_of(encoder.categories[place], 2 * n_knots)
    column = encoder.amounts[place]
    return knots_of(column, np.sort(column.filled(values[:, place])), n_knots)


def _totals(cells: Cells, n_cells: int, values: np.ndarray | float) -> np.ndarray:
    return np.bincount(cells.touched.ravel(), (cells.share * values).ravel(), n_cells)


def _factor(cells: Cells, n_cells: int, errors: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logarithm of a factor on `size` for each cell, which makes |error|/size about 1 there. And the new size."""
    table, counts, new_size = np.zeros(n_cells), _totals(cells, n_cells, 1.0), size
    for _ in range(_ROUNDS):
        totals = _totals(cells, n_cells, np.abs(errors) / new_size)
        table += np.log((totals + _STEADYING_ROWS) / (counts + _STEADYING_ROWS))
        new_size = size * np.exp(looked_up(cells, table[:, None])[:, 0])
    return table, new_size


def _quantiles(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A new row is as likely to fall in any of the n + 1 gaps that n scores leave, so the kth stands at k/(n + 1)."""
    levels = np.unique(np.minimum(_LEVELS, 1 - 2 / (len(scores) + 1)))
    low, high = np.quantile(scores, [(1 - levels) / 2, (1 + levels) / 2], method="weibull")
    return levels, low, high

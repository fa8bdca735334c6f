"""Leave-one-out residuals in closed form.

Leaving row i out turns its residual rᵢ into rᵢ/(1 - hᵢ), where hᵢ is the row's leverage. Call 1 - hᵢ its slack.
For tall data it is found by subtraction, a chunk at a time. That loses digits where the slack is small, so such rows
are set aside, and scored by `slack.py` as all rows of wide data are.
"""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import host, like
from weightdecay.base.errors import InputError
from weightdecay.data.rowsets import AllBut, Listed
from weightdecay.data.scaling import column_squares
from weightdecay.data.source import Chunk, Job, combine, join
from weightdecay.engines.ridge.fitted import FinalFit
from weightdecay.engines.ridge.moments import Triangle
from weightdecay.engines.ridge.routes import careful
from weightdecay.engines.ridge.routes.route import DeclinedError
from weightdecay.engines.ridge.scoring.residuals import Scored, Scorer, divided, score
from weightdecay.engines.ridge.scoring.slack import RowsInMemory
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Spectrum
from weightdecay.engines.ridge.summaries import Summaries

_SMALL_SLACK = 0.25  # leverages add up to the rank, so few rows can have less
_HUGE = 1e7  # times the rest of a cell's column


def least_slack(fit: FinalFit) -> float:
    """The smallest that is safe to find by subtraction."""
    return _SMALL_SLACK if fit.route.is_careful else max(fit.spectrum.error(fit.alphas[0]), 4 * EPSILON) / TOLERANCE


def leave_one_out(data: Summaries, fit: FinalFit) -> Scored:
    """Declines if the fast route's rounding turns out to be too large beside some row's slack."""
    route, spectrum, path, alphas = fit.route, fit.spectrum, fit.path, fit.alphas
    if spectrum.scaling.count < 2:
        raise InputError("Leave-one-out needs at least 2 rows with a weight above zero.")
    if route.is_wide:
        assert spectrum.hat is not None
        _, columns = data.row_products(data.all_rows)
        rows = RowsInMemory(data, columns.chunk, spectrum.hat, spectrum.s, spectrum.z, alphas, spectrum.scaling)
        return rows.score_carefully() if route.is_careful else rows.score()

    scorer = Scorer.of(path, data.source.n_rows, route.is_careful, data.consumers)
    intercept_leverage = 1 / spectrum.scaling.weight if data.options.fit_intercept else 0.0
    work = _ChunkScorer(scorer, intercept_leverage, least_slack(fit))
    ((scored, set_aside),) = data.source.run([Job(work, scorer.chunk_rows)])
    if not set_aside:
        return scored
    if not route.is_careful:
        raise DeclinedError("some rows have a leverage too close to 1")
    return combine(scored, _score_set_aside(data, spectrum, join(set_aside), alphas))


@dataclass(frozen=True, eq=False)
class _ChunkScorer:
    """Scores the rows whose slack is safe to divide by, and hands back the others."""

    scorer: Scorer
    intercept_leverage: float  # per unit of weight
    least_slack: float

    def __call__(self, chunk: Chunk) -> tuple[Scored | None, list[Chunk]]:
        """With Q a row's coordinates and g the gains, slack = 1 - w/Σw - w·Σ g·Q²."""
        Q = self.scorer.coordinates(chunk.X)
        weights = chunk.row_weights
        weighted_squares = Q * Q
        if chunk.weights is not None:
            weighted_squares *= like(weights, Q)
        without_features = like(1 - weights * self.intercept_leverage, Q)
        slack = self.scorer.gains.apply_one(without_features, weighted_squares)  # its gains are negated

        set_aside = []
        is_safe = host(slack[0]) >= self.least_slack  # the first penalty is the weakest, and leaves the least
        if not is_safe.all():
            set_aside, safe = [chunk.take(np.flatnonzero(~is_safe)).dense()], np.flatnonzero(is_safe)
            if len(safe) == 0:
                return None, set_aside
            chunk, Q, slack = chunk.take(safe), Q[:, safe], slack[:, safe]
        return score(chunk, divided(self.scorer.residuals(chunk, Q), slack), self.scorer.consumers), set_aside


def _score_set_aside(data: Summaries, spectrum: Spectrum, rows: Chunk, alphas: np.ndarray) -> Scored:
    """Make a small problem with the same solution: these rows, and a triangle that stands in for all the others."""
    scaling, has_intercept = spectrum.scaling, data.options.fit_intercept
    (others,) = data.source.run([Job(Triangle.of, data.chunk_rows, AllBut(Listed(np.sort(rows.numbers))))])
    # About the other rows' means, a level that only these rows have is an exact zero everywhere else.
    centres = others.means if others and has_intercept else scaling
    root_weights = np.ones(len(rows)) if rows.weights is None else np.sqrt(rows.weights)
    A = root_weights[:, None] * centres.x.subtract_from(rows.X)
    Y = root_weights[:, None] * centres.y.subtract_from(rows.Y)
    intercept_column, with_huge_cells = root_weights, np.arange(0)

    if others:
        # Beside a cell this large, the rest of its column is lost, and it looks like a level that is seen once.
        column_norms = np.sqrt(column_squares(others.R))
        is_huge = (np.abs(A) > _HUGE * column_norms) & (column_norms > 0)
        with_huge_cells = np.flatnonzero(is_huge.any(axis=1))
        # The others are one heavy row at their mean, and a triangle for their spread, which has no intercept.
        root_total = others.means.weight**0.5
        A = np.vstack([A, root_total * centres.x.gap_to(others.means.x), others.R])
        Y = np.vstack([Y, root_total * centres.y.gap_to(others.means.y), others.RY])
        intercept_column = np.concatenate([root_weights, [root_total], np.zeros(len(others.R))])

    tolerance = careful.rank_tolerance(data.source.n_rows, A.shape[1])
    factors = careful.factorize(A / scaling.scale, Y, intercept_column if has_intercept else None, tolerance)
    return RowsInMemory(data, rows, factors.hat, factors.s, factors.z, alphas, scaling).score_carefully(with_huge_cells)

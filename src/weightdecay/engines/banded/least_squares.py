"""Least squares, on the targets or on their logarithms. One pass gives all that the strengths need."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.data.rowsets import RowSet
from weightdecay.data.source import BlockSums, Chunk, Source
from weightdecay.engines.banded.baseline import Baseline
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.evidence import Effort, maximize
from weightdecay.engines.banded.fit import Fit
from weightdecay.engines.banded.quadratic.problem import Optimum, Quadratic, Working
from weightdecay.engines.banded.rows import Rows, moments_job
from weightdecay.families.family import Family
from weightdecay.families.gaussian import LOG_GAUSSIAN, LogGaussian

LEAST_NOISE = 1e-13  # of the targets' own squares; less is rounding


@dataclass(frozen=True, eq=False, kw_only=True)
class LeastSquaresFit(Fit):
    centre: np.ndarray  # that was taken off the targets

    @property
    def weight(self) -> float:
        return self.problems[0].totals[0] if isinstance(self.family, LogGaussian) else self.baseline.weight

    def path(self, multipliers: np.ndarray, is_final: bool) -> np.ndarray:
        thetas = np.array([self._theta_at(multiplier) for multiplier in multipliers])
        if isinstance(self.family, LogGaussian):
            # exp(η) is about a median. This factor makes the predictions add up to the targets, as a mean's do.
            totals = self.rows.total(partial(_predicted_totals, self.rows.design, thetas), thetas[..., 0].size)
            thetas[..., 0] += np.log(self.baseline.sums / totals)
        return thetas

    def _theta_at(self, multiplier: float) -> np.ndarray:
        if multiplier == 1:
            return self.theta
        return uncentred(self.problems[0].optimum(multiplier * self.strengths).theta, self.centre)


def centred_problem(rows: Rows, family: Family, centre: np.ndarray) -> Quadratic:
    return rows.quadratics(partial(_linearize, family, centre), len(centre))[0][0]


def moments_by_block(
    source: Source, blocks: list[RowSet], design: Design, family: Family, centre: np.ndarray
) -> BlockSums:
    """One pass serves every training set that is a union of the blocks."""
    jobs = [moments_job(design, partial(_linearize, family, centre), len(centre), block) for block in blocks]
    return BlockSums([None if found is None else found[0][0] for found in source.run(jobs)])


def fit_least_squares(
    rows: Rows,
    problem: Quadratic,
    family: Family,
    baseline: Baseline,
    centre: np.ndarray,
    strengths: np.ndarray | None,
    effort: Effort,
) -> LeastSquaresFit:
    found = maximize([problem], strengths, partial(noise_of, problem.squares, baseline.n_rows), baseline.n_rows, effort)
    return LeastSquaresFit(
        rows=rows,
        family=family,
        baseline=baseline,
        strengths=found.strengths,
        theta=uncentred(found.theta, centre),
        dof=found.dof,
        noise=found.noise,
        problems=[problem],
        centre=centre,
    )


def noise_of(squares: np.ndarray, n_rows: int, optima: list[Optimum], dof: float) -> np.ndarray:
    residual_squares = np.maximum(optima[0].residual_squares, LEAST_NOISE * squares) + 1e-300
    return residual_squares / max(n_rows - 1 - dof, 1e-3)


def uncentred(theta: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.column_stack([theta[:, 0] + centre, theta[:, 1:]])


def _linearize(family: Family, centre: np.ndarray, chunk: Chunk, cells: Array) -> tuple[list[Working], np.ndarray]:
    weights = chunk.row_weights * family.emphasis(chunk.Y)
    return [Working(weights, (family.link(chunk.Y) - centre).T * weights)], np.zeros(0)


def _predicted_totals(design: Design, thetas: np.ndarray, chunk: Chunk, cells: Array) -> np.ndarray:
    return LOG_GAUSSIAN.predict(design.sums(cells, thetas)) @ chunk.row_weights

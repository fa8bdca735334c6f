"""Classes, counts and amounts: learn the strengths on a quadratic model of the loss, descend, and repeat.

With three or more classes, each has a quadratic of its own, and only the descent couples them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.data.arrays import slices
from weightdecay.data.source import Chunk
from weightdecay.engines.banded.baseline import Baseline
from weightdecay.engines.banded.descent import descend
from weightdecay.engines.banded.evidence import Effort, maximize
from weightdecay.engines.banded.fit import Fit, Model
from weightdecay.engines.banded.quadratic.problem import Optimum, Quadratic, Working
from weightdecay.engines.banded.rows import Rows
from weightdecay.families.likelihood import Likelihood, offsets
from weightdecay.families.logistic import Logistic

_MOST_ROUNDS, _UPDATES_PER_ROUND, _PASSES_PER_ROUND = 12, 2, 6
_MOST_HESSIANS, _PASSES_PER_HESSIAN = 8, 25  # the passes double with each
_ROUGH, _FOLD_TOLERANCE, _FINAL_TOLERANCE = 1e-4, 2e-5, 1e-12  # of the objective
_ANCHOR = 0.003  # a curvature
_FACTOR_CELLS = 2**25  # that are held at once


@dataclass(frozen=True, eq=False, kw_only=True)
class GeneralizedFit(Fit):
    family: Likelihood

    def path(self, multipliers: np.ndarray, is_final: bool) -> np.ndarray:
        design, tolerance = self.rows.design, _FINAL_TOLERANCE if is_final else _FOLD_TOLERANCE
        side = min(design.n_weights - design.n_levels, self.rows.subset.count)
        thetas = np.repeat(self.theta[None], len(multipliers), axis=0)
        for batch in slices(len(multipliers), max(_FACTOR_CELLS // (len(self.problems) * side**2), 1)):
            strengths = multipliers[batch, None] * self.strengths
            thetas[batch], is_done = self._descend(
                [self.problems] * len(strengths), strengths, thetas[batch], tolerance
            )
            for fit in np.flatnonzero(~is_done):
                thetas[batch][fit] = self._finish(strengths[fit], thetas[batch][fit], tolerance)
        if self.family.n_outputs > 1:  # adding the same to every class changes nothing
            thetas[..., 0] -= thetas[..., 0].mean(axis=-1, keepdims=True, where=self.baseline.counts > 0)
        return thetas

    def _descend(
        self,
        problems: list[list[Quadratic]],
        strengths: np.ndarray,
        thetas: np.ndarray,
        tolerance: float,
        n_passes: int = _PASSES_PER_HESSIAN,
    ) -> tuple[np.ndarray, np.ndarray]:
        near = [[problem.optimum(own) for problem in each] for each, own in zip(problems, strengths, strict=True)]
        penalties = self.rows.design.penalty(strengths)
        return descend(self.rows, self.family, penalties, thetas, near, tolerance, n_passes)

    def _finish(self, strengths: np.ndarray, theta: np.ndarray, tolerance: float) -> np.ndarray:
        """For a fit that has strayed far from the shared Hessian."""
        for attempt in range(_MOST_HESSIANS):
            problems, _ = _quadratics(self.rows, self.family, Model(self.rows.design, theta))
            (theta,), (is_done,) = self._descend(
                [problems], strengths[None], theta[None], tolerance, _PASSES_PER_HESSIAN * 2**attempt
            )
            if is_done:
                break
        return theta


def fit_generalized(
    rows: Rows,
    family: Likelihood,
    baseline: Baseline,
    centre: np.ndarray,
    strengths: np.ndarray | None,
    effort: Effort,
    guide: Model | None = None,
) -> GeneralizedFit:
    """It starts from the predictions of `guide`, or else from the intercepts in `centre`."""
    design, n_rows = rows.design, baseline.n_rows
    theta = np.column_stack([centre, np.zeros((len(centre), design.n_weights - 1))])
    is_done = True  # strengths are learnt only near an optimum
    round_ = 0
    while True:
        is_guided = guide is not None and round_ == 0
        problems, sums = _quadratics(rows, family, guide if guide and is_guided else Model(design, theta))
        noise_of = partial(_noise_of, family, baseline, sums)
        found = maximize(problems, strengths, noise_of, n_rows, effort, _UPDATES_PER_ROUND if is_done else 0)
        strengths, start = found.strengths, found.theta if is_guided else theta
        is_settled = is_done and found.n_updates < _UPDATES_PER_ROUND and (round_ > 0 or is_guided)
        (theta,), (is_done,) = descend(
            rows, family, design.penalty(strengths)[None], start[None], [found.optima], _ROUGH, _PASSES_PER_ROUND
        )
        if (is_settled and is_done) or round_ == _MOST_ROUNDS:
            return GeneralizedFit(
                rows=rows,
                family=family,
                baseline=baseline,
                strengths=found.strengths,
                theta=theta,
                dof=found.dof,
                noise=found.noise,
                problems=problems,
            )
        del problems, found  # before the next ones are made
        round_ += 1


def _quadratics(rows: Rows, family: Likelihood, around: Model) -> tuple[list[Quadratic], np.ndarray]:
    return rows.quadratics(partial(_linearize, family, around, around.design is rows.design), family.n_outputs, True)


def _linearize(
    family: Likelihood, around: Model, has_same_cells: bool, chunk: Chunk, cells: Array
) -> tuple[list[Working], np.ndarray]:
    """Newton's step is least squares on z = η - ℓ′/ℓ″, with the weights ℓ″."""
    eta = around.design.sums(cells if has_same_cells else around.design.encode(chunk.X), around.theta)
    terms, weights = family.terms(chunk.Y[:, 0], (eta + offsets(chunk.Y))[None]), chunk.row_weights
    slope, curvature = terms.slope[0], terms.curvature[0]
    sums = np.array([(slope**2 @ weights).sum(), (curvature @ weights).sum()])
    # A row that the model is sure of has no curvature. While θ is still to be found, that would let its η go anywhere.
    least = 1e-12 * np.abs(slope) if has_same_cells else _ANCHOR * isinstance(family, Logistic) / family.n_outputs
    c = weights * np.maximum(curvature, least)
    return [Working(own, pull[None]) for own, pull in zip(c, c * eta - weights * slope, strict=True)], sums


def _noise_of(family: Likelihood, baseline: Baseline, sums: np.ndarray, _: list[Optimum], dof: float) -> np.ndarray:
    """Classes have no spread of their own. Elsewhere it is Σℓ′²/Σℓ″, which is 1 for a true Poisson count."""
    n_rows = baseline.n_rows
    spread = 1.0 if isinstance(family, Logistic) else sums[0] / sums[1] * n_rows / max(n_rows - 1 - dof, n_rows / 10)
    return np.full(family.n_outputs, max(spread, 1e-200) * baseline.weight / n_rows)

"""Least squares for several targets, each with strengths of its own.

A few targets are fitted one by one. Many would each need a factorization for every update, so they share one, at their
pooled strengths, and take their degrees of freedom from it. The weights stay exact: conjugate gradients find them.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from weightdecay.engines.banded.baseline import Baseline
from weightdecay.engines.banded.evidence import MOST_UPDATES, Ascent, Effort, first_guess, maximize
from weightdecay.engines.banded.fit import Fit
from weightdecay.engines.banded.least_squares import LEAST_NOISE, centred_problem, noise_of, uncentred
from weightdecay.engines.banded.quadratic.problem import Quadratic
from weightdecay.engines.banded.quadratic.together import Together, together
from weightdecay.engines.banded.rows import Rows
from weightdecay.families.gaussian import GAUSSIAN

MOST_ALONE = 16  # targets
_ROUGH, _FOLD_TOLERANCE, _FINAL_TOLERANCE = 1e-2, 5e-3, 1e-7
_POOLED_UPDATES, _SHARED_TOLERANCE = 3, 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class ManyFit(Fit):
    centre: np.ndarray
    shared: Together | None

    def path(self, multipliers: np.ndarray, is_final: bool) -> np.ndarray:
        thetas = np.empty((len(multipliers), *self.theta.shape))
        for index in reversed(range(len(multipliers))):  # each starts from the one before
            strengths = multipliers[index] * self.strengths
            if self.shared is None:
                theta = [each.optimum(own).theta[0] for each, own in zip(self.problems, strengths, strict=True)]
            elif multipliers[index] == 0:  # the targets then differ only where the best fit isn't unique
                theta = list(self.problems[0].optimum(strengths[0]).theta)
            else:
                self.shared.solve(strengths, _FINAL_TOLERANCE if is_final else _FOLD_TOLERANCE)
                theta = list(self.shared.theta(strengths))
            thetas[index] = uncentred(np.array(theta), self.centre)
        return thetas


def fit_many(rows: Rows, baseline: Baseline, centre: np.ndarray, effort: Effort) -> ManyFit:
    problem, n_rows, n_targets = centred_problem(rows, GAUSSIAN, centre), baseline.n_rows, len(centre)
    problems = [problem.only(target) for target in range(n_targets)] if n_targets <= MOST_ALONE else [problem]
    most = MOST_UPDATES if n_targets <= MOST_ALONE else _POOLED_UPDATES
    found = [maximize([each], None, partial(noise_of, each.squares, n_rows), n_rows, effort, most) for each in problems]
    strengths, shared = np.array([each.strengths for each in found]), None
    if n_targets > MOST_ALONE:
        shared = together(problem, found[0])
        strengths = _own_strengths(problem, shared, strengths.repeat(n_targets, axis=0), n_rows, effort)
    return ManyFit(
        rows=rows,
        family=GAUSSIAN,
        baseline=baseline,
        strengths=strengths,
        theta=uncentred(np.concatenate([each.theta for each in found]), centre),
        dof=np.mean([each.dof for each in found], axis=0),
        noise=np.concatenate([each.noise for each in found]),
        problems=problems,
        centre=centre,
        shared=shared,
    )


def _own_strengths(
    problem: Quadratic, shared: Together, strengths: np.ndarray, n_rows: int, effort: Effort
) -> np.ndarray:
    """The noise is taken as the whole objective over the rows, which has the same fixed point and needs no dof."""
    ascent = Ascent(first_guess([problem], n_rows), problem.design.kinds, effort)
    for _ in range(MOST_UPDATES):
        shared.solve(strengths, _ROUGH)
        noise = (np.maximum(shared.objective(strengths), LEAST_NOISE * problem.squares) + 1e-300) / max(n_rows - 1, 1)
        strengths, gain = ascent.step(strengths, shared.dof(strengths), shared.squares(strengths) / noise[:, None])
        if gain.mean() < _SHARED_TOLERANCE:
            break
    return strengths

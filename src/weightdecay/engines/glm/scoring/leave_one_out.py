"""Leave-one-out within 0.5% of literal refits: one Newton step for every row, and real refits where that won't do.

Rows whose step may be off by any amount are always refitted. For the others the risk is only a bound, and mostly far
too high. So a sample of them is refitted, in proportion to their risk, which shows what share of it is real. The
sample grows until the error that is left fits the budget.
"""

from dataclasses import replace

import numpy as np

from weightdecay.data.arrays import slices
from weightdecay.data.source import Job, combine, join, total_of
from weightdecay.engines.glm.fitting.census import Census
from weightdecay.engines.glm.fitting.objective import Objective
from weightdecay.engines.glm.fitting.path import Paths
from weightdecay.engines.glm.optimizer.curvature import MOST_INFLATION, hessians_at, inflation
from weightdecay.engines.glm.optimizer.lbfgs import Optimum
from weightdecay.engines.glm.scoring.held_out import GRADING_COST
from weightdecay.engines.glm.scoring.one_step import Anchors, OneStep, Suspects
from weightdecay.engines.glm.scoring.refits import Refitter
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic
from weightdecay.results.scorecard import Grader, Scorecard

# Shares of the loss: for rows that are trusted outright, for suspects that aren't refitted, and for anchors.
_TRUST_BUDGET, _SUSPECT_BUDGET, _ANCHOR_BUDGET = 0.001, 0.0015, 0.001
_REFIT_BUDGET = 0.002  # for what refits leave before their last step
_ROW_BUDGET = 0.002  # a row that risks this much by itself is always refitted
_FEW_ROWS = 200  # with fewer, a risk is a poorer bound and a refit costs next to nothing
_FIRST_SAMPLE, _SAMPLE_GROWTH = 8, 3
_WIDEST_GAP = 5.0  # between anchors, in log decay
_TALL = 20  # rows for each weight
_CHUNK_CELLS = 2**17


def leave_one_out(
    paths: Paths, census: Census, alphas: np.ndarray, optimum: Optimum, grader: Grader[Likelihood]
) -> tuple[Scorecard, int]:
    """The scores, and how many refits they took."""
    objective, family = paths.objective, grader.family
    fits = paths.fits(alphas, np.zeros(len(alphas), np.intp))
    places = _anchor_places(alphas, _correction(objective, census, optimum.loss))
    exact = census.n_rows < _TALL * objective.size  # leverages near 1 need all their digits
    hessians, inverses = hessians_at(objective, fits[places], optimum.theta[places], exact)
    anchors = Anchors(places, inverses[:, 0], inflation(hessians, inverses), _mixture(alphas, places))

    harmless = _TRUST_BUDGET * optimum.loss / census.weight  # the training loss is never above the held-out one
    is_mild = _suits_float32(family, census) and anchors.inflation.max() < MOST_INFLATION
    quick = objective.rows(exact).matrix if is_mild else None
    step = OneStep(objective.design, optimum.theta, anchors, census, grader, harmless, quick)
    n_sums = len(alphas) * family.n_outputs
    cost = len(places) * objective.size**2 + n_sums * (objective.source.n_features + GRADING_COST)
    chunk_rows = max(_CHUNK_CELLS // max(n_sums * family.n_outputs, objective.size // 4), 256)
    ((trusted, found),) = objective.source.run([Job(step, chunk_rows, cost=cost, is_for_cores=True)])
    if found is None:
        return trusted, 0

    suspects = Suspects(
        join([each.rows for each in found]),
        np.concatenate([each.eta for each in found], axis=-1),
        np.concatenate([each.risk for each in found], axis=-1),
    )
    trusted_loss = np.zeros(len(alphas) + 1) if trusted is None else trusted.losses.loss[0] / family.loss_factor
    refitter = Refitter(paths, fits, optimum, anchors, np.zeros(len(alphas)))
    n_refits = _mend(suspects, family, refitter, trusted_loss)
    parts = (
        grader(suspects.rows.take(rows), suspects.eta[..., rows]) for rows in slices(len(suspects.rows), 8 * chunk_rows)
    )
    return combine(trusted, total_of(parts)), n_refits


def _suits_float32(family: Likelihood, census: Census) -> bool:
    """Large counts and amounts would lose their residuals."""
    return isinstance(family, Logistic) or bool(np.abs(family.null_intercept(census.sums)) < 5)


def _correction(objective: Objective, census: Census, training_loss: np.ndarray) -> np.ndarray:
    """About the share of each strength's loss that leaving rows out adds: a unit of ℓ for each weight, over Σℓ.

    A deviance has units of its own, in which the mean ℓ is about ½. Matrices for many classes are not interpolated.
    """
    family, mean_loss = objective.family, np.full(len(training_loss), 0.5)
    if family.n_outputs > 1:
        return np.full(len(training_loss), np.inf)
    if isinstance(family, Logistic):
        mean_loss = np.clip(training_loss / census.weight, 1e-12, mean_loss)
    return objective.size / (census.effective_rows * mean_loss)


def _anchor_places(alphas: np.ndarray, correction: np.ndarray) -> np.ndarray:
    """As few as will do.

    A straight line between anchors h apart misses log reach by about h²/32, and the loss by that times `correction`.
    """
    logs = np.log(np.where(alphas > 0, alphas, np.nan))
    gaps = np.minimum(np.sqrt(32 * _ANCHOR_BUDGET / correction), _WIDEST_GAP)
    places = [0]
    for place in range(1, len(alphas)):
        is_last = place == len(alphas) - 1
        if is_last or not logs[place + 1] - logs[places[-1]] <= gaps[places[-1]]:
            places.append(place)
    return np.array(places)


def _mixture(alphas: np.ndarray, places: np.ndarray) -> np.ndarray:
    logs = np.log(np.maximum(alphas, 1e-300))
    return np.column_stack([np.interp(logs, logs[places], each) for each in np.eye(len(places))])


def _mend(suspects: Suspects, family: Likelihood, refitter: Refitter, trusted_loss: np.ndarray) -> int:
    """Overwrites the suspects' η with that of refits, and counts those."""
    rows, eta, risk = suspects.rows, suspects.eta, suspects.risk
    weights = rows.row_weights
    losses = family.terms(rows.Y[:, 0], eta).loss * weights
    row_budget = _ROW_BUDGET * min(refitter.paths.objective.source.n_rows / _FEW_ROWS, 1)
    is_refitted, real_share, sample_size = np.zeros(risk.shape, np.bool_), np.ones(len(risk)), _FIRST_SAMPLE
    while True:
        totals = trusted_loss + np.nansum(losses, axis=1)
        totals = np.minimum(totals[:-1], totals[-1])  # a wild step must not pass for a large budget
        must = risk > row_budget * totals[:, None]
        others, draws = np.where(must, 0, risk), np.zeros(risk.shape, np.intp)
        for strength in np.flatnonzero(real_share * others.sum(axis=1) > _SUSPECT_BUDGET * totals):
            draws[strength] = _drawn(others[strength], sample_size)
        strengths, places = np.nonzero(must | (draws > 0))
        if len(places) == 0:
            return int(is_refitted.sum())

        allowance = _REFIT_BUDGET * totals / np.maximum(np.bincount(strengths, minlength=len(risk)), 1)
        eta[strengths, :, places] = replace(refitter, allowance=allowance)(strengths, rows.numbers[places])
        refitted = family.terms(rows.Y[places, 0], eta[strengths, :, places].T[None]).loss[0] * weights[places]
        drawn = draws[strengths, places]
        shares = np.abs(refitted - losses[strengths, places]) / np.where(drawn > 0, risk[strengths, places], np.inf)
        sampled = draws.any(axis=1)
        real_share[sampled] = np.bincount(strengths, np.nan_to_num(drawn * shares), len(risk))[sampled] / sample_size
        losses[strengths, places], risk[strengths, places], is_refitted[strengths, places] = refitted, 0, True
        sample_size *= _SAMPLE_GROWTH


def _drawn(risk: np.ndarray, count: int) -> np.ndarray:
    """How often each row is hit by `count` even strides through the sorted risks. The order of rows plays no part."""
    order = risk.argsort()
    running = risk[order].cumsum()
    return np.bincount(order[running.searchsorted((np.arange(count) + 0.5) / count * running[-1])], minlength=len(risk))

"""The optimum at every strength, for some sets of training rows.

Strengths are solved in waves: a few far apart first, and then those between them, each of which starts from a curve
through its neighbours and borrows the nearest one's Hessian.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from threading import get_ident

import numpy as np

from weightdecay.data.arrays import ceil_divide, slices
from weightdecay.data.source import Source
from weightdecay.engines.glm.fitting.census import Census
from weightdecay.engines.glm.fitting.curvature import Rough, inverses
from weightdecay.engines.glm.fitting.lbfgs import Optimum, Standing, minimize
from weightdecay.engines.glm.fitting.objective import Fits, Objective, largest
from weightdecay.engines.glm.fitting.passes import LOSS_COST
from weightdecay.engines.glm.fitting.preconditioner import HELD_CELLS, Preconditioner

# On a step, relative to θ. The step is then still taken.
MODEL_TOLERANCE = 1e-7
_FOLD_TOLERANCE, _SMALL = 1e-4, 10**6  # and the multiply-adds of a pass, under which saving a few isn't worth a digit
_SURE_WITHIN = 1000  # times the tolerance
_BATCH_CELLS = 2**21  # of θ in one batch of fits, which holds some twenty such arrays
_BATCH_SUMS = 2048  # values of η for each row

_FULL_PASS = 24  # values of η for each row
_NEIGHBOURS = 6
_VANISHING = 1e-9  # the strength that stands in for 0, relative to the curvature


@dataclass(frozen=True, eq=False)
class TrainingSet:
    census: Census
    tolerance: float


def fold_tolerance(source: Source, n_outputs: int) -> float:
    """A fold's model is only there to be scored, and over many rows its errors average out."""
    return MODEL_TOLERANCE if source.n_rows * n_outputs * (source.row_cost + LOSS_COST) < _SMALL else _FOLD_TOLERANCE


class Paths:
    """Set i has the rows of line i of `objective.uses`, or all rows if that is None."""

    def __init__(self, objective: Objective, rough: Rough, sets: Sequence[TrainingSet]) -> None:
        self.objective, self.rough = objective, rough
        self._tolerances = np.array([each.tolerance for each in sets])
        self.shapes = np.array([objective.design.penalty_shape(each.census) for each in sets])
        self._stretches = None
        if objective.design.options.standardize and objective.uses is not None:
            self._stretches = np.where(self.shapes > 0, self.shapes, 1) ** -0.5
        self._vanishing = _VANISHING * objective.family.null_curvature(sets[0].census.sums)
        self._null = np.zeros((len(sets), objective.family.n_outputs, objective.source.n_features + 1))
        if objective.design.options.fit_intercept:
            self._null[..., -1] = objective.family.null_intercept(np.array([each.census.sums for each in sets]))
        self._solved: dict[float, Optimum] = {}  # by α, each with an entry for every set
        self._hessians: dict[float, np.ndarray] = {}

    def fits(self, alphas: np.ndarray, sets: np.ndarray) -> Fits:
        """Decay 0 gets a vanishing penalty, which is the same on every standardized coefficient."""
        penalty = alphas[:, None] * self.shapes[sets]
        if (is_zero := alphas == 0).any():
            penalty[is_zero, :-1] = self._vanishing
            alphas = np.where(is_zero, self._vanishing / self.shapes.max(), alphas)
        stretch = None if self._stretches is None else self._stretches[sets, None]
        return Fits(alphas, penalty[:, None], None if self.objective.uses is None else sets, stretch=stretch)

    def at(self, alphas: np.ndarray, which: int) -> Optimum:
        """One set's optima, by strength."""
        found = [self._solved[alpha] for alpha in alphas.tolist()]
        return Optimum(*(np.array([each[which] for each in field]) for field in zip(*found, strict=True)))

    def solve(self, alphas: np.ndarray, report: Callable[[int], None]) -> None:
        """Those that are not solved yet. `report` is told each number of fits that has been finished."""
        waiting = np.array([alpha for alpha in alphas.tolist() if alpha not in self._solved])
        objective, n_sets = self.objective, len(self.shapes)
        caller = get_ident()

        def tick() -> None:
            if get_ident() == caller:  # a callback may draw, which only its own thread can
                report(0)

        for wave, worth in self._waves(waiting):
            threads = objective.threads_for_fits(len(wave) * n_sets)
            n_rounds = ceil_divide(len(wave), threads * max(batch_size(objective) // n_sets, 1))
            for part in np.array_split(wave, n_rounds) if n_rounds else ():
                batches = [part[first::threads] for first in range(min(threads, len(part)))]  # of like difficulty
                for solved, hessians in objective.side_by_side(
                    partial(self._solve_batch, worth, tick), batches, threads
                ):
                    self._solved |= solved
                    if (len(self._hessians) + len(hessians)) * objective.hessian_cells <= HELD_CELLS:
                        self._hessians |= hessians
                report(len(part) * n_sets)

    def _waves(self, alphas: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Each wave's strengths, and about how many strengths each of its Hessians is worth."""
        objective = self.objective
        fits_per_pass = objective.pass_cost / (objective.gradient_cost * len(self.shapes))
        # A cold start at weak decay is the costliest fit. Where one strength fills a pass, each follows a stronger one.
        in_turn = len(self.shapes) * objective.family.n_outputs >= _FULL_PASS and fits_per_pass < 1
        strides = (
            (1,) if objective.is_streamed else (4, 2, 1) if in_turn else (4, 1) if fits_per_pass > 2 else (8, 4, 2, 1)
        )
        place, is_waiting = np.arange(len(alphas)), np.ones(len(alphas), np.bool_)
        for stride in strides:
            chosen = is_waiting & ((place % stride == 0) | (place == len(alphas) - 1))
            is_waiting &= ~chosen
            worth = stride**0.5 if is_waiting.any() else 1
            if in_turn and stride == 4:
                yield from ((wave, worth) for wave in alphas[chosen][::-1, None])
            else:
                yield alphas[chosen], worth

    def _solve_batch(
        self, worth: float, tick: Callable[[], None], alphas: np.ndarray
    ) -> tuple[dict[float, Optimum], dict[float, np.ndarray]]:
        """The optima, and the Hessians that were formed on the way."""
        objective, n_sets = self.objective, len(self.shapes)
        teams, sets = np.divmod(np.arange(len(alphas) * n_sets), n_sets)
        fits = self.fits(alphas[teams], sets)
        preconditioner = Preconditioner(objective, self.rough, teams, self._tolerances.max() ** 2, worth)
        self._lend_hessians(preconditioner, alphas, fits, teams)

        def is_close(standing: Standing) -> np.ndarray:
            tick()
            return has_converged(self._tolerances[sets], standing)

        found = minimize(objective, fits, self._starts(alphas), preconditioner, is_close)
        by_strength = (Optimum(*(values[own] for values in found)) for own in slices(len(fits), n_sets))
        hessians = {alphas[team]: hessian for team, hessian in preconditioner.hessians.items() if alphas[team] > 0}
        return dict(zip(alphas.tolist(), by_strength, strict=True)), hessians

    def _lend_hessians(self, preconditioner: Preconditioner, alphas: np.ndarray, fits: Fits, teams: np.ndarray) -> None:
        """Each strength gets that of the nearest one, if that one had any."""
        solved = np.array([alpha for alpha in self._solved if alpha > 0])
        if not self._hessians or len(alphas) * self.objective.hessian_cells > HELD_CELLS:
            return
        owners = np.array(list(self._hessians))
        to_owners, to_solved = (np.abs(np.log(alphas[:, None] / each)) for each in (owners, solved))
        borrows = to_owners.min(axis=1) <= to_solved.min(axis=1) + 2
        if borrows.any():
            hessians = np.array([self._hessians[owner] for owner in owners[to_owners.argmin(axis=1)[borrows]]])
            found = inverses(hessians, fits.penalty[:: len(self.shapes)][borrows])
            preconditioner.start_with(found, np.where(borrows, borrows.cumsum() - 1, -1)[teams])

    def _starts(self, alphas: np.ndarray) -> np.ndarray:
        """Each set starts from its own optima, so no fold's model has seen its test rows on the way."""
        known = np.array(sorted(alpha for alpha in self._solved if alpha > 0))
        if len(known) == 0:
            return np.tile(self._null, (len(alphas), 1, 1))
        mixtures = _interpolation(np.log(known), np.log(alphas.clip(known[0], known[-1])))
        used = np.flatnonzero(mixtures.any(axis=0))
        thetas = np.array([self._solved[alpha].theta.ravel() for alpha in known[used]])
        return (mixtures[:, used] @ thetas).reshape(-1, *self._null.shape[1:])


def batch_size(objective: Objective) -> int:
    """The most fits that are worked on at once."""
    return max(min(_BATCH_CELLS // objective.size, _BATCH_SUMS // objective.family.n_outputs), 1)


def _interpolation(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lagrange's weights on the nearest known points, (wanted, known). Where those swing widely, a straight line's."""
    count = min(_NEIGHBOURS, len(known))
    nearest = (known.searchsorted(wanted) - count // 2).clip(0, len(known) - count)[:, None] + np.arange(count)
    nodes = known[nearest]
    ratios = (wanted[:, None, None] - nodes[:, None]) / (nodes[:, :, None] - nodes[:, None])
    ratios[:, np.arange(count), np.arange(count)] = 1
    weights = np.zeros((len(wanted), len(known)))
    np.put_along_axis(weights, nearest, ratios.prod(axis=2), axis=1)
    if (is_wild := ~(np.abs(weights).sum(axis=1) < 4)).any():
        weights[is_wild] = np.column_stack([np.interp(wanted[is_wild], known, each) for each in np.eye(len(known))])
    return weights


def has_converged(tolerances: np.ndarray, standing: Standing) -> np.ndarray:
    """A short step is not proof: a borrowed Hessian may overrate the curvature along a rare level a thousandfold.

    The penalty alone gives every direction some curvature, so gradient/penalty is about the most that can be left.
    """
    theta, tolerance = standing.here.theta, tolerances[standing.numbers]
    is_close = standing.gain <= 100 * tolerance**2 * np.abs(standing.here.value)
    if not is_close.any():
        return is_close
    theta, step, tolerance = theta[is_close], standing.step[is_close], tolerance[is_close]
    natural_size = np.abs(theta)
    natural_size += largest(theta[..., :-1]).clip(1e-290, 1)[:, None, None]
    natural_size[..., -1] += 1
    estimate = largest(step / natural_size)
    left = standing.here.gradient[is_close, :, :-1] / standing.fits.penalty[is_close, :, :-1]
    bound = largest(left / natural_size[..., :-1])
    is_sure = standing.is_newton[is_close] | (bound <= _SURE_WITHIN * tolerance)
    is_close[is_close] = (estimate <= tolerance) & is_sure
    return is_close

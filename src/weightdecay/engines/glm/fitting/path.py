"""The optimum at every strength, for some sets of training rows.

Each fit starts from a curve through the strengths that are solved already, and borrows the nearest one's Hessian.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from threading import get_ident

import numpy as np

from weightdecay.data.arrays import ceil_divide, slices
from weightdecay.engines.glm.fitting.census import Census
from weightdecay.engines.glm.fitting.objective import Fits, Objective
from weightdecay.engines.glm.fitting.waves import batch_size, interpolation, waves
from weightdecay.engines.glm.optimizer.curvature import Rough, inverses
from weightdecay.engines.glm.optimizer.lbfgs import Optimum, Standing, minimize
from weightdecay.engines.glm.optimizer.preconditioner import HELD_CELLS, Preconditioner
from weightdecay.engines.glm.optimizer.stopping import MODEL_TOLERANCE, has_converged

_BORROWING_REACH = 2  # in log decay, beyond the nearest strength that is solved
_VANISHING = 1e-9  # the strength that stands in for 0, relative to the curvature


@dataclass(frozen=True, eq=False)
class TrainingSet:
    census: Census
    tolerance: float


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

        for wave, worth in waves(waiting, objective, n_sets):
            threads = objective.threads_for_fits(len(wave) * n_sets)
            n_rounds = ceil_divide(len(wave), threads * max(batch_size(objective) // n_sets, 1))
            for part in np.array_split(wave, n_rounds):
                batches = [part[first::threads] for first in range(min(threads, len(part)))]  # of like difficulty
                work = partial(self._solve_batch, worth, tick)
                for solved, hessians in objective.side_by_side(work, batches, threads):
                    self._solved |= solved
                    if (len(self._hessians) + len(hessians)) * objective.hessian_cells <= HELD_CELLS:
                        self._hessians |= hessians
                report(len(part) * n_sets)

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

        precise = self._tolerances[sets] <= MODEL_TOLERANCE
        found = minimize(objective, fits, self._starts(alphas), preconditioner, is_close, precise)
        by_strength = (Optimum(*(values[own] for values in found)) for own in slices(len(fits), n_sets))
        hessians = {alphas[team]: hessian for team, hessian in preconditioner.hessians.items() if alphas[team] > 0}
        return dict(zip(alphas.tolist(), by_strength, strict=True)), hessians

    def _lend_hessians(self, preconditioner: Preconditioner, alphas: np.ndarray, fits: Fits, teams: np.ndarray) -> None:
        """Each strength gets that of the nearest one, unless that is far off."""
        solved = np.array([alpha for alpha in self._solved if alpha > 0])
        if not self._hessians or len(alphas) * self.objective.hessian_cells > HELD_CELLS:
            return
        owners = np.array(list(self._hessians))
        to_owners, to_solved = (np.abs(np.log(alphas[:, None] / each)) for each in (owners, solved))
        borrows = to_owners.min(axis=1) <= to_solved.min(axis=1) + _BORROWING_REACH
        if borrows.any():
            hessians = np.array([self._hessians[owner] for owner in owners[to_owners.argmin(axis=1)[borrows]]])
            found = inverses(hessians, fits.penalty[:: len(self.shapes)][borrows])
            preconditioner.start_with(found, np.where(borrows, borrows.cumsum() - 1, -1)[teams])

    def _starts(self, alphas: np.ndarray) -> np.ndarray:
        """Each set starts from its own optima, so no fold's model has seen its test rows on the way."""
        known = np.array(sorted(alpha for alpha in self._solved if alpha > 0))
        if len(known) == 0:
            return np.tile(self._null, (len(alphas), 1, 1))
        mixtures = interpolation(np.log(known), np.log(alphas.clip(known[0], known[-1])))
        used = np.flatnonzero(mixtures.any(axis=0))
        thetas = np.array([self._solved[alpha].theta.ravel() for alpha in known[used]])
        return (mixtures[:, used] @ thetas).reshape(-1, *self._null.shape[1:])

"""Which stand-in for its inverse Hessian each fit uses, and when a new Hessian is worth its cost."""

from dataclasses import dataclass

import numpy as np

from weightdecay.engines.glm.fitting.curvature import Rough, inverses
from weightdecay.engines.glm.fitting.objective import Fits, Objective, Point

HELD_CELLS = 2**25  # of all the Hessians of one batch of fits
_GATHERED_SIZE = 48  # up to here, copying a matrix for each fit is quicker than a loop
_NONE = -1


@dataclass(frozen=True, eq=False)
class Downdate:
    """Taking a row out of the Hessian adds U·M·Uᵀ to its inverse (Woodbury's identity)."""

    U: np.ndarray  # (fits, outputs, size), stored transposed
    M: np.ndarray  # (fits, outputs, outputs)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.U.mT @ (self.M @ (self.U @ vectors[:, :, None])))[:, :, 0]


class Preconditioner:
    """Fits of one team, such as the folds at one strength, are alike enough to share a Hessian.

    A team gets a new one once its iterations since the last have cost as much as that would. So a small problem is
    solved by Newton's method, a huge one never sees a Hessian, and neither spends over twice what it had to.
    """

    def __init__(self, objective: Objective, rough: Rough, teams: np.ndarray, worth: float = 1.0) -> None:
        """`worth` is how many strengths will profit from each Hessian."""
        self._objective, self._rough, self._teams, self._worth = objective, rough, teams, worth
        self._spent = np.zeros(teams.max() + 1)
        self._inverses = np.empty((0, objective.size, objective.size))
        self._slots = np.full(len(teams), _NONE)  # each fit's place among the inverses
        self._downdate: Downdate | None = None
        self.is_own = np.zeros(len(teams), np.bool_)  # the fit's own Hessian, at the point where it stands
        self.hessians: dict[int, np.ndarray] = {}  # the latest of each team, if later strengths are to have them

    def start_with(self, found: np.ndarray, slots: np.ndarray, downdate: Downdate | None = None) -> None:
        self._inverses, self._slots, self._downdate = found, slots, downdate

    def keep(self, kept: np.ndarray) -> None:
        self._teams, self._slots = self._teams[kept], self._slots[kept]
        if self._downdate is not None:
            self._downdate = Downdate(self._downdate.U[kept], self._downdate.M[kept])

    def renew(self, fits: Fits, here: Point) -> np.ndarray:
        """Call before each iteration. It marks the fits that got a new Hessian."""
        objective, n_teams = self._objective, len(self._spent)
        self.is_own = np.zeros(len(fits), np.bool_)
        due = np.flatnonzero(self._spent * self._worth >= objective.hessian_cost)
        self._spent += np.bincount(self._teams, minlength=n_teams) * (
            objective.gradient_cost + objective.pass_cost / len(fits)
        )
        if len(due) == 0:
            return self.is_own
        first = np.full(n_teams, _NONE)
        first[self._teams[::-1]] = np.arange(len(fits))[::-1]
        leaders = self._affordable(first[due][first[due] != _NONE])
        if len(leaders) == 0:
            return self.is_own

        teams, hessians = self._teams[leaders], objective.hessians(fits[leaders], here.theta[leaders])
        self._spent[teams] = objective.gradient_cost + objective.pass_cost / len(fits)
        if self._worth > 1:
            self.hessians.update(zip(teams.tolist(), hessians, strict=True))
        new_slots = np.full(n_teams, _NONE)
        new_slots[teams] = np.arange(len(teams))
        renewed = new_slots[self._teams] != _NONE
        still_used = np.unique(self._slots[~renewed & (self._slots != _NONE)])
        old_slots = np.where(self._slots == _NONE, _NONE, len(teams) + still_used.searchsorted(self._slots))
        self._slots = np.where(renewed, new_slots[self._teams], old_slots)
        self._inverses = np.concatenate([inverses(hessians, fits.penalty[leaders]), self._inverses[still_used]])
        if self._downdate is not None:
            self._downdate.M[renewed] = 0
        self.is_own[leaders] = True
        return renewed

    def _affordable(self, leaders: np.ndarray) -> np.ndarray:
        """The first few, if memory is short. The others wait until some fits have finished."""
        room = HELD_CELLS // self._objective.size**2
        if len(self._inverses) + len(leaders) <= room:
            return leaders
        has_one = self._slots[leaders] != _NONE
        held = len(np.unique(self._slots[self._slots != _NONE]))
        return np.concatenate([leaders[has_one], leaders[~has_one][: max(room - held, 0)]])[:room]

    def solve(self, vectors: np.ndarray, fits: Fits, here: Point) -> np.ndarray:
        """About H⁻¹v, for `vectors` of shape (fits, size)."""
        shape, is_rough = here.theta.shape, self._slots == _NONE
        if is_rough.all():
            result = self._rough.solve(vectors.reshape(shape), fits.alphas, here.curvature).reshape(vectors.shape)
        else:
            result = self._by_inverses(vectors)
            if is_rough.any():
                rough = self._rough.solve(
                    vectors.reshape(shape)[is_rough], fits.alphas[is_rough], here.curvature[is_rough]
                )
                result[is_rough] = rough.reshape(len(rough), -1)
        if self._downdate is not None:
            result += self._downdate.times(vectors)
        if shape[1] > 1:  # the classes' weights add up to 0 at the optimum, so they are kept that way
            by_class = result.reshape(shape)
            by_class -= by_class.mean(axis=1, keepdims=True)
        return result

    def _by_inverses(self, vectors: np.ndarray) -> np.ndarray:
        if vectors.shape[1] <= _GATHERED_SIZE:
            return (self._inverses[self._slots] @ vectors[:, :, None])[:, :, 0]
        result = np.empty_like(vectors)
        for slot in set(self._slots.tolist()) - {_NONE}:
            users = self._slots == slot
            result[users] = vectors[users] @ self._inverses[slot]
        return result

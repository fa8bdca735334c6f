"""Which stand-in for its inverse Hessian each fit uses, and when a new Hessian is worth its cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, host, index_for, is_tensor, like
from weightdecay.engines.glm.fitting.objective import Fits, Objective, Point
from weightdecay.engines.glm.optimizer.curvature import Rough, hessians_at, secant_scale

HELD_CELLS = 2**25  # of all the Hessians of one batch of fits
_GATHERED_SIZE = 48  # up to here, copying a matrix for each fit is quicker than a loop
_NONE = -1
_PACE_OVER = 2  # iterations
_NEWTON_PACE, _BLOCKS_PACE = 7.0, 1.0  # how far log gain falls in an iteration with a recent Hessian, or its blocks


@dataclass(frozen=True, eq=False)
class Downdate:
    """Taking a row out of the Hessian adds U·M·Uᵀ to its inverse (Woodbury's identity)."""

    U: np.ndarray  # (fits, outputs, size), stored transposed
    M: np.ndarray  # (fits, outputs, outputs)

    def times(self, vectors: np.ndarray) -> np.ndarray:
        return (self.U.mT @ (self.M @ (self.U @ vectors[:, :, None])))[:, :, 0]


class Preconditioner:
    """Fits of one team, such as the folds at one strength, are alike enough to share a Hessian.

    A team gets a new one when, at its present pace, the iterations that it would save cost more than it does.
    So a small problem soon gets Newton's steps, and a huge one never sees a Hessian.
    """

    def __init__(self, objective: Objective, rough: Rough, teams: np.ndarray, goal: float, worth: float = 1.0) -> None:
        """`goal` is about the gain at which fits stop, as a share of the objective. `worth` is how many strengths will
        profit from each Hessian.
        """
        self._goal = goal
        self._objective, self._rough, self._teams, self._worth = objective, rough, teams, worth
        self._n_teams = teams.max() + 1
        self._wait = np.full(self._n_teams, 0.25)  # the share of a Hessian's price that a team must have spent
        self._is_founder = np.diff(teams, prepend=_NONE) != 0  # the first of its team; `teams` ascends
        self._age = np.zeros(len(teams), np.intp)  # iterations since each fit's last Hessian
        self._gains = np.full((_PACE_OVER + 1, len(teams)), np.inf)  # each fit's latest expected gains, newest first
        side = objective.size // objective.n_blocks
        self._inverses = np.empty((0, objective.n_blocks, side, side))
        self._slots = np.full(len(teams), _NONE)  # each fit's place among the inverses
        self._downdate: Downdate | None = None
        self.is_own = np.zeros(len(teams), np.bool_)  # the fit's own Hessian, at the point where it stands
        self.hessians: dict[int, np.ndarray] = {}  # the latest of each team, if later strengths are to have them

    def start_with(self, found: np.ndarray, slots: np.ndarray, downdate: Downdate | None = None) -> None:
        self._inverses, self._slots, self._downdate = found, slots, downdate

    def keep(self, kept: np.ndarray) -> None:
        self._teams, self._slots = self._teams[kept], self._slots[kept]
        self._age, self._gains, self._is_founder = self._age[kept], self._gains[:, kept], self._is_founder[kept]
        if self._downdate is not None:
            self._downdate = Downdate(self._downdate.U[kept], self._downdate.M[kept])

    def note(self, gain: np.ndarray) -> None:
        """Call after each iteration, with the squared Newton decrements as shares of the objective."""
        self._gains[1:] = self._gains[:-1]
        self._gains[0] = np.abs(gain)
        self._age += 1

    def _due(self) -> np.ndarray:
        """The teams that are worth a new Hessian.

        A fit has log(gain/goal) to go, and covers `pace` of it in an iteration. What a team has spent counts a little
        too, so that one whose pace is misjudged still gets its turn.
        """
        objective, n_fits = self._objective, len(self._age)
        cost, price = objective.gradient_cost + objective.pass_cost / n_fits, objective.hessian_cost / self._worth
        spent = cost * np.bincount(self._teams, self._age * (self._age > 1), self._n_teams)
        if spent.max() < price / 4:
            return np.arange(0)
        new_pace = _NEWTON_PACE if objective.n_blocks == 1 else _BLOCKS_PACE
        span = np.clip(self._age - 1, 1, _PACE_OVER)
        pace = np.fmax(np.log(self._gains[span, np.arange(n_fits)] / self._gains[0]) / span, 0.1)
        to_go = np.fmax(np.log(self._gains[0] / self._goal), 2)
        saved = cost * np.bincount(self._teams, np.fmax(to_go / pace - to_go / new_pace, 0), self._n_teams)
        return np.flatnonzero((spent >= price * self._wait) & (saved + spent / 4 >= price))

    def renew(self, fits: Fits, here: Point, exact: np.ndarray) -> np.ndarray:
        """Call before each iteration. It marks the fits whose new Hessian knows better than their memory."""
        n_teams, due = self._n_teams, self._due()
        self.is_own = np.zeros(len(fits), np.bool_)
        if len(due) == 0:
            return self.is_own
        # Blocks from all rows suit every fold better than those of another fold do.
        may_lead = self._is_founder if self._objective.n_blocks > 1 else np.diff(self._teams, prepend=_NONE) != 0
        leaders = self._affordable(np.flatnonzero(may_lead & np.isin(self._teams, due)))
        if len(leaders) == 0:
            return self.is_own

        teams = self._teams[leaders]
        hessians, found = hessians_at(self._objective, fits[leaders], here.theta[leaders], bool(exact[leaders].any()))
        if self._worth > 1:
            self.hessians.update(zip(teams.tolist(), hessians, strict=True))
        new_slots = np.full(n_teams, _NONE)
        new_slots[teams] = np.arange(len(teams))
        renewed = new_slots[self._teams] != _NONE
        still_used = np.unique(self._slots[~renewed & (self._slots != _NONE)])
        old_slots = np.where(self._slots == _NONE, _NONE, len(teams) + still_used.searchsorted(self._slots))
        self._slots = np.where(renewed, new_slots[self._teams], old_slots)
        self._inverses = np.concatenate([found, self._inverses[still_used]])
        if self._downdate is not None:
            self._downdate.M[renewed] = 0
        self.is_own[leaders], self._age[renewed] = self._objective.n_blocks == 1, 0
        if self._objective.n_blocks == 1:
            return renewed
        self._wait[teams] *= 4  # blocks are never exact, so slow progress is no sign that they are stale
        return np.zeros_like(renewed)

    def _affordable(self, leaders: np.ndarray) -> np.ndarray:
        """The first few, if memory is short. The others wait until some fits have finished."""
        room = HELD_CELLS // self._objective.hessian_cells
        if len(self._inverses) + len(leaders) <= room:
            return leaders
        has_one = self._slots[leaders] != _NONE
        held = len(np.unique(self._slots[self._slots != _NONE]))
        return np.concatenate([leaders[has_one], leaders[~has_one][: max(room - held, 0)]])[:room]

    def solve(self, vectors: Array, secant: Any, fits: Fits, here: Point) -> Array:
        """About H⁻¹v, for `vectors` of shape (fits, size)."""
        shape, is_rough = here.theta.shape, self._slots == _NONE
        if is_tensor(vectors) and not is_tensor(self._rough.gram):
            self._rough = self._rough.beside(vectors)
        if is_rough.all():
            result = self._rough.solve(vectors, fits, here.curvature, secant)
        else:
            result = like(self._by_hessians(host(vectors), secant), vectors)
            if len(some := np.flatnonzero(is_rough)):
                secant = None if secant is None else [each[some] for each in secant]
                roughly = self._rough.solve(vectors[some], fits[some], here.curvature[some], secant)
                result[index_for(some, result)] = roughly
        if self._downdate is not None:
            result += like(self._downdate.times(host(vectors)), vectors)
        if shape[1] > 1:  # the classes' weights add up to 0 at the optimum, so they are kept that way
            by_class = result.reshape(shape)
            by_class -= by_class.mean(axis=1, keepdims=True)
        return result

    def _by_hessians(self, vectors: np.ndarray, secant: Any) -> np.ndarray:
        if secant is None or self._objective.n_blocks == 1:
            return self._by_inverses(vectors, self._slots)
        change = host(secant[0])
        # Both at once, since reading the blocks takes the time.
        result, along = np.split(self._by_inverses(np.vstack([vectors, change]), np.tile(self._slots, 2)), 2)
        result *= secant_scale(secant[1], np.vecdot(change, along))
        return result

    def _by_inverses(self, vectors: np.ndarray, slots: np.ndarray) -> np.ndarray:
        by_block = vectors.reshape(len(vectors), self._inverses.shape[1], -1)
        if vectors.shape[1] <= _GATHERED_SIZE:
            return (self._inverses[slots] @ by_block[..., None]).reshape(vectors.shape)
        result = np.zeros_like(by_block)
        for slot in set(slots.tolist()) - {_NONE}:
            users = slots == slot
            result[users] = (by_block[users].swapaxes(0, 1) @ self._inverses[slot]).swapaxes(0, 1)
        return result.reshape(vectors.shape)

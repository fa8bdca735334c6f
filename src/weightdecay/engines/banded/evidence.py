"""Strengths that maximize the marginal likelihood, by MacKay's update (Fellner and Schall's, for other families).

Think of group g's weights as drawn with the variance φ/strength_g, where φ is that of the noise. If the data determine
dof_g of them, then ‖θ_g‖² should be dof_g·φ/strength_g, and so

    strength_g ← φ·dof_g / ‖θ_g‖²
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from weightdecay.engines.banded.quadratic.problem import Optimum, Quadratic

MOST_UPDATES = 30
_LONGEST_STEP = 4.0  # in the logarithm
_RANGE = 25.0  # of the logarithm, around the first guess
_TINY = 1e-9  # degrees of freedom


@dataclass(frozen=True)
class Effort:
    tolerance: float  # stop when an update would add less than this to the log marginal likelihood
    kinship: float  # 1/variance of the log strengths of one kind, which steadies those that few rows inform


def first_guess(problems: Sequence[Quadratic], n_rows: int) -> np.ndarray:
    """All groups explain the same, and together as much as the noise."""
    sizes = np.mean([problem.sizes for problem in problems], axis=0)
    return sizes * len(sizes) / n_rows


class Ascent:
    """The updates, for strengths of shape (groups,) or (targets, groups)."""

    def __init__(self, guess: np.ndarray, kinds: np.ndarray, effort: Effort) -> None:
        self._guess, self._kinship, self._last = guess, effort.kinship, np.zeros(1)
        is_kind = kinds[:, None] == np.unique(kinds)
        self._members, self._means = is_kind.T.astype(np.float64), is_kind / is_kind.sum(axis=0)

    def step(self, strengths: np.ndarray, dof: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """New strengths, and about what they gain. `squares` is ‖θ_g‖²/φ."""
        logs, dof = np.log(strengths / self._guess), np.maximum(dof, 0) + _TINY
        wanted = np.log(dof / (squares * strengths + _TINY)).clip(-_LONGEST_STEP, _LONGEST_STEP)
        unusual = logs - logs @ self._means @ self._members
        step = (dof / 2 * wanted - self._kinship * unusual) / (dof / 2 + self._kinship)
        # The update creeps where a group is weakly determined, so one that keeps its direction goes twice as far.
        stride = np.where((step * self._last > 0) & (np.abs(step) > np.abs(self._last) / 3), 2 * step, step)
        self._last = step
        moved = (logs + stride.clip(-_LONGEST_STEP, _LONGEST_STEP)).clip(-_RANGE, _RANGE)
        return self._guess * np.exp(moved), np.vecdot(dof, (moved - logs) ** 2) / 4


@dataclass(frozen=True, eq=False)
class Estimate:
    strengths: np.ndarray
    optima: list[Optimum]  # at those
    dof: np.ndarray  # of each group, for one output
    noise: np.ndarray  # φ of each output
    n_updates: int

    @property
    def theta(self) -> np.ndarray:
        return np.concatenate([optimum.theta for optimum in self.optima])


def maximize(
    problems: Sequence[Quadratic],
    strengths: np.ndarray | None,
    noise_of: Callable[[list[Optimum], float], np.ndarray],
    n_rows: int,
    effort: Effort,
    most: int = MOST_UPDATES,
) -> Estimate:
    """All outputs share the strengths. `noise_of` is given the optima and their degrees of freedom."""
    design, guess = problems[0].design, first_guess(problems, n_rows)
    ascent, strengths = (
        Ascent(guess, design.kinds, effort),
        guess / design.head_start if strengths is None else strengths,
    )
    n_updates = 0
    while True:
        optima = [problem.optimum(strengths) for problem in problems]
        dof = np.mean([optimum.dof() for optimum in optima], axis=0)
        found = Estimate(strengths, optima, dof, noise_of(optima, dof.sum()), n_updates)
        squares = design.by_group(design.shape * (1 / found.noise @ found.theta**2))
        strengths, gain = ascent.step(strengths, dof * len(found.noise), squares)
        if gain < effort.tolerance * len(found.noise) or n_updates == most:
            return found
        n_updates += 1

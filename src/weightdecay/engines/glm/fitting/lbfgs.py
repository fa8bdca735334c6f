"""Preconditioned L-BFGS, for many fits side by side. Each iteration is one pass over the rows.

A fit starts in float32 where it can, and goes on in float64 once rounding gets in its way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.engines.glm.fitting.memory import Memory
from weightdecay.engines.glm.fitting.objective import Fits, Objective, Point, dot, largest
from weightdecay.engines.glm.fitting.preconditioner import Preconditioner

_MOST_ITERATIONS = 20_000
_LONGEST_STEP = 3.0  # times 1 + the largest entry of θ
_ENOUGH_DECREASE = 1e-4  # Armijo's constant
_SHORT_STEP, _ROUNDING = 1e-4, 1e-6  # the objective may fall by less than its rounding, so the slope is trusted instead
_PATIENCE = 15  # iterations without progress

# Gains, as shares of the objective.
_INVISIBLE = 1e-14  # in float64
_TRUSTED = 1e-11  # a fit that stops below this does so in float64
_BLURRED, _NOISY, _FAINT = 3e-14, 1e-10, 1e-4  # that float32 can't resolve, may not resolve, and may get stuck at


class Standing(NamedTuple):
    """What a rule for stopping may go by, for the fits that are still at work."""

    numbers: np.ndarray  # their places in the batch
    fits: Fits
    here: Point
    step: np.ndarray  # to where each thinks its optimum is
    gain: np.ndarray  # twice what it expects of that step: the squared Newton decrement
    is_newton: np.ndarray  # the step comes from its own Hessian at this point


class Optimum(NamedTuple):
    theta: np.ndarray
    loss: np.ndarray
    iterations: np.ndarray


@dataclass(eq=False)
class _Progress:
    """An entry for each fit that is still at work."""

    numbers: np.ndarray
    is_exact: np.ndarray  # it has been evaluated in float64
    length: np.ndarray  # the share of its next step that it will try
    least_gain: np.ndarray
    idle: np.ndarray  # iterations since the gain last halved

    @staticmethod
    def start(is_exact: np.ndarray) -> "_Progress":
        count = len(is_exact)
        return _Progress(np.arange(count), is_exact, np.ones(count), np.full(count, np.inf), np.zeros(count, np.intp))

    def take(self, kept: np.ndarray) -> "_Progress":
        return _Progress(*(values[kept] for values in vars(self).values()))

    def note(self, gain: np.ndarray) -> None:
        is_moving = (gain < self.least_gain / 2) | (self.is_exact & (gain > _INVISIBLE))
        self.idle = np.where(is_moving, 0, self.idle + 1)
        self.least_gain = np.where(is_moving, gain, self.least_gain)

    @property
    def is_at_its_limit(self) -> np.ndarray:
        """Ill-conditioned fits meet the limit of float64 before any tolerance."""
        return self.is_exact & (self.idle > _PATIENCE)

    def needs_float64(self, gain: np.ndarray, blur: float) -> np.ndarray:
        is_stuck = self.idle > np.where(gain < _NOISY, 0, np.where(gain < _FAINT, _PATIENCE, 3 * _PATIENCE))
        may_overflow = ~(self.length > 1e-4)
        return ~self.is_exact & (~(gain > 30 * blur) | is_stuck | may_overflow)


def minimize(
    objective: Objective,
    fits: Fits,
    start: np.ndarray,
    preconditioner: Preconditioner,
    is_close: Callable[[Standing], np.ndarray],
    exact: np.ndarray | bool = False,
) -> Optimum:
    """`exact` marks fits that are known to need float64."""
    found = Optimum(np.empty_like(start), np.empty(len(fits)), np.zeros(len(fits), np.intp))
    blur = _BLURRED * min(10 * objective.size / objective.source.n_rows, 1)  # rounding averages out over many rows
    history = 10 if objective.gradient_cost > 10_000 * objective.size else 4  # pairs: more, where they cost little
    memory, progress = (
        Memory(len(fits), objective.size, history),
        _Progress.start(np.full(len(fits), objective.quick is None) | exact),
    )
    here = objective.at(fits, start, progress.is_exact)
    if objective.quick is not None and not np.isfinite(here.value.sum() + here.gradient.sum()):
        progress.is_exact[:] = True
        here = objective.at(fits, start, progress.is_exact)

    for iteration in range(1, _MOST_ITERATIONS):
        if (renewed := preconditioner.renew(fits, here, progress.is_exact)).any():
            memory.forget(renewed)
        gradient = here.gradient.reshape(len(fits), -1)
        step = memory.solve(gradient, partial(preconditioner.solve, fits=fits, here=here)).reshape(here.theta.shape)
        step *= -1
        gain = -dot(gradient, step)
        share = gain / np.maximum(np.abs(here.value), 1e-300)
        preconditioner.note(share)
        progress.note(share)

        seems_close = is_close(Standing(progress.numbers, fits, here, step, gain, preconditioner.is_own))
        done = (seems_close & (progress.is_exact | (share > _TRUSTED))) | progress.is_at_its_limit
        if done.any():
            finished = progress.numbers[done]
            found.theta[finished] = here.theta[done] + step[done]
            found.loss[finished], found.iterations[finished] = here.loss[done], iteration
            if done.all():
                return found
            kept = np.flatnonzero(~done)
            progress, fits, here = progress.take(kept), fits[kept], here.take(kept)
            step, gain, share, seems_close = step[kept], gain[kept], share[kept], seems_close[kept]
            memory.keep(kept)
            preconditioner.keep(kept)

        switching = seems_close | progress.needs_float64(share, blur)
        if switching.any():
            progress.is_exact |= switching
            progress.least_gain[switching] = np.inf
        evaluate = partial(objective.at, fits, exact=progress.is_exact)
        here, progress.length = _advance(evaluate, here, step, gain, progress.length, switching, memory)
    raise InputError(
        f"The fit did not reach its optimum in {_MOST_ITERATIONS:,} iterations. Leave out the weakest decays."
    )


def _advance(
    evaluate: Callable[[np.ndarray], Point],
    here: Point,
    step: np.ndarray,
    gain: np.ndarray,
    length: np.ndarray,
    switching: np.ndarray,
    memory: Memory,
) -> tuple[Point, np.ndarray]:
    """Try `length` times each step. It gives where the fits then stand, and the lengths to try next.

    Points of two precisions can't be compared, so a fit that is `switching` takes a short step on trust, or none.
    """
    size = largest(step)
    length = np.minimum(length, _LONGEST_STEP * (1 + largest(here.theta)) / np.maximum(size, 1e-300))
    if (length < 1).any():
        step *= length[:, None, None]
    is_short = length * size < _SHORT_STEP
    step[switching & ~is_short] = 0
    there = evaluate(here.theta + step)

    # The objective is convex, so it has fallen all the way if it is still falling.
    expected, rise, slope = length * gain, there.value - here.value, dot(there.gradient, step)
    tolerated_slope = np.where(is_short | (np.abs(rise) < _ROUNDING * np.abs(here.value)), 0.8 * expected, 0)
    accepted = np.isfinite(rise + slope) & ((rise <= -_ENOUGH_DECREASE * expected) | (slope <= tolerated_slope))
    accepted |= switching
    change = there.gradient - here.gradient
    change[~accepted | switching] = 0
    memory.add(step.reshape(len(step), -1), change.reshape(len(step), -1))

    longer = np.where(switching, 1, np.clip(3 * length, 0.1, 1))
    if accepted.all():
        return there, longer
    for new, old in zip(there, here, strict=True):
        new[~accepted] = old[~accepted]
    lowest = expected / (2 * (rise + expected))  # of the parabola through what is known
    return there, np.where(accepted, longer, length * np.nan_to_num(lowest).clip(0.1, 0.5))

"""Preconditioned L-BFGS, for many fits side by side. Each iteration is one pass over the rows.

A fit starts in float32 where it can, and goes on in float64 once rounding gets in its way.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from weightdecay.base.devices import Array, host, index_for, like
from weightdecay.base.errors import InputError
from weightdecay.base.secants import Memory
from weightdecay.engines.glm.fitting.objective import Fits, Objective, Point, dot, largest
from weightdecay.engines.glm.optimizer.preconditioner import Preconditioner

_MOST_ITERATIONS = 20_000
_LONGEST_STEP = 3.0  # times 1 + the largest entry of θ
_ENOUGH_DECREASE = 1e-4  # Armijo's constant
_SHORT_STEP, _ROUNDING = 1e-4, 1e-6  # the objective may fall by less than its rounding, so the slope is trusted instead
_PATIENCE = 15  # iterations without progress

# Gains, as shares of the objective.
_INVISIBLE = 1e-14  # in float64
_BLURRED, _NOISY, _FAINT = 1e-13, 1e-10, 1e-8  # that float32 can't resolve, may not resolve, and may get stuck at


class Standing(NamedTuple):
    """What a rule for stopping may go by, for the fits that are still at work."""

    numbers: np.ndarray  # their places in the batch
    fits: Fits
    here: Point
    step: Array  # to where each thinks its optimum is
    gain: np.ndarray  # twice what it expects of that step: the squared Newton decrement
    is_newton: np.ndarray  # the step comes from its own Hessian at this point


class Optimum(NamedTuple):
    theta: np.ndarray
    loss: np.ndarray
    iterations: np.ndarray


@dataclass(eq=False)
class _Progress:
    """An entry for each fit that is still at work. Gains are shares of the objective."""

    numbers: np.ndarray
    is_precise: np.ndarray  # it must end in float64
    is_exact: np.ndarray  # it has been evaluated in float64
    is_troubled: np.ndarray  # and that is because float32 failed it, so its Hessians are in float64 too
    length: np.ndarray  # the share of its next step that it will try
    gain: np.ndarray
    next_gain: np.ndarray  # if it keeps its pace
    least_gain: np.ndarray
    idle: np.ndarray  # iterations since the gain last halved

    @staticmethod
    def start(is_precise: np.ndarray, is_troubled: np.ndarray) -> _Progress:
        count = len(is_precise)
        gain, next_gain, least_gain = np.zeros(count), np.zeros(count), np.full(count, np.inf)
        precisions = is_precise, is_troubled.copy(), is_troubled
        return _Progress(
            np.arange(count), *precisions, np.ones(count), gain, next_gain, least_gain, np.zeros(count, np.intp)
        )

    def take(self, kept: np.ndarray) -> _Progress:
        return _Progress(*(values[kept] for values in vars(self).values()))

    def note(self, gain: np.ndarray) -> None:
        self.gain, self.next_gain = gain, gain * np.fmin(gain / self.gain, 1)
        is_moving = (gain < self.least_gain / 2) | (self.is_exact & (gain > _INVISIBLE))
        self.idle = np.where(is_moving, 0, self.idle + 1)
        self.least_gain = np.where(is_moving, gain, self.least_gain)

    def is_done(self, seems_close: np.ndarray) -> np.ndarray:
        """Ill-conditioned fits meet the limit of float64 before any tolerance."""
        is_trusted = self.is_exact | (~self.is_precise & (self.gain > _BLURRED))
        return (seems_close & is_trusted) | (self.is_exact & (self.idle > _PATIENCE))

    def switch(self, seems_close: np.ndarray) -> np.ndarray:
        """Marks the fits that now go on in float64."""
        is_stuck = self.idle > np.where(self.gain < _FAINT, _PATIENCE, 6 * _PATIENCE)
        may_overflow = ~(self.length > 1e-4)
        is_blurred = ~(self.gain > _BLURRED) | ((self.gain < _NOISY) & (self.idle > 0))
        is_ending = seems_close | (self.is_precise & (self.next_gain < _BLURRED))
        switching = ~self.is_exact & (is_stuck | may_overflow | is_blurred | is_ending)
        self.is_troubled |= is_stuck | may_overflow
        self.is_exact |= switching
        self.least_gain[switching] = np.inf
        return switching


def minimize(
    objective: Objective,
    fits: Fits,
    start: np.ndarray,
    preconditioner: Preconditioner,
    is_close: Callable[[Standing], np.ndarray],
    precise: np.ndarray | bool = False,
    exact: np.ndarray | bool = False,
) -> Optimum:
    """`precise` marks the fits that must end in float64, and `exact` those that need it from the start."""
    found = Optimum(np.empty_like(start), np.empty(len(fits)), np.zeros(len(fits), np.intp))
    start = objective.placed(start)
    are_pairs_cheap = objective.is_on_card or objective.gradient_cost > 10_000 * objective.size
    memory = Memory(start.reshape(len(fits), -1), 10 if are_pairs_cheap else 4)
    progress = _Progress.start(np.full(len(fits), precise), np.full(len(fits), objective.quick is None) | exact)
    here = objective.at(fits, start, progress.is_exact)
    if objective.quick is not None and not np.isfinite(here.value.sum() + here.gradient.sum()):
        progress.is_exact[:] = progress.is_troubled[:] = True
        here = objective.at(fits, start, progress.is_exact)

    for iteration in range(1, _MOST_ITERATIONS):
        if (renewed := preconditioner.renew(fits, here, progress.is_troubled)).any():
            memory.forget(renewed)
        gradient = here.gradient.reshape(len(fits), -1)
        step = memory.solve(gradient, partial(preconditioner.solve, fits=fits, here=here)).reshape(here.theta.shape)
        step *= -1
        gain = -dot(gradient, step)
        progress.note(gain / np.maximum(np.abs(here.value), 1e-300))
        preconditioner.note(progress.gain)

        seems_close = is_close(Standing(progress.numbers, fits, here, step, gain, preconditioner.is_own))
        if (done := progress.is_done(seems_close)).any():
            finished = progress.numbers[done]
            found.theta[finished] = host(here.theta[done] + step[done])
            found.loss[finished], found.iterations[finished] = here.loss[done], iteration
            if done.all():
                return found
            kept = np.flatnonzero(~done)
            progress, fits, here = progress.take(kept), fits[kept], here.take(kept)
            step, gain, seems_close = step[kept], gain[kept], seems_close[kept]
            memory.keep(kept)
            preconditioner.keep(kept)

        switching = progress.switch(seems_close)
        evaluate = partial(objective.at, fits, exact=progress.is_exact)
        here, progress.length = _advance(evaluate, here, step, gain, progress.length, switching, memory)
    raise InputError(
        f"The fit did not reach its optimum in {_MOST_ITERATIONS:,} iterations. Leave out the weakest decays."
    )


def _advance(
    evaluate: Callable[[Array], Point],
    here: Point,
    step: Array,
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
        step *= like(length[:, None, None], step)
    is_short = length * size < _SHORT_STEP
    _clear(step, switching & ~is_short)
    there = evaluate(here.theta + step)

    # The objective is convex, so it has fallen all the way if it is still falling.
    expected, rise, slope = length * gain, there.value - here.value, dot(there.gradient, step)
    tolerated_slope = np.where(is_short | (np.abs(rise) < _ROUNDING * np.abs(here.value)), 0.8 * expected, 0)
    accepted = np.isfinite(rise + slope) & ((rise <= -_ENOUGH_DECREASE * expected) | (slope <= tolerated_slope))
    accepted |= switching
    change = there.gradient - here.gradient
    _clear(change, ~accepted | switching)
    memory.add(step.reshape(len(step), -1), change.reshape(len(step), -1))

    longer = np.where(switching, 1, np.clip(3 * length, 0.1, 1))
    if accepted.all():
        return there, longer
    for new, old in zip(there, here, strict=True):
        new[index_for(~accepted, new)] = old[~accepted]
    lowest = expected / (2 * (rise + expected))  # of the parabola through what is known
    return there, np.where(accepted, longer, length * np.nan_to_num(lowest).clip(0.1, 0.5))


def _clear(values: Array, fits: np.ndarray) -> None:
    if fits.any():
        values[index_for(fits, values)] = 0

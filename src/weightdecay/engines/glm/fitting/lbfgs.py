"""Preconditioned L-BFGS, for many fits side by side."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.engines.glm.fitting.objective import Fits, Objective, Point, dot
from weightdecay.engines.glm.fitting.preconditioner import Preconditioner

_MOST_ITERATIONS = 20_000
_LONGEST_STEP = 3.0  # times 1 + the largest entry of θ
_SHORT_STEP, _ROUNDING = 1e-4, 1e-6  # the objective may fall by less than its rounding, so the slope is trusted instead
_ENOUGH_DECREASE = 1e-4  # Armijo's constant
_INVISIBLE = 1e-14  # of the objective
_BLURRED, _FAINT = 3e-14, 1e-4  # gains, as shares of the objective, that float32 can't resolve, and may get stuck at
_HOPELESS = 1e-4  # of a step: in float32, that so much of it was refused may come of overflow
_PATIENCE = 15  # iterations without progress, once nothing visible is left to gain


def history_length(size: int) -> int:
    """Long vectors make the history cost more than the pass over the rows."""
    return 12 if size <= 2**16 else 5


class Memory:
    """The latest steps s and changes y of the gradient, as the rows of S and Y.

    With R the upper triangle of S·Yᵀ and D its diagonal, the two loops of L-BFGS become
    a = R⁻¹Sg,  r = H₀⁻¹(g - Yᵀa),  and then  r + SᵀR⁻ᵀ(Da - Yr)   (Byrd, Nocedal and Schnabel 1994).
    """

    def __init__(self, n_fits: int, size: int) -> None:
        self._length, self._count = history_length(size), 0
        self._S = self._Y = np.empty((n_fits, 0, size))
        self._D = np.zeros((n_fits, self._length, 1))
        self._inverse = np.zeros((n_fits, self._length, self._length))  # R⁻¹, with zeros for a pair that is not in use

    def solve(self, gradient: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        used = min(self._count, self._length)
        if used == 0:
            return precondition(gradient)
        S, Y, D, inverse = self._S[:, :used], self._Y[:, :used], self._D[:, :used], self._inverse[:, :used, :used]
        a = inverse @ (S @ gradient[:, :, None])
        r = precondition(gradient - (a.mT @ Y)[:, 0])
        b = inverse.mT @ (D * a - Y @ r[:, :, None])
        r += (b.mT @ S)[:, 0]
        return r

    def add(self, step: np.ndarray, change: np.ndarray, usable: np.ndarray) -> None:
        """In place of the oldest pair. Dropping its row and column of R⁻¹ leaves the inverse of the rest of R."""
        slot, used = self._count % self._length, min(self._count + 1, self._length)
        if used > self._S.shape[1]:  # most fits finish early, so the room is made as it is needed
            self._S, self._Y = (_lengthened(each, min(4 * used, self._length)) for each in (self._S, self._Y))
        self._count += 1
        self._S[:, slot], self._Y[:, slot] = step, change
        inverse = self._inverse[:, :used, :used]
        inverse[:, slot] = inverse[:, :, slot] = 0
        products = self._S[:, :used] @ change[:, :, None]
        own = products[:, slot]
        reciprocal = np.divide(1, own, out=np.zeros_like(own), where=usable[:, None] & (own > 0))
        inverse[:, :, slot] = -(inverse @ products)[:, :, 0] * reciprocal
        inverse[:, slot, slot], self._D[:, slot] = reciprocal[:, 0], own

    def forget(self, fits: np.ndarray) -> None:
        self._inverse[fits] = 0
        if fits.all():
            self._count = 0

    def keep(self, kept: np.ndarray) -> None:
        self._S, self._Y, self._D, self._inverse = self._S[kept], self._Y[kept], self._D[kept], self._inverse[kept]


def _lengthened(history: np.ndarray, length: int) -> np.ndarray:
    longer = np.empty((len(history), length, history.shape[2]))
    longer[:, : history.shape[1]] = history
    return longer


class Progress(NamedTuple):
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


def minimize(
    objective: Objective,
    fits: Fits,
    start: np.ndarray,
    preconditioner: Preconditioner,
    is_close: Callable[[Progress], np.ndarray],
) -> Optimum:
    """Each iteration is one pass over the rows. A fit whose step went too far tries a shorter one in the next."""
    n_fits = len(fits)
    found = Optimum(np.empty_like(start), np.empty(n_fits), np.zeros(n_fits, np.intp))
    numbers, length = np.arange(n_fits), np.ones(n_fits)
    least_gain, idle = np.full(n_fits, np.inf), np.zeros(n_fits, np.intp)
    blur = _BLURRED * min(10 * objective.size / objective.source.n_rows, 1)  # rounding averages out over many rows
    exact = np.full(n_fits, objective.quick is None)
    memory, here = Memory(n_fits, objective.size), objective.at(fits, start, exact)
    if not (exact[0] or (np.isfinite(here.value).all() and np.isfinite(here.gradient.sum()))):
        exact[:] = True
        here = objective.at(fits, start, exact)

    for iteration in range(1, _MOST_ITERATIONS):
        if (renewed := preconditioner.renew(fits, here)).any():
            memory.forget(renewed)
        gradient = here.gradient.reshape(len(fits), -1)
        step = -memory.solve(gradient, partial(preconditioner.solve, fits=fits, here=here)).reshape(here.theta.shape)
        gain = -dot(gradient, step)

        preconditioner.note(gain)

        # Rounding sets a limit, which ill-conditioned fits meet before any tolerance. In float32 it means going on in
        # float64, and in float64 it means that nothing more can be had.
        size = np.abs(here.value)
        idle = np.where((gain < least_gain / 2) | (gain > np.where(exact, _INVISIBLE, _FAINT) * size), 0, idle + 1)
        least_gain = np.where(idle == 0, gain, least_gain)
        is_resolved = exact | (gain > blur * size)
        done = is_close(Progress(numbers, fits, here, step, gain, preconditioner.is_own)) & is_resolved
        done |= exact & (idle > _PATIENCE)
        exact = exact | ~(gain > 30 * blur * size) | (idle > _PATIENCE // 3)
        if done.any():
            finished = numbers[done]
            found.theta[finished] = here.theta[done] + step[done]
            found.loss[finished], found.iterations[finished] = here.loss[done], iteration
            if done.all():
                return found
            kept = np.flatnonzero(~done)
            numbers, length, least_gain, idle = numbers[kept], length[kept], least_gain[kept], idle[kept]
            fits, here, step, gain, exact = fits[kept], here.take(kept), step[kept], gain[kept], exact[kept]
            memory.keep(kept)
            preconditioner.keep(kept)
        here, length = _advance(partial(objective.at, fits, exact=exact), here, step, gain, length, memory)
        exact |= length < _HOPELESS
    raise InputError(
        f"The fit did not reach its optimum in {_MOST_ITERATIONS:,} iterations. Leave out the weakest decays."
    )


def _advance(
    evaluate: Callable[[np.ndarray], Point],
    here: Point,
    step: np.ndarray,
    gain: np.ndarray,
    length: np.ndarray,
    memory: Memory,
) -> tuple[Point, np.ndarray]:
    """Try `length` times each step. It gives where the fits then stand, and the lengths to try next."""
    size = largest(step)
    length = np.minimum(length, _LONGEST_STEP * (1 + largest(here.theta)) / np.maximum(size, 1e-300))
    step *= length[:, None, None]
    there = evaluate(here.theta + step)

    expected, rise, slope = length * gain, there.value - here.value, dot(there.gradient, step)
    # The objective is convex, so it has fallen all the way if it is still falling.
    is_lost_in_rounding = (length * size < _SHORT_STEP) | (np.abs(rise) < _ROUNDING * np.abs(here.value))
    tolerated_slope = np.where(is_lost_in_rounding, 0.8 * expected, 0)
    accepted = (rise <= -_ENOUGH_DECREASE * expected) | (slope <= tolerated_slope)
    change = there.gradient - here.gradient
    if accepted.all():
        memory.add(step.reshape(len(step), -1), change.reshape(len(step), -1), accepted)
        return there, np.ones(len(length))

    change[~accepted] = 0
    memory.add(step.reshape(len(step), -1), change.reshape(len(step), -1), accepted)
    for new, old in zip(there, here, strict=True):
        new[~accepted] = old[~accepted]
    lowest = expected / (2 * (rise + expected))  # of the parabola through what is known
    return there, np.where(accepted, 1.0, length * np.nan_to_num(lowest).clip(0.1, 0.5))


def largest(values: np.ndarray) -> np.ndarray:
    """For each fit."""
    flat = values.reshape(len(values), -1)
    return np.maximum(flat.max(axis=1), -flat.min(axis=1))

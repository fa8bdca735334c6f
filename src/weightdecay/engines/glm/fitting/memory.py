"""What L-BFGS remembers of the curvature."""

from collections.abc import Callable

import numpy as np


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

    def add(self, step: np.ndarray, change: np.ndarray) -> None:
        """In place of the oldest pair. Dropping its row and column of R⁻¹ leaves the inverse of the rest of R.

        A pair that shows no curvature is never used.
        """
        slot, used = self._count % self._length, min(self._count + 1, self._length)
        if used > self._S.shape[1]:  # most fits finish early, so the room is made as it is needed
            self._S, self._Y = (_lengthened(each, min(4 * used, self._length)) for each in (self._S, self._Y))
        self._count += 1
        self._S[:, slot], self._Y[:, slot] = step, change
        inverse = self._inverse[:, :used, :used]
        inverse[:, slot] = inverse[:, :, slot] = 0
        products = self._S[:, :used] @ change[:, :, None]
        own = products[:, slot]
        reciprocal = np.divide(1, own, out=np.zeros_like(own), where=own > 0)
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

"""What L-BFGS remembers of the curvature."""

from collections.abc import Callable

import numpy as np

from weightdecay.base.devices import Array, empty_beside, host, is_tensor, like, namespace

_LONG = 2**14  # cells


class Memory:
    """The latest steps s and changes y of the gradient, as the rows of S and Y.

    With R the upper triangle of S·Yᵀ and D its diagonal, the two loops of L-BFGS become
    a = R⁻¹Sg,  r = H₀⁻¹(g - Yᵀa),  and then  r + SᵀR⁻ᵀ(Da - Yr)   (Byrd, Nocedal and Schnabel 1994).
    S and Y lie where the gradients do, and the small matrices in the host's memory.
    """

    def __init__(self, points: Array, length: int) -> None:
        """`points` is (fits, size)."""
        (n_fits, size), self._count, self._length = points.shape, 0, length
        self._S, self._Y = (empty_beside(points, (n_fits, length, size)) for _ in range(2))
        self._D = np.zeros((n_fits, self._length, 1))
        self._inverse = np.zeros((n_fits, self._length, self._length))  # R⁻¹, with zeros for a pair that is not in use

    def solve(self, gradient: Array, precondition: Callable[..., Array]) -> Array:
        """About H⁻¹g. `precondition` is given a vector, and the latest y and s·y to set its scale by."""
        used = min(self._count, self._length)
        if used == 0:
            return precondition(gradient, None)
        S, Y, D, inverse = self._S[:, :used], self._Y[:, :used], self._D[:, :used], self._inverse[:, :used, :used]
        a = inverse @ host(S @ gradient[:, :, None])
        latest, remainder = (self._count - 1) % self._length, (like(a.mT, Y) @ Y)[:, 0]
        namespace(Y).subtract(gradient, remainder, out=remainder)
        r = precondition(remainder, (Y[:, latest], D[:, latest, 0]))
        b = inverse.mT @ (D * a - host(Y @ r[:, :, None]))
        r += (like(b.mT, S) @ S)[:, 0]
        return r

    def add(self, step: Array, change: Array) -> None:
        """In place of the oldest pair. Dropping its row and column of R⁻¹ leaves the inverse of the rest of R.

        A pair that shows no curvature is never used.
        """
        slot, used = self._count % self._length, min(self._count + 1, self._length)
        self._count += 1
        self._S[:, slot], self._Y[:, slot] = step, change
        inverse = self._inverse[:, :used, :used]
        inverse[:, slot] = inverse[:, :, slot] = 0
        products = host(self._S[:, :used] @ change[:, :, None])
        own = products[:, slot]
        reciprocal = np.divide(1, own, out=np.zeros_like(own), where=own > 0)
        inverse[:, :, slot] = -(inverse @ products)[:, :, 0] * reciprocal
        inverse[:, slot, slot], self._D[:, slot] = reciprocal[:, 0], own

    def forget(self, fits: np.ndarray) -> None:
        self._inverse[fits] = self._D[fits] = 0
        if fits.all():
            self._count = 0

    def keep(self, kept: np.ndarray) -> None:
        self._D, self._inverse, used = self._D[kept], self._inverse[kept], min(self._count, self._length)
        if is_tensor(self._S) or self._S[0].size < _LONG:
            self._S, self._Y = self._S[kept], self._Y[kept]
            return
        for new, old in enumerate(kept.tolist()):  # in place, as a copy would take longer than an iteration
            if new != old:
                self._S[new, :used], self._Y[new, :used] = self._S[old, :used], self._Y[old, :used]
        self._S, self._Y = self._S[: len(kept)], self._Y[: len(kept)]

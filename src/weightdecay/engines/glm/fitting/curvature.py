"""Two stand-ins for the inverse Hessian: a rough one that costs nothing, and the real one at some recent point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.threads import shared_product
from weightdecay.engines.glm.fitting.objective import Fits, Objective

_FLOOR = 1e-13  # of a diagonal entry: what rounding may have taken from it
MOST_INFLATION = 5e4
_LEAST_CURVATURE = 1e-6  # of the most that any class has


@dataclass(frozen=True, eq=False)
class Rough:
    """If every row had the same curvature c, the Hessian would be c·ZᵀWZ + α·shape.

    One basis makes both parts diagonal, so it serves every strength, fold and class.
    """

    basis: np.ndarray | None  # None stands for the features themselves, with what lies off the diagonal ignored
    gram: np.ndarray  # the diagonal of ZᵀWZ/ΣW in that basis
    shape: np.ndarray  # and of the penalty's shape

    @staticmethod
    def of(gram: np.ndarray, shape: np.ndarray, weight: float) -> "Rough":
        """The basis solves gram·v = s·(gram + shape)·v, which stays accurate when the columns' scales differ."""
        from scipy.linalg import eigh

        gram = gram / weight
        both = gram + np.diag(shape / np.median(shape[:-1]) + _FLOOR)
        sizes = np.sqrt(both.diagonal())
        values, basis = eigh(gram / sizes / sizes[:, None], both / sizes / sizes[:, None], check_finite=False)
        basis /= sizes[:, None]
        return Rough(basis, np.maximum(values, _FLOOR), shape @ basis**2)

    @staticmethod
    def diagonal(shape: np.ndarray) -> "Rough":
        return Rough(None, np.ones(1), shape)

    def solve(self, vectors: np.ndarray, alphas: np.ndarray, curvature: np.ndarray, secant: Any) -> np.ndarray:
        """`vectors` is (fits, size), and `curvature` (fits, outputs) is summed over the rows.

        With a `secant` (y, s·y), the result is scaled to be right along it, as is usual in L-BFGS.
        """
        curvature = np.maximum(curvature, _LEAST_CURVATURE * curvature.max(axis=1, keepdims=True) + 1e-300)
        diagonal = (curvature[:, :, None] * self.gram + alphas[:, None, None] * self.shape).reshape(vectors.shape)
        result = _times(vectors, self.basis) / diagonal
        if secant is not None:
            change, real = _times(secant[0], self.basis), secant[1]
            assumed = np.vecdot(change, np.divide(change, diagonal, out=diagonal))
            result *= np.where(real > 0, real / assumed, 1)[:, None]
        return _times(result, None if self.basis is None else self.basis.T)


def _times(vectors: np.ndarray, basis: np.ndarray | None) -> np.ndarray:
    """Each output's part of each vector."""
    return vectors if basis is None else shared_product(vectors.reshape(-1, len(basis)), basis).reshape(vectors.shape)


def _inverse(hessian: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """(hessian + penalty)⁻¹. `penalty` has an entry for each feature and the intercept."""
    from scipy.linalg import lapack

    size, width = len(hessian), penalty.size
    n_outputs = size // width
    matrix = hessian.copy()
    diagonal = matrix.reshape(-1)[:: size + 1].reshape(n_outputs, width)  # a view
    diagonal += penalty.ravel()
    # An intercept that no row feels must stay where it is: that of a class with no rows, or when none is fitted.
    intercepts = diagonal[:, -1]
    largest = intercepts.max() or 1.0
    intercepts[intercepts < 1e-30 * largest] = largest
    if n_outputs > 1:  # moving all classes alike changes no loss, and no step goes that way, so any curvature will do
        matrix += np.tile(np.diag(diagonal.mean(axis=0) / n_outputs), (n_outputs, n_outputs))
    for floor in (_FLOOR, 1e-10, 1e-7, 1e-6, 1e-4):
        diagonal *= 1 + floor
        lower, failed = lapack.dpotrf(matrix.T, lower=True)
        if not failed:
            lower = lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
            inverse = lower + lower.T
            np.fill_diagonal(inverse, lower.diagonal())
            return inverse
    return np.diag(np.nan_to_num(diagonal.ravel()) ** -1)


def inverses(hessians: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    found = np.empty_like(hessians)
    for out, hessian, penalty in zip(found, hessians, penalties, strict=True):
        out[:] = _inverse(hessian, penalty)
    return found


def hessians_at(
    objective: Objective, fits: Fits, theta: np.ndarray, exact: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's Hessian without the penalty, and its inverse with it. float32 will do unless columns are collinear."""
    hessians = objective.hessians(fits, theta, exact)
    found = inverses(hessians, fits.penalty)
    if not exact and objective.quick is not None:
        worst = inflation(hessians, found)
        if len(again := np.flatnonzero(~((worst > 0) & (worst < MOST_INFLATION)))):
            hessians[again], found[again] = hessians_at(objective, fits[again], theta[again], exact=True)
    return hessians, found


def inflation(hessians: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """Each fit's largest variance inflation H[j, j]·H⁻¹[j, j], about how much its inverse magnifies rounding."""
    return (np.einsum("fjj->fj", hessians) * np.einsum("fjj->fj", inverses)).max(axis=1)

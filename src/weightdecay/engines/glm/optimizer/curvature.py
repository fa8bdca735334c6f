"""Two stand-ins for the inverse Hessian: a rough one that costs nothing, and the real one at some recent point."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, generalized_eigh, is_tensor, like, namespace
from weightdecay.base.threads import shared_product
from weightdecay.engines.glm.fitting.objective import Fits, Objective, dot

_FLOOR = 1e-13  # of a diagonal entry: what rounding may have taken from it
MOST_INFLATION = 5e4
_LEAST_CURVATURE = 1e-6  # of the most that any class has


@dataclass(frozen=True, eq=False)
class Rough:
    """If every row had the same curvature c, the Hessian would be c·ZᵀWZ + α·shape.

    One basis makes both parts diagonal, so it serves every strength, fold and class.
    """

    basis: Array  # None stands for the features themselves, with what lies off the diagonal ignored
    gram: Array  # the diagonal of ZᵀWZ/ΣW in that basis
    shape: Array  # and of the penalty's shape

    @staticmethod
    def of(gram: np.ndarray, shape: np.ndarray, weight: float, device: Any) -> Rough:
        """The basis solves gram·v = s·(gram + shape)·v, which stays accurate when the columns' scales differ."""
        gram = gram / weight
        both = gram + np.diag(shape / np.median(shape[:-1]) + _FLOOR)
        sizes = np.sqrt(both.diagonal())
        values, basis = generalized_eigh(gram / sizes / sizes[:, None], both / sizes / sizes[:, None], device)
        basis /= sizes[:, None]
        return Rough(basis, np.maximum(values, _FLOOR), shape @ basis**2)

    @staticmethod
    def diagonal(shape: np.ndarray) -> Rough:
        return Rough(None, np.ones(1), shape)

    def beside(self, vectors: Array) -> Rough:
        return Rough(*(None if each is None else like(each, vectors) for each in vars(self).values()))

    def solve(self, vectors: Array, fits: Fits, curvature: np.ndarray, secant: Any) -> Array:
        """`vectors` is (fits, size), and `curvature` (fits, outputs) is summed over the rows.

        With a `secant` (y, s·y), the result is scaled to be right along it, as is usual in L-BFGS.
        """
        curvature = np.maximum(curvature, _LEAST_CURVATURE * curvature.max(axis=1, keepdims=True) + 1e-300)
        penalty = like(fits.alphas[:, None, None], vectors) * self.shape
        diagonal = (like(curvature[:, :, None], vectors) * self.gram + penalty).reshape(vectors.shape)
        result = _times(_stretched(vectors, fits), self.basis) / diagonal
        if secant is not None:
            change = _times(_stretched(secant[0], fits), self.basis)
            assumed = dot(change, namespace(change).divide(change, diagonal, out=diagonal))
            result *= like(secant_scale(secant[1], assumed), result)
        return _stretched(_times(result, None if self.basis is None else self.basis.T), fits)


def secant_scale(real: np.ndarray, assumed: np.ndarray) -> np.ndarray:
    return np.where(real > 0, real / assumed, 1)[:, None]


def _stretched(vectors: Array, fits: Fits) -> Array:
    """A fold that lacks a sparse column's one large cell has a far smaller spread there, and so less curvature."""
    if fits.stretch is None:
        return vectors
    by_output = vectors.reshape(len(vectors), -1, fits.stretch.shape[-1])
    return (by_output * like(fits.stretch, vectors)).reshape(vectors.shape)


def _times(vectors: Array, basis: Array) -> Array:
    """Each output's part of each vector."""
    if basis is None:
        return vectors
    rows = vectors.reshape(-1, len(basis))
    return (rows @ basis if is_tensor(rows) else shared_product(rows, basis)).reshape(vectors.shape)


def inverses(hessians: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """(hessian + penalty)⁻¹ for each block of each fit. `hessians` is (fits, blocks, side, side)."""
    (n_fits, n_blocks, side, _), width = hessians.shape, penalties.shape[-1]
    matrices, outputs_each = hessians.copy(), side // width
    diagonals = np.einsum("fbjj->fbj", matrices).reshape(n_fits, n_blocks, outputs_each, width)  # a view
    diagonals += penalties[:, None]
    # An intercept that no row feels must stay where it is: that of a class with no rows, or when none is fitted.
    intercepts = diagonals[..., -1]
    largest = intercepts.max(axis=(1, 2), keepdims=True)
    intercepts[:] = np.where(intercepts > 1e-30 * largest, intercepts, largest + (largest == 0))
    if outputs_each > 1:  # moving all classes alike changes no loss, and no step goes that way: any curvature will do
        for matrix, diagonal in zip(matrices[:, 0], diagonals[:, 0], strict=True):
            matrix += np.tile(np.diag(diagonal.mean(axis=0) / outputs_each), (outputs_each, outputs_each))
    for matrix in matrices.reshape(-1, side, side):
        _invert(matrix)
    return matrices


def _invert(matrix: np.ndarray) -> None:
    """In place. The diagonal is raised as far as it takes to outweigh rounding."""
    from scipy.linalg import lapack

    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    for floor in (_FLOOR, 1e-10, 1e-7, 1e-6, 1e-4):
        diagonal *= 1 + floor
        lower, failed = lapack.dpotrf(matrix.T, lower=True)
        if not failed:
            lower = lapack.dpotri(lower, lower=True, overwrite_c=True)[0]
            np.add(lower, lower.T, out=matrix)
            diagonal /= 2
            return
    matrix[:] = np.diag(1 / np.nan_to_num(diagonal))


def hessians_at(objective: Objective, fits: Fits, theta: Array, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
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
    return (np.einsum("fbjj->fbj", hessians) * np.einsum("fbjj->fbj", inverses)).max(axis=(1, 2))

"""The careful factorization, which squares nothing that is ill-conditioned.

The rank is judged on columns of equal size, so that a column's units can't hide it. The scales are then
restored, and the singular values found to full relative accuracy.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from weightdecay.data.scaling import column_squares
from weightdecay.engines.ridge.spectrum import EPSILON, Hat

_PLAIN_SVD_RANGE = 1e-6  # the quick SVD is accurate relative to the largest singular value only
# A large matrix whose squared singular values span less than this is squared after all, for a third of the time.
_FEWEST_SQUARED, _SQUARED_RANGE = 200, 1e-6
_SURE = 1e5  # a pivot this many times the tolerance is no rounding
_GAP = 1e-3
_UNLINKED = 1e-11  # of the smallest singular value
_SEPARATING_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class Factors:
    s: np.ndarray
    z: np.ndarray
    basis: np.ndarray  # V/√s
    hat: Hat


def rank_tolerance(n_rows: int, n_columns: int) -> float:
    # Rounding in a merged QR grows far more slowly than the rows do.
    return EPSILON * max(32, n_columns, min(n_rows, 4096))


def factorize(
    A: np.ndarray, Y: np.ndarray, ones: np.ndarray | None, tolerance: float, sizes: np.ndarray | None = None
) -> Factors:
    """Factorize weighted rows A, after removing the intercept's column `ones`.

    `sizes` replace the columns' own norms where a column may be nothing but rounding.
    """
    from scipy import linalg

    if ones is not None:
        order = np.argsort(-ones, kind="stable")  # heavy rows first, or they would swamp the light ones
        mirror = ones[order] / np.linalg.norm(ones)
        mirror[0] += 1
        mirror /= mirror[0] ** 0.5  # I - mirror·mirrorᵀ now takes the intercept to the first row
        A, Y = (M[order][1:] - np.outer(mirror[1:], mirror @ M[order]) for M in (A, Y))

    sizes = np.sqrt(column_squares(A)) if sizes is None else sizes
    live = np.flatnonzero(sizes)
    Q, singular, basis = np.eye(len(A)), np.zeros(0), np.zeros((A.shape[1], 0))
    if len(A) and len(live):
        Q, R, pivots = linalg.qr(A[:, live] / sizes[live], pivoting=True, check_finite=False)
        rank, live = _rank(R, tolerance), live[pivots]
        if rank:
            left, singular, right = _svd(R[:rank] * sizes[live])
            Q[:, :rank] = Q[:, :rank] @ left
            basis = np.zeros((A.shape[1], rank))
            basis[live] = right / singular

    rank, z = len(singular), Q.T @ Y
    if ones is not None:
        reflected = np.vstack([np.zeros(len(Q)), Q]) - np.outer(mirror, mirror[1:] @ Q)
        Q = reflected[np.argsort(order)]
    return Factors(singular**2, z[:rank], basis, Hat(Q[:, :rank], Q[:, rank:], z[rank:], 100 * tolerance))


def _rank(R: np.ndarray, tolerance: float) -> int:
    """A pivot is what earlier columns leave of its own. Their rounding counts too, by their shares in the match."""
    from scipy import linalg

    pivots = np.abs(R.diagonal())
    sure, most = (int((pivots > limit).sum()) for limit in (_SURE * tolerance, tolerance))
    if not 0 < sure < most:
        return most
    shares = linalg.solve_triangular(R[:sure, :sure], R[:sure, sure:most], check_finite=False)
    real = pivots[sure:most] > tolerance * np.sqrt(1 + column_squares(shares))
    return sure + int(real.cumprod().sum())


def _svd(M: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, σ and V of a matrix with independent rows."""
    from scipy import linalg

    sizes = np.sqrt(column_squares(M))
    if sizes.min() > _PLAIN_SVD_RANGE * sizes.max() and (plain := _plain_svd(M)):
        return plain
    # With columns in order of size, QR leaves a triangle whose rows are graded, and V's small entries accurate.
    left, R, pivots = linalg.qr(M, mode="economic", pivoting=True, check_finite=False)
    right, T = linalg.qr(R.T, mode="economic", check_finite=False)
    T, right = T.T, right[np.argsort(pivots)]  # M = left·T·rightᵀ

    # Each further pair of QR steps shrinks what links the two sides of a gap in size by the gap squared.
    diagonal = np.abs(T.diagonal())
    cuts = (np.flatnonzero(diagonal[1:] < _GAP * diagonal[:-1]) + 1).tolist()
    for remaining in reversed(range(_SEPARATING_ROUNDS + 1)):
        clean = [cut for cut in cuts if np.abs(T[cut:, :cut]).max() < _UNLINKED * diagonal.min()]
        if clean == cuts or not remaining:
            break
        Q, R = linalg.qr(T, check_finite=False)
        P, T = linalg.qr(R.T, check_finite=False)
        left, T, right = left @ Q, T.T, right @ P

    singular = np.empty(len(T))
    for part in (slice(*ends) for ends in pairwise([0, *clean, len(T)])):
        U, singular[part], V = _plain_svd(T[part, part]) or _graded_svd(T[part, part])
        left[:, part], right[:, part] = left[:, part] @ U, right[:, part] @ V
    return left, singular, right


def _plain_svd(M: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    from scipy import linalg

    if len(M) >= _FEWEST_SQUARED:
        squares, left = linalg.eigh(linalg.blas.dsyrk(1.0, M), lower=False, driver="evd", check_finite=False)
        if squares[0] > _SQUARED_RANGE * squares[-1]:
            left, singular = left[:, ::-1], np.sqrt(squares[::-1])
            return left, singular, M.T @ (left / singular)
    try:
        left, singular, right = linalg.svd(M, full_matrices=False, check_finite=False)
    except linalg.LinAlgError:  # it can fail on many equal singular values, as a category's levels give
        return None
    return (left, singular, right.T) if singular[-1] > _PLAIN_SVD_RANGE * singular[0] else None


def _graded_svd(T: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy import linalg

    left, singular, right = linalg.svd(T, check_finite=False, lapack_driver="gesvd")
    return left, singular, right.T

"""The careful factorization, which never squares the data.

The rank is judged on columns of equal size, so that a column's units can't hide it. The scales are then
restored, and the singular values found to full relative accuracy.
"""

from dataclasses import dataclass

import numpy as np

from weightdecay.core.scaling import column_squares
from weightdecay.exact.spectrum import EPSILON, Hat

_PLAIN_SVD_RANGE = 1e-6  # the quick SVD is accurate relative to the largest singular value only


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
        rank, live = int((np.abs(R.diagonal()) > tolerance).sum()), live[pivots]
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


def _svd(M: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, σ and V of a matrix with independent rows."""
    from scipy import linalg

    left, singular, right = linalg.svd(M, full_matrices=False, check_finite=False)
    if singular[-1] > _PLAIN_SVD_RANGE * singular[0]:
        return left, singular, right.T
    # Jacobi's method with row and column pivoting (joba "F"), keeping every value (jobr "N").
    singular, right, left, work, _, info = linalg.lapack.dgejsv(M.T, joba=2, jobr=0, jobt=0, jobp=0)
    if info != 0:
        raise np.linalg.LinAlgError("The singular value decomposition did not converge.")
    return left, singular * (work[0] / work[1]), right

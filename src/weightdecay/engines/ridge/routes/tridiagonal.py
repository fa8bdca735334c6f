"""A large wide fold needs no eigenvectors, only the row weights a = (K + αI)⁻¹y for each strength.

Reducing the kernel to K = Q·T·Qᵀ, with T tridiagonal, is a third of the work of an eigendecomposition. Then
a = Q·(T + αI)⁻¹·Qᵀy, and each strength's solve costs O(n).
"""

from collections.abc import Callable

import numpy as np

from weightdecay.engines.ridge.kernel import Kernel
from weightdecay.engines.ridge.routes.dominant import dominant_columns
from weightdecay.engines.ridge.routes.route import DeclinedError, FoldModels, Problem
from weightdecay.engines.ridge.spectrum import TOLERANCE, RidgePath

_FEWEST_ROWS, _ROWS_PER_MODEL = 1000, 2  # with fewer, an eigendecomposition is the cheaper
_LAPACK_BLOCK = 64


def solve(problem: Problem) -> FoldModels:
    source, alphas = problem.data.source, _fold_alphas(problem)
    if source.n_features * source.n_targets * len(alphas) > 2 * problem.rows.count**2 and not problem.any_size:
        raise DeclinedError("the coefficients of every model would outgrow the kernel")
    kernel, columns = problem.wide
    if len(dominant_columns(columns, alphas[0])):
        raise DeclinedError("a few columns dwarf the rest")
    return FoldModels(path_of(kernel, problem, columns.coefficients), exact_gains=True)


def _fold_alphas(problem: Problem) -> np.ndarray:
    source, alphas = problem.data.source, problem.fold_alphas
    if alphas is None:
        raise DeclinedError("the final fit needs eigenvectors")
    if source.device is not None:
        raise DeclinedError("it runs on the CPU only")
    if (
        problem.rows.count < max(_FEWEST_ROWS, _ROWS_PER_MODEL * source.n_targets * len(alphas))
        and not problem.any_size
    ):
        raise DeclinedError("an eigendecomposition is cheaper at this size")
    return alphas


def path_of(kernel: Kernel, problem: Problem, to_basis: Callable[[np.ndarray], np.ndarray]) -> RidgePath:
    """`to_basis` turns weights on the rows into coefficients."""
    alphas, n_rows = _fold_alphas(problem), len(kernel.Y)
    from scipy.linalg import eigvalsh_tridiagonal, lapack

    workspace = int(lapack.dsytrd_lwork(n_rows, lower=True)[0])
    reflectors, diagonal, off_diagonal, factors, _ = lapack.dsytrd(
        kernel.positive(), lower=True, lwork=workspace, overwrite_a=True
    )

    def eigenvalue(index: int) -> float:
        return eigvalsh_tridiagonal(diagonal, off_diagonal, "i", (index, index), check_finite=False)[0]

    if not kernel.noise(eigenvalue(n_rows - 1)) < TOLERANCE * (eigenvalue(0) + alphas[0]):
        raise DeclinedError("the kernel is too ill-conditioned for the weakest decay")
    reflectors = np.asfortranarray(reflectors[1:, :-1])  # Q leaves the first row alone

    def times_q(values: np.ndarray, transposed: bool) -> np.ndarray:
        workspace = _LAPACK_BLOCK * (values.shape[1] + _LAPACK_BLOCK + 1)
        below, _, _ = lapack.dormqr("L", "T" if transposed else "N", reflectors, factors, values[1:], workspace)
        return np.vstack([values[:1], below])

    rotated_targets = times_q(kernel.Y, transposed=True)
    solutions = [lapack.dptsv(diagonal + alpha, off_diagonal, rotated_targets)[2] for alpha in alphas]
    by_target_then_strength = np.stack(solutions, axis=2).reshape(n_rows, -1)
    row_weights = kernel.root_weights[:, None] * times_q(by_target_then_strength, transposed=False)
    each_then_baseline = np.eye(len(alphas), len(alphas) + 1)
    return RidgePath.spanned(problem.data.source.layout, kernel.scaling, to_basis(row_weights), each_then_baseline)

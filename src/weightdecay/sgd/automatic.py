"""What SGD takes from the data: the scaling, a stable learning rate and a grid of strengths.

With A = [X, 1] and batches of B rows, M = λ_max(AᵀA/n) + max‖aᵢ‖²/B bounds the curvature that a batch
meets in expectation. Steps are stable while lr·(M + decay) ≤ 1.
"""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from weightdecay.core.arrays import row_chunks, slices
from weightdecay.core.scaling import centre, column_squares, spread
from weightdecay.core.threads import in_threads, single_threaded_blas

Result = TypeVar("Result")

GRID_SIZE = 32
_PART_CELLS = 2**21
_WIDEST_GRAM = 512


def over_parts(work: Callable[[np.ndarray], Result], X: np.ndarray) -> list[Result]:
    """Apply `work` to runs of rows. The runs depend on the shape alone, so sums repeat at any thread count."""
    if X.size <= _PART_CELLS:
        return [work(X)]
    parts = [X[rows] for rows in slices(len(X), max(_PART_CELLS // X.shape[1], len(X) // 32))]
    with single_threaded_blas():
        return in_threads(work, parts)


def standardizer(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Column means and standard deviations."""
    origin = X[0].astype(np.float64)

    def summarize(part: np.ndarray) -> tuple[int, np.ndarray, np.ndarray]:
        count, mean, squares = 0, np.zeros(len(origin)), np.zeros(len(origin))
        for rows in row_chunks(part):
            centred, middle = centre(part[rows])
            gap = (middle.origin - origin) + middle.offset - mean
            share = len(centred) / (count + len(centred))
            squares += column_squares(centred) + count * share * gap**2
            count, mean = count + len(centred), mean + share * gap
        return count, mean, squares

    with single_threaded_blas():
        counts, means, squares = map(np.array, zip(*over_parts(summarize, X), strict=True))
        mean = counts @ means / len(X)
        return origin + mean, spread(squares.sum(axis=0) + counts @ (means - mean) ** 2, len(X))


def curvature(X: np.ndarray, shift: np.ndarray, factor: np.ndarray, batch_size: int) -> float:
    """M, for the features (X - shift)·factor."""
    n_rows, width = len(X), X.shape[1] + 1
    small = width <= _WIDEST_GRAM

    def product(part: np.ndarray, vector: np.ndarray | None) -> tuple[np.ndarray, float]:
        """AᵀA, or AᵀA·vector, and the longest row's squared norm."""
        total, longest = np.zeros((width, width) if vector is None else width), 0.0
        for rows in slices(len(part), 512 if vector is None else _PART_CELLS // 16 // width):
            A = np.ones((rows.stop - rows.start, width), part.dtype)
            np.multiply(part[rows] - shift, factor, out=A[:, :-1])
            with np.errstate(over="ignore", invalid="ignore"):
                total += A.T @ (A if vector is None else A @ vector.astype(A.dtype))
                longest = max(longest, float(np.vecdot(A, A).max()))
        return total, longest

    def summed(vector: np.ndarray | None) -> tuple[np.ndarray, float]:
        totals, lengths = zip(*over_parts(lambda part: product(part, vector), X), strict=True)
        return sum(totals), max(lengths)

    with single_threaded_blas():
        start = np.random.default_rng(0).standard_normal(width)
        first, longest = summed(None if small else start)
        if not np.isfinite(first).all():
            return np.inf
        if small:
            top = np.linalg.eigvalsh(first)[-1]
        else:
            from scipy.sparse.linalg import LinearOperator, eigsh

            gram = LinearOperator((width, width), matvec=lambda vector: summed(vector)[0], dtype=np.float64)
            top = eigsh(gram, k=1, v0=first, ncv=8, tol=0.05, return_eigenvectors=False)[0]
    return float(top / n_rows + longest / batch_size)


def stable_lr(curvature: float, decays: np.ndarray | None) -> float:
    return 1 / (curvature + max(curvature, 0 if decays is None else float(decays[-1])))


def decay_grid(curvature: float, lr: float, n_steps: int) -> np.ndarray:
    """0, then from a strength that shrinks the weights by 1% in the whole run to the strongest stable one."""
    strongest = min(curvature, 0.5 / lr)
    weakest = min(0.01 / (lr * n_steps), strongest / 1000)
    return np.concatenate([[0.0], np.geomspace(weakest, strongest, GRID_SIZE - 1)])

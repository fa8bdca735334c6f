"""What SGD takes from the data: a stable learning rate and a grid of strengths.

With A = [X, 1] and batches of B rows, M = λ_max(AᵀA/n) + max‖aᵢ‖²/B bounds the curvature that a batch
meets in expectation. Steps are stable while lr·(M + decay) ≤ 1.
"""

from typing import Any

import numpy as np

from weightdecay.base.devices import host, is_sparse
from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.arrays import slices
from weightdecay.engines.sgd.features import Features, over_parts

GRID_SIZE = 32
_USUAL_PROGRESS = 1e-5
_WIDEST_GRAM = 512
_CHUNK_ROWS, _CHUNK_CELLS = 512, 2**17


def curvature(features: Features, batch_size: int) -> float:
    """M, or infinity if the features are too large to square."""
    n_rows, width = features.X.shape[0], features.X.shape[1] + 1
    product = _sparse_product if is_sparse(features.X) else _dense_product
    with single_threaded_blas():
        start = np.eye(width) if width <= 8 else np.random.default_rng(0).standard_normal((width, 1))
        whole = width <= (8 if is_sparse(features.X) else _WIDEST_GRAM)
        first, longest = product(features, None if whole and not is_sparse(features.X) else start, True)
        if not np.isfinite(first).all():
            return np.inf
        if whole:
            top = np.linalg.eigvalsh(first)[-1]
        else:
            from scipy.sparse.linalg import LinearOperator, eigsh

            gram = LinearOperator(
                (width, width), lambda v: product(features, v.reshape(-1, 1), False)[0], dtype=np.float64
            )
            top = eigsh(gram, k=1, v0=first[:, 0], ncv=8, tol=0.05, return_eigenvectors=False)[0]
    return float(top / n_rows + longest / batch_size)


def _dense_product(features: Features, V: np.ndarray | None, measure: bool) -> tuple[np.ndarray, float]:
    """AᵀA·V, or AᵀA itself, and with `measure` the longest row's squared norm."""
    width = features.X.shape[1] + 1

    def of_part(part: np.ndarray) -> tuple[np.ndarray, float]:
        total, longest = np.zeros((width, width) if V is None else V.shape), 0.0
        for rows in slices(len(part), _CHUNK_ROWS if V is None else _CHUNK_CELLS // width):
            A = np.ones((rows.stop - rows.start, width), part.dtype)
            np.multiply(part[rows] - features.shift, features.factor, out=A[:, :-1])
            with np.errstate(over="ignore", invalid="ignore"):
                total += A.T @ (A if V is None else A @ V.astype(A.dtype))
                longest = max(longest, float(np.vecdot(A, A).max())) if measure else 0.0
        return total, longest

    totals, lengths = zip(*over_parts(of_part, features.X), strict=True)
    return np.sum(totals, axis=0), max(lengths)


def _sparse_product(features: Features, V: Any, measure: bool) -> tuple[np.ndarray, float]:
    X, factor = features.X, features.factor.astype(np.float64)
    mean = features.shift * factor
    AV = X @ (factor[:, None] * V[:-1]) - mean @ V[:-1] + V[-1]
    totals = AV.sum(axis=0)
    longest = (X.power(2) @ factor**2 - 2 * (X @ (factor * mean))).max() + mean @ mean + 1 if measure else 0.0
    return np.vstack([factor[:, None] * (X.T @ AV) - np.outer(mean, totals), totals]), longest


def stable_rates(curvature: float, decays: np.ndarray) -> np.ndarray:
    """1/(2M). Only a strength above M gets less, so that it slows no other run."""
    return 1 / (curvature + np.maximum(curvature, decays))


def too_slow(features: Features, lr: float, n_steps: int) -> tuple[str, ...]:
    """A note, if the largest features force a rate at which the usual ones can't be learned."""
    variance = host(features.X[: max(_CHUNK_CELLS // features.X.shape[1], 16)]).var(axis=0, dtype=np.float64)
    usual = lr * np.median(variance[variance > 0]) if variance.any() else 1.0  # a feature's progress per step
    if usual * n_steps > 1 or usual > _USUAL_PROGRESS:
        return ()
    return (
        "Training has not settled: large feature values keep the stable rate too small for the others. Standardize.",
    )


def decay_grid(curvature: float, lr: float, n_steps: int) -> np.ndarray:
    """0, then from a strength that shrinks the weights by 1% in the whole run to the strongest stable one."""
    strongest = min(curvature, 0.5 / lr)
    weakest = min(0.01 / (lr * n_steps), strongest / 1000)
    return np.concatenate([[0.0], np.geomspace(weakest, strongest, GRID_SIZE - 1)])

"""Features as the kernels read them: (X - shift)·factor, worked out row by row so that X is not copied."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from weightdecay.base.devices import Array, is_sparse
from weightdecay.base.threads import in_threads, single_threaded_blas
from weightdecay.data.arrays import Data, require_finite, row_chunks, slices
from weightdecay.data.scaling import Centre, Scatter, spread
from weightdecay.data.sparse import centre_sparse, subtract_sparse

_PART_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class Features:
    """A sparse X has its filled columns centred already, so its `shift` is only what remains of the `mean`."""

    X: Array
    shift: np.ndarray
    factor: np.ndarray
    mean: np.ndarray
    middle: Centre | None = None

    @staticmethod
    def of(train: Data, standardize: bool) -> Features:
        dtype, width = np.float32 if train.X.dtype == np.float32 else np.float64, train.X.shape[1]
        X = train.X.astype(dtype, copy=False) if is_sparse(train.X) else read_only(train.X, dtype)
        if is_sparse(X) or not np.isfinite(over_parts(lambda part: np.vdot(part, part), X)).all():
            require_finite(train.X, "X", train.layout.feature_names)
        if not standardize:
            zeros = np.zeros(width, dtype)
            return Features(X, zeros, np.ones(width, dtype), zeros)
        if is_sparse(X):
            centred, pending, middle = centre_sparse(X.astype(np.float64, copy=False), None)
            scale = spread(centred.power(2).sum(axis=0) - X.shape[0] * pending**2, X.shape[0])
            return Features(
                centred.astype(dtype, copy=False),
                pending.astype(dtype),
                (1 / scale).astype(dtype),
                middle.mean,
                middle,
            )
        mean, scale = _means_and_spreads(X)
        return Features(X, mean.astype(dtype), (1 / scale).astype(dtype), mean.astype(dtype))

    def like(self, X: Array) -> Array:
        """Other rows, stored and shifted as the training rows are."""
        if not is_sparse(self.X):
            return read_only(X.toarray() if is_sparse(X) else X, self.X.dtype)
        X = type(self.X)(X)
        if self.middle is not None:
            X, _ = subtract_sparse(X, self.middle, np.flatnonzero((self.shift == 0) & (self.mean != 0)))
        return X.astype(self.X.dtype, copy=False)

    def products(self, rows: Array, coef: np.ndarray) -> np.ndarray:
        """coef (..., p), in the input's units, times the centred `rows`: (..., m)."""
        if not is_sparse(rows):
            return coef @ (rows - self.shift).T
        flat = coef.reshape(-1, coef.shape[-1])
        used = np.unique(rows.indices)
        return (rows[:, used] @ flat[:, used].T - flat @ self.shift).T.reshape(*coef.shape[:-1], -1)


def read_only(array: np.ndarray, dtype: type | np.dtype) -> np.ndarray:
    """C-ordered and read-only, so that one compiled kernel serves every input."""
    view: np.ndarray = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def over_parts[Result](work: Callable[[np.ndarray], Result], X: np.ndarray) -> list[Result]:
    """Apply `work` to runs of rows. The runs depend on the shape alone, so sums repeat at any thread count."""
    if X.size <= _PART_CELLS:
        return [work(X)]
    parts = [X[rows] for rows in slices(len(X), max(_PART_CELLS // X.shape[1], len(X) // 32))]
    with single_threaded_blas():
        return in_threads(work, parts)


def _means_and_spreads(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    def summarize(part: np.ndarray) -> Scatter:
        return reduce(add, (Scatter.of(part[rows]) for rows in row_chunks(part)))

    with single_threaded_blas():
        total = reduce(add, over_parts(summarize, X))
    return total.centre.mean, spread(total.squares, len(X))

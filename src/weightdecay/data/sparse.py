"""Centring for sparse matrices, which must not fill them in.

A column that is mostly zeros has a mean smaller than its spread, so the mean can be taken off after a
product at no cost in digits. The few columns that are mostly filled are centred outright.
"""

from typing import Any

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.data.scaling import Centre, Scatter, centre, shares

_FEW_VECTORS = 4


def centre_sparse(X: Array, weights: np.ndarray | None) -> tuple[Array, np.ndarray, Centre]:
    """S, a row m and the centre, such that the centred X is S - m."""
    share = shares(X.shape[0], weights)
    filled = np.flatnonzero(share @ (X != 0) > 0.5)
    middle = Centre(np.zeros(X.shape[1]), share @ X)
    _, of_filled = centre(X[:, filled].toarray(), weights)
    middle.origin[filled], middle.offset[filled] = of_filled.origin, of_filled.offset
    return *subtract_sparse(X, middle, filled), middle


def subtract_sparse(X: Array, middle: Centre, filled: np.ndarray | None = None) -> tuple[Array, np.ndarray]:
    """S and m such that X - middle is S - m."""
    from scipy import sparse

    filled = np.flatnonzero(middle.origin) if filled is None else filled
    pending = middle.mean
    if len(filled) == 0:
        return X, pending
    pending[filled] = 0
    others = np.ones(X.shape[1])
    others[filled] = 0
    placed = sparse.csr_array((np.ones(len(filled)), (np.arange(len(filled)), filled)), (len(filled), X.shape[1]))
    centred = sparse.csr_array(middle[filled].subtract_from(X[:, filled].toarray()))
    return X @ sparse.diags_array(others) + centred @ placed, pending


def scale_rows(X: Array, factors: np.ndarray | None) -> Array:
    return X if factors is None else X.multiply(factors[:, None]).tocsr()


def row_view(X: Array, rows: Any) -> Array:
    """A slice of consecutive rows that shares their memory. SciPy's own slice is a copy."""
    start, stop, _ = rows.indices(X.shape[0])
    first, last = X.indptr[start], X.indptr[stop]
    view = type(X)((stop - start, X.shape[1]), dtype=X.dtype)
    view.data, view.indices, view.indptr = X.data[first:last], X.indices[first:last], X.indptr[start : stop + 1] - first
    return view


def sparse_scatter(X: Array, weights: np.ndarray | None) -> Scatter:
    centred, pending, middle = centre_sparse(X, weights)
    weight = X.shape[0] if weights is None else float(weights.sum())
    return Scatter(weight, middle, weight * (shares(X.shape[0], weights) @ centred.power(2) - pending**2))


def times_sparse(vectors: np.ndarray, X: Array) -> np.ndarray:
    """vectors @ X. For a few vectors, SciPy is quicker with one at a time."""
    if len(vectors) <= _FEW_VECTORS:
        transposed = X.T
        return np.array([transposed @ each for each in vectors])
    return np.ascontiguousarray(vectors @ X)

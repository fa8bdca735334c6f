"""ZᵀWZ, from dense columns or from the few cells that each row fills, whichever is quicker."""

import numpy as np

from weightdecay.base.devices import Array, is_sparse
from weightdecay.data.arrays import slices
from weightdecay.engines.banded.design import Design

_DENSE_CELLS = 2**21  # that are made at a time
# Costs, in the multiply-adds of a matrix product. The last pays for loading Numba.
_SCATTERED, _CELL_PAIR, _CELL, _START = 20, 100, 100, 3 * 10**8


def gram(design: Design, cells: Array, weights: np.ndarray) -> np.ndarray:
    """Of the weights before the levels. `cells` has only their cells."""
    if not weights.all():
        cells, weights = cells[np.flatnonzero(weights)], weights[weights != 0]
    (n_rows, n_cells), size = cells.shape, design.n_weights - design.n_levels
    if is_sparse(cells):
        filled = np.diff(cells.indptr).astype(np.float64)
        by_cells = _SCATTERED * (filled @ filled) / 2 + _CELL_PAIR * n_cells**2 + _START
        if by_cells < n_rows * (size**2 / 2 + _CELL * n_cells):
            return _from_cells(design, cells, weights)
    total = np.zeros((size, size))
    for rows in slices(n_rows, max(_DENSE_CELLS // n_cells, 1024)):
        Z = design.columns(cells[rows] if rows.stop - rows.start < n_rows else cells)
        Z *= np.sqrt(weights[rows, None])
        total += Z.T @ Z
    return total


def _from_cells(design: Design, cells: Array, weights: np.ndarray) -> np.ndarray:
    """With U the upper half of the cells' own products and B the basis, it is BᵀUB plus its transpose."""
    from weightdecay.engines.banded.quadratic.kernel import upper_products

    cells, n_cells = cells.sorted_indices() if not cells.has_sorted_indices else cells, cells.shape[1]
    upper = np.zeros((n_cells, n_cells))
    upper_products(cells.indptr.astype(np.int64), cells.indices.astype(np.uint32), cells.data, weights, upper)
    runs = list(design.runs(n_cells))
    size = runs[-1][1].stop
    left, half = np.zeros((size, n_cells)), np.zeros((size, size))
    for own, columns, basis in runs:
        block = upper[own, own.start :]
        left[columns, own.start :] = block if basis is None else basis.T @ block
    for own, columns, basis in runs:
        block = left[: columns.stop, own]
        half[: columns.stop, columns] = block if basis is None else block @ basis
    return half + half.T

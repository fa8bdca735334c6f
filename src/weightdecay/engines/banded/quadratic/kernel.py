"""The compiled loop for products of sparse rows. SciPy's own takes several times as long."""

import numpy as np

from weightdecay.base.compiling import compiled

_TILE = 2**18  # filled cells, which stay in the cache


@compiled
def upper_products(
    starts: np.ndarray, cells: np.ndarray, values: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """Add weight·x·xᵀ for each row x of a sorted CSR matrix, above the diagonal and half of it on the diagonal.

    A tile of rows is taken one column at a time, so that the row of `out` that changes stays in the cache.
    """
    first = 0
    while first < len(weights):
        last = max(np.searchsorted(starts, starts[first] + _TILE) - 1, first + 1)
        free = np.zeros(len(out) + 1, np.int64)
        for entry in range(starts[first], starts[last]):
            free[cells[entry] + 1] += 1
        free = free.cumsum()
        entries, rows = np.empty(free[-1], np.int64), np.empty(free[-1], np.int64)
        for row in range(first, last):
            for entry in range(starts[row], starts[row + 1]):
                place = free[cells[entry]]
                entries[place], rows[place] = entry, row
                free[cells[entry]] += 1
        for place in range(len(entries)):
            entry, row = entries[place], rows[place]
            line, factor = out[cells[entry]], weights[row] * values[entry]
            line[cells[entry]] += factor * values[entry] / 2
            for other in range(np.uint64(entry + 1), np.uint64(starts[row + 1])):  # unsigned, so no test for negatives
                line[cells[other]] += factor * values[other]
        first = last

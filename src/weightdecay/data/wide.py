"""Wide data, centred and scaled a block of columns at a time, so that no copy of the whole is made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, cells_at_once, host, is_card, is_sparse, like, on_device
from weightdecay.base.threads import blas_is_held, threads_for
from weightdecay.data.arrays import LARGEST_VALUE, ceil_divide, slices
from weightdecay.data.scaling import Centre, Options, Standardization, centre, column_squares, is_near_zero, shares
from weightdecay.data.source import Chunk, add_up
from weightdecay.data.sparse import centre_sparse, subtract_sparse

_BLOCK_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Columns:
    chunk: Chunk
    scaling: Standardization
    Y: np.ndarray  # centred
    norms: np.ndarray  # of the columns as they are penalised, with weights
    device: Any

    def dense(self, columns: slice | np.ndarray) -> np.ndarray:
        centred = self.scaling.x[columns].subtract_from(host(self.chunk.X[:, columns]))
        centred /= self.scaling.scale[columns]
        return centred

    def _block(self, columns: slice) -> tuple[Array, np.ndarray, np.ndarray]:
        """Some columns of the centred and scaled features D, as (block - pending)·factor."""
        scaling = self.scaling
        block, middle = on_device(self.chunk.X[:, columns], self.device), scaling.x[columns]
        if is_sparse(block):
            block, pending = subtract_sparse(block, middle)
        elif scaling.near_zero:
            pending = middle.mean
        else:
            block, pending = middle.subtract_from(block), np.zeros(block.shape[1])
        return block, pending, (self.norms[columns] > 0) / scaling.scale[columns]

    def product(self, matrix: np.ndarray) -> np.ndarray:
        """D·matrix, (n, k)."""

        def part(columns: slice) -> np.ndarray:
            block, pending, factor = self._block(columns)
            scaled = matrix[columns] * factor[:, None]
            return host(block @ like(scaled, block)) - pending @ scaled

        return _over_blocks(part, self.chunk.X, self.device)

    def transposed_product(self, matrix: np.ndarray) -> np.ndarray:
        """Dᵀ·matrix, (p, k)."""
        product, totals = np.empty((self.chunk.X.shape[1], matrix.shape[1])), matrix.sum(axis=0)

        def fill(columns: slice) -> None:
            block, pending, factor = self._block(columns)
            product[columns] = (host(like(matrix.T, block) @ block).T - np.outer(pending, totals)) * factor[:, None]

        _over_blocks(fill, self.chunk.X, self.device)
        return product

    def coefficients(self, of_rows: np.ndarray) -> np.ndarray:
        """In the input's units, (p, k), for k sets of weights on the kernel's rows."""
        return self.transposed_product(of_rows) / self.scaling.scale[:, None]


def _over_blocks(work: Any, X: Array, device: Any) -> Any:
    n_rows, width = X.shape
    if is_sparse(X):
        return work(slice(0, width))
    least_width = 4096 if n_rows > 256 else 0  # a narrower block doesn't pay for adding up its n × n product
    cells = cells_at_once(device) if is_card(device) else _BLOCK_CELLS
    n_blocks = ceil_divide(width, max(cells // n_rows, 4 * n_rows, least_width))
    is_ours_to_share = device is None and (n_blocks > 1 or blas_is_held())
    threads = threads_for((n_rows + 200) * n_rows * width, n_rows) if is_ours_to_share else 1
    n_blocks = threads * ceil_divide(n_blocks, threads)
    return add_up(work, list(slices(width, ceil_divide(width, n_blocks))), threads)


def row_products(chunk: Chunk, options: Options, device: Any) -> tuple[np.ndarray, Columns]:
    """D·Dᵀ, without weights and up to a shift of each column, and D itself."""
    X, weights = chunk.X, chunk.weights
    n_rows, width = X.shape
    share = shares(n_rows, weights)
    weight = float(n_rows if weights is None else weights.sum())
    middle, variance = Centre.zero(width), np.empty(width)

    def block_kernel(columns: slice) -> np.ndarray:
        with np.errstate(all="ignore"):
            block = on_device(X[:, columns], device)
            if is_sparse(block):
                centred, pending, found = centre_sparse(block, weights)
                variance[columns] = share @ centred.power(2) - pending**2
            else:
                centred, found = centre(block, weights)
                if weights is None:
                    variance[columns] = column_squares(centred) / n_rows
                else:
                    variance[columns] = host(like(share, centred) @ centred**2)
            middle.origin[columns], middle.offset[columns] = found.origin, found.offset
            D = centred if options.fit_intercept else block
            if options.standardize:
                factor = like(1 / options.scale_of(variance[columns], 1.0, columns), D)
                D = D.multiply(factor).tocsr() if is_sparse(D) else D * factor
            return host(D @ D.T)

    kernel = _over_blocks(block_kernel, X, device)
    if not n_rows * variance.sum() + kernel.trace() < LARGEST_VALUE**2:
        chunk.require_finite()
    scale = options.scale_of(variance, 1.0)
    if options.fit_intercept:
        Y, y_centre = centre(chunk.Y, weights)
        scaling = Standardization(n_rows, weight, middle, y_centre, scale, is_near_zero(middle.mean, variance, 1.0))
    else:
        Y, variance = chunk.Y, variance + middle.mean**2
        scaling = Standardization(n_rows, weight, Centre.zero(width), Centre.zero(Y.shape[1]), scale, True)
    return kernel, Columns(chunk, scaling, Y, np.sqrt(weight * variance) / scale, device)

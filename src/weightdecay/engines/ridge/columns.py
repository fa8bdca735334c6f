"""Wide data, centred and scaled a block of columns at a time, so that no copy of the whole is made."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, host, is_sparse, like, on_device
from weightdecay.base.threads import thread_count
from weightdecay.data.arrays import LARGEST_VALUE, slices
from weightdecay.data.scaling import Centre, centre, column_squares, shares
from weightdecay.data.source import Chunk, add_up
from weightdecay.data.sparse import centre_sparse, subtract_sparse
from weightdecay.engines.ridge.spectrum import Frame, Options, is_near_zero

_BLOCK_CELLS = 2**17
_THREADED_WORK = 10**8
_TALLEST_THREADED = 2500  # rows; past this each thread's own n × n sum costs more than BLAS's threads


@dataclass(frozen=True, eq=False)
class Columns:
    chunk: Chunk
    frame: Frame
    Y: np.ndarray  # centred
    norms: np.ndarray  # of the columns as they are penalised, with weights
    device: Any

    def dense(self, columns: slice | np.ndarray) -> np.ndarray:
        centred = self.frame.x[columns].subtract_from(host(self.chunk.X[:, columns]))
        centred /= self.frame.scale[columns]
        return centred

    def transposed_product(self, matrix: np.ndarray) -> np.ndarray:
        """Dᵀ·matrix, (p, k), for the centred and scaled features D."""
        X, frame = self.chunk.X, self.frame
        product = np.empty((X.shape[1], matrix.shape[1]))
        totals = matrix.sum(axis=0)

        def fill(columns: slice) -> None:
            block, middle = on_device(X[:, columns], self.device), frame.x[columns]
            if is_sparse(block):
                block, pending = subtract_sparse(block, middle)
            elif frame.near_zero:
                pending = middle.mean
            else:
                block, pending = middle.subtract_from(block), np.zeros(block.shape[1])
            factor = (self.norms[columns] > 0) / frame.scale[columns]
            product[columns] = (host(like(matrix.T, block) @ block).T - np.outer(pending, totals)) * factor[:, None]

        _over_blocks(fill, X, self.device)
        return product

    def coefficients(self, of_rows: np.ndarray) -> np.ndarray:
        """In the input's units, (p, k), for k sets of weights on the kernel's rows."""
        return self.transposed_product(of_rows) / self.frame.scale[:, None]


def _over_blocks(work: Any, X: Array, device: Any) -> Any:
    n_rows, width = X.shape
    threaded = device is None and n_rows <= _TALLEST_THREADED and (n_rows + 200) * n_rows * width > _THREADED_WORK
    if is_sparse(X):
        return work(slice(0, width))
    step = max(_BLOCK_CELLS // n_rows, 4 * n_rows, 4096 * (n_rows > 256))
    n_blocks = -(-width // step)
    threaded &= n_blocks > 1
    n_blocks += -n_blocks % thread_count() if threaded else 0
    return add_up(work, list(slices(width, -(-width // n_blocks))), threaded)


def kernel_of(chunk: Chunk, options: Options, device: Any) -> tuple[np.ndarray, Columns]:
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
        frame = Frame(n_rows, weight, middle, y_centre, scale, is_near_zero(middle.mean, variance, 1.0))
    else:
        Y, variance = chunk.Y, variance + middle.mean**2
        frame = Frame(n_rows, weight, Centre.zero(width), Centre.zero(Y.shape[1]), scale, True)
    return kernel, Columns(chunk, frame, Y, np.sqrt(weight * variance) / scale, device)

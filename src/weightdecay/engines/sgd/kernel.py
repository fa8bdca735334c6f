"""The compiled training loop. A run is one pair of a strength and a target.

For a batch of B rows with errors e = y - Xw - b, a step is

    w ← (1 - lr·decay)·w + (lr/B)·Xᵀe        b ← b + (lr/B)·Σe
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.extending import register_jitable

from weightdecay.base import compiling
from weightdecay.engines.sgd import simd
from weightdecay.engines.sgd.simd import TILE, VECTOR_BYTES, gather_row, is_set, predict_tile, prefetch, update_tile

_CACHE_LINE = 64
_LOOKAHEAD = 8  # rows
_PREFETCHED_BYTES = 2048  # past this much of a row, the processor's own prefetcher has caught on
_CACHED_BYTES = 2**19
_PANEL_BYTES = 1024  # long rows are taken in panels that stay in the first-level cache
_BLOCK_ROWS, _LONG_BLOCK_ROWS = 8, 32


def compiled(function: Callable[..., Any]) -> Any:
    return compiling.compiled(function, uses=simd)


@register_jitable
def _padded(n_rows: int, like: np.ndarray) -> np.ndarray:
    """Zeroed rows as wide as those of `like`, each a whole number of aligned vectors."""
    lanes = VECTOR_BYTES // like.itemsize
    width = (like.shape[1] + lanes - 1) // lanes * lanes
    flat = np.zeros(n_rows * width + lanes, like.dtype)
    skip = (VECTOR_BYTES - np.intp(flat.ctypes.data) % VECTOR_BYTES) // like.itemsize
    return flat[skip : skip + n_rows * width].reshape(n_rows, width)


@register_jitable(_nrt=False)
def _copy(source: np.ndarray, destination: np.ndarray, width: int) -> None:
    for row in range(len(source)):
        for column in range(width):
            destination[row, column] = source[row, column]


@register_jitable(_nrt=False, error_model="numpy")  # it allocates nothing, so it needs no reference counts
def _visit(
    data: tuple,
    scaling: np.ndarray,
    order: np.ndarray,
    batch_size: int,
    learn: bool,
    runs: tuple,
    scratch: tuple,
    scores: np.ndarray,
    stop: np.ndarray,
) -> None:
    """One pass over the rows in `order`: learn from them, or else add up errors in `scores`."""
    (X, Y), shift, factor = data, scaling[0], scaling[1]
    weights, bias, lr, keep, target = runs
    block, steps, frozen, bias_step, ones = scratch
    n_rows, n_features, n_runs = len(order), X.shape[1], len(weights)
    width, panel = block.shape[1], _PANEL_BYTES // X.itemsize
    line = _CACHE_LINE // X.itemsize
    prefetched = min(n_features + line - 1, _PREFETCHED_BYTES // X.itemsize)
    if X.size * X.itemsize < _CACHED_BYTES:
        prefetched = 0

    for batch_start in range(0, n_rows, batch_size):
        batch_end = min(batch_start + batch_size, n_rows)
        share = X.dtype.type(1 / (batch_end - batch_start))
        # Later blocks of a batch must be predicted from the weights as they were at its start.
        spans_blocks = learn and batch_end - batch_start > len(block)
        if spans_blocks:
            _copy(weights, frozen, width)
        before = frozen if spans_blocks else weights

        for start in range(batch_start, batch_end, len(block)):
            if is_set(stop):
                return
            count = min(len(block), batch_end - start)
            for row in range(count):
                ahead = order[min(start + row + _LOOKAHEAD, n_rows - 1)]
                prefetch(Y, ahead * Y.shape[1])
                for column in range(0, prefetched, line):
                    prefetch(X, ahead * n_features + column)
                if n_features * X.itemsize >= VECTOR_BYTES:
                    gather_row(block, row, X, order[start + row], shift, factor)
                else:
                    for column in range(n_features):
                        block[row, column] = (X[order[start + row], column] - shift[column]) * factor[column]
                for run in range(n_runs):
                    steps[row, run] = bias[run]

            for first in range(0, width, panel):
                for run in range(0, n_runs, TILE):
                    for row in range(0, count, TILE):
                        tile = row, count - row, run, n_runs - run, first, min(first + panel, width)
                        predict_tile(block, before, tile, steps)

            for row in range(count):
                source = np.uintp(order[start + row])
                if Y.shape[1] == 1:
                    truth = Y[source, 0]
                    for run in range(n_runs):
                        steps[row, run] = truth - steps[row, run]
                else:
                    for run in range(n_runs):
                        steps[row, run] = Y[source, target[run]] - steps[row, run]
                if learn:
                    for run in range(n_runs):
                        steps[row, run] *= lr[run] * share
                        bias_step[run] += steps[row, run]
                else:
                    for run in range(n_runs):
                        scores[run] += np.float64(steps[row, run]) ** 2

            if learn:
                for first in range(0, width, panel):
                    for run in range(0, n_runs, TILE):
                        for row in range(0, count, TILE):
                            tile = row, count - row, run, n_runs - run, first, min(first + panel, width)
                            update_tile(block, weights, tile, steps, keep if start + row == batch_start else ones)

        for run in range(n_runs):
            bias[run] += bias_step[run]
            bias_step[run] = 0


@compiled
def train_epochs(
    train: tuple,
    valid: tuple,
    shift_and_factor: np.ndarray,
    orders: np.ndarray,
    evaluate: np.ndarray,
    batch_size: int,
    lr: np.ndarray,
    coef: np.ndarray,
    bias: np.ndarray,
    keep: np.ndarray,
    target: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    """Train `coef` (runs, p) and `bias` in place, for one epoch per row of `orders`.

    `train` and `valid` are pairs (X, Y), and the model sees (X - shift)·factor. For each epoch marked
    in `evaluate`, the result holds each run's summed squared errors on both, and its squared norm.
    """
    n_runs, n_features = coef.shape
    weights, scaling = _padded(n_runs, coef), _padded(2, coef)
    _copy(shift_and_factor, scaling, n_features)
    _copy(coef, weights, n_features)
    # Private copies, because neighbouring threads' parts of `bias` share a cache line.
    runs = (weights, bias.copy(), lr, keep, target)
    block_rows = _BLOCK_ROWS if n_features * coef.itemsize <= _PANEL_BYTES else _LONG_BLOCK_ROWS
    scratch = (
        _padded(block_rows, coef),
        np.zeros(block_rows * n_runs, coef.dtype).reshape(block_rows, n_runs),
        _padded(n_runs if batch_size > block_rows else 0, coef),
        np.zeros(n_runs, coef.dtype),
        np.ones(n_runs, coef.dtype),
    )
    n_train, n_valid = len(train[0]), len(valid[0])
    in_order = np.arange(max(n_train, n_valid))
    scores = np.zeros((len(orders), 3, n_runs))

    learn = len(orders) > 0  # not a constant, or Numba would compile the pass once for each value
    for epoch in range(len(orders)):
        _visit(train, scaling, orders[epoch], batch_size, learn, runs, scratch, scores[epoch, 0], stop)
        if evaluate[epoch]:
            _visit(train, scaling, in_order[:n_train], n_train, not learn, runs, scratch, scores[epoch, 0], stop)
            _visit(valid, scaling, in_order[:n_valid], n_valid + 1, not learn, runs, scratch, scores[epoch, 1], stop)
            for run in range(n_runs):
                squares = 0.0
                for column in range(n_features):
                    squares += np.float64(weights[run, column]) ** 2
                scores[epoch, 2, run] = squares

    _copy(weights, coef, n_features)
    for run in range(n_runs):
        bias[run] = runs[1][run]
    return scores

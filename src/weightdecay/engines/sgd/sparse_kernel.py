"""The training loop for CSR rows, in time that follows their filled cells.

Decay and centring touch every weight, so both are kept aside as one number for each run. With rows x already
scaled and m their mean, a run's weights are w = size·v + along·m, and only v is updated cell by cell.
"""

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.engines.sgd.features import Features, read_only
from weightdecay.engines.sgd.kernel import compiled
from weightdecay.engines.sgd.simd import is_set, prefetch

_SIZE_RANGE = 1e-60, 1e60  # outside this, and at 0 above all, `size` is multiplied into v

_AHEAD = 4  # rows
_PREFETCHED = 64  # cells of a row


def scaled_rows(X: Array, features: Features) -> tuple[np.ndarray, ...]:
    """The scaled cells, their columns, where each row starts, and each row's product with the mean."""
    mean = features.shift * features.factor.astype(np.float64)
    values = X.data if (features.factor == 1).all() else X.data * features.factor[X.indices]
    row_mean = type(X)((values, X.indices, X.indptr), X.shape) @ mean
    return read_only(values, X.dtype), read_only(X.indices, np.int32), read_only(X.indptr, np.int64), row_mean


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
    """As the dense kernel's, with each X as `scaled_rows` gives it."""
    n_runs, n_features = coef.shape
    mean = shift_and_factor[0] * shift_and_factor[1].astype(np.float64)
    v, b = np.zeros((n_features, n_runs)), bias.astype(np.float64)
    size, along, v_mean = np.ones(n_runs), np.zeros(n_runs), np.zeros(n_runs)  # the last is m·v
    mean_squares = 0.0
    for column in range(n_features):
        mean_squares += mean[column] ** 2
        for run in range(n_runs):
            v[column, run] = coef[run, column]
            v_mean[run] += mean[column] * v[column, run]
    errors = np.zeros((batch_size, n_runs))
    scores = np.zeros((len(orders), 3, n_runs))

    def find_error(data: tuple, row: int, slot: int) -> None:
        (values, columns, starts, row_mean), Y = data
        alone = 0.0
        for run in range(n_runs):
            errors[slot, run] = 0.0
        for cell in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column, x = np.uintp(columns[cell]), values[cell]
            if n_runs == 1:  # a loop of one turn costs more than its work
                alone += x * v[column, 0]
            else:
                for run in range(n_runs):
                    errors[slot, run] += x * v[column, run]
        errors[slot, 0] += alone
        for run in range(n_runs):
            product = size[run] * (errors[slot, run] - v_mean[run]) + along[run] * (row_mean[row] - mean_squares)
            errors[slot, run] = Y[row, target[run]] - product - b[run]

    def add_squared_errors(data: tuple, totals: np.ndarray) -> None:
        for row in range(len(data[1])):
            if not is_set(stop):
                find_error(data, row, 0)
                for run in range(n_runs):
                    totals[run] += errors[0, run] ** 2

    values, columns, starts, row_mean = train[0]
    last = orders.shape[1] - 1
    for epoch in range(len(orders)):
        for first in range(0, orders.shape[1], batch_size):
            if is_set(stop):
                return scores
            rows = orders[epoch, first : first + batch_size]
            for slot in range(len(rows)):
                far, near = min(first + slot + 2 * _AHEAD, last), min(first + slot + _AHEAD, last)
                prefetch(starts, orders[epoch, far])
                coming = orders[epoch, near]
                prefetch(row_mean, coming)
                prefetch(train[1], coming * train[1].shape[1])
                for offset in range(starts[coming], min(starts[coming + 1], starts[coming] + _PREFETCHED), 8):
                    prefetch(values, offset)
                    prefetch(columns, offset)
                find_error(train, rows[slot], slot)
            for run in range(n_runs):
                size[run] *= keep[run]
                along[run] *= keep[run]
                if not _SIZE_RANGE[0] < abs(size[run]) < _SIZE_RANGE[1]:
                    for column in range(n_features):
                        v[column, run] *= size[run]
                    v_mean[run] *= size[run]
                    size[run] = 1.0
            for slot in range(len(rows)):
                for run in range(n_runs):
                    step = errors[slot, run] * (lr[run] / len(rows))
                    b[run] += step
                    along[run] -= step
                    errors[slot, run] = step / size[run]
                    v_mean[run] += errors[slot, run] * row_mean[rows[slot]]
                for cell in range(np.uintp(starts[rows[slot]]), np.uintp(starts[rows[slot] + 1])):
                    place, x = np.uintp(columns[cell]), values[cell]
                    if n_runs == 1:
                        v[place, 0] += x * errors[slot, 0]
                    else:
                        for run in range(n_runs):
                            v[place, run] += x * errors[slot, run]
        if evaluate[epoch]:
            add_squared_errors(train, scores[epoch, 0])
            add_squared_errors(valid, scores[epoch, 1])
            for column in range(n_features):
                for run in range(n_runs):
                    scores[epoch, 2, run] += (size[run] * v[column, run] + along[run] * mean[column]) ** 2

    for column in range(n_features):
        for run in range(n_runs):
            coef[run, column] = size[run] * v[column, run] + along[run] * mean[column]
    for run in range(n_runs):
        bias[run] = b[run]
    return scores

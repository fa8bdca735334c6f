"""The training loop for CSR rows, in time that follows their filled cells.

Decay and centring touch every weight, so both are kept aside as one number for each run. With rows x already
scaled and m their mean, a run's weights are w = size·v + along·m, and only v is updated cell by cell.
"""

import numpy as np

from weightdecay.sgd.kernel import compiled
from weightdecay.sgd.simd import is_set

_SIZE_RANGE = 1e-60, 1e60  # outside this, and at 0 above all, `size` is multiplied into v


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
    """As the dense kernel's, with each X as (data, indices, indptr)."""
    n_runs, n_features = coef.shape
    factor = shift_and_factor[1].astype(np.float64)
    mean = shift_and_factor[0] * factor
    v, b = np.zeros((n_features, n_runs)), bias.astype(np.float64)
    size, along, v_mean = np.ones(n_runs), np.zeros(n_runs), np.zeros(n_runs)  # the last is m·v
    mean_squares = 0.0
    for column in range(n_features):
        mean_squares += mean[column] ** 2
        for run in range(n_runs):
            v[column, run] = coef[run, column]
            v_mean[run] += mean[column] * v[column, run]
    errors, row_mean = np.zeros((batch_size, n_runs)), np.zeros(batch_size)
    scores = np.zeros((len(orders), 3, n_runs))

    def find_error(data: tuple, row: int, slot: int) -> None:
        (values, columns, starts), Y = data
        along_mean, alone = 0.0, 0.0
        for run in range(n_runs):
            errors[slot, run] = 0.0
        for cell in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column = np.uintp(columns[cell])
            x = values[cell] * factor[column]
            along_mean += x * mean[column]
            if n_runs == 1:  # a loop of one turn costs more than its work
                alone += x * v[column, 0]
            else:
                for run in range(n_runs):
                    errors[slot, run] += x * v[column, run]
        errors[slot, 0] += alone
        row_mean[slot] = along_mean
        for run in range(n_runs):
            product = size[run] * (errors[slot, run] - v_mean[run]) + along[run] * (row_mean[slot] - mean_squares)
            errors[slot, run] = Y[row, target[run]] - product - b[run]

    def add_squared_errors(data: tuple, totals: np.ndarray) -> None:
        for row in range(len(data[1])):
            if not is_set(stop):
                find_error(data, row, 0)
                for run in range(n_runs):
                    totals[run] += errors[0, run] ** 2

    values, columns, starts = train[0]
    for epoch in range(len(orders)):
        for first in range(0, orders.shape[1], batch_size):
            if is_set(stop):
                return scores
            rows = orders[epoch, first : first + batch_size]
            for slot in range(len(rows)):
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
                    v_mean[run] += errors[slot, run] * row_mean[slot]
                for cell in range(np.uintp(starts[rows[slot]]), np.uintp(starts[rows[slot] + 1])):
                    place = np.uintp(columns[cell])
                    x = values[cell] * factor[place]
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

"""Literal refits: slow, plain, and independent of the engine."""

import re
from contextlib import contextmanager
from decimal import Decimal, getcontext

import numpy as np
import pytest

from weightdecay.base.errors import InputError
from weightdecay.cli.flags import with_flags

getcontext().prec = 130
_exact = np.frompyfunc(lambda value: Decimal(float(value)), 1, 1)


def scales(X, w):
    variance = w @ (X - w @ X / w.sum()) ** 2 / w.sum()
    constant = [len(set(column)) == 1 for column in X[w > 0].T]
    return np.array([1 if same else np.sqrt(value) for value, same in zip(variance, constant, strict=True)])


def _solve(matrix, right):
    """Gauss-Jordan elimination of a positive definite matrix, in the arrays' own arithmetic."""
    joined = np.hstack([matrix, right])
    for k in range(len(matrix)):
        row = joined[k, k:] / joined[k, k]
        joined[:, k:] -= np.outer(joined[:, k], row)
        joined[k, k:] = row
    return joined[:, len(matrix) :]


def ridge(X, Y, w, alpha, scale, fit_intercept):
    """Coefficients (p, T) and intercepts. Arrays of decimals are solved in 130 digits."""
    x_mean, y_mean = (w @ M / w.sum() * fit_intercept for M in (X, Y))
    A, B = (X - x_mean) / scale * np.sqrt(w)[:, None], (Y - y_mean) * np.sqrt(w)[:, None]
    n, p = A.shape
    if X.dtype != object:
        stacked = np.vstack([A, alpha**0.5 * np.eye(p)]), np.vstack([B, np.zeros((p, B.shape[1]))])
        coef = np.linalg.lstsq(*stacked, rcond=1e-11)[0]
    else:
        alpha = alpha or Decimal("1e-60")  # the minimum-norm solution is the limit of small penalties
        if p <= n:
            coef = _solve(A.T @ A + np.diag([alpha] * p), A.T @ B)
        else:
            coef = A.T @ _solve(A @ A.T + np.diag([alpha] * n), B)
    coef = coef / scale[:, None]
    return coef, y_mean - x_mean @ coef


def refits(X, y, decays, splits=None, weights=None, standardize=False, fit_intercept=True, precise=False):
    """Pooled held-out MSE (A, T), and the final coefficients (A, T, p). No `splits` means leave-one-out."""
    n = len(X)
    X, Y, w = (
        np.asarray(X, float),
        np.asarray(y, float).reshape(n, -1),
        np.ones(n) if weights is None else weights,
    )
    if precise:
        X, Y, w = _exact(X), _exact(Y), _exact(w)
    overall = scales(X, w) if standardize else np.ones(X.shape[1], int)
    pairs = [(np.delete(np.arange(n), i), np.array([i])) for i in range(n)] if splits is None else list(splits)
    losses, coefs = [], []
    for decay in decays:
        alpha, total = (_exact if precise else float)(decay) * w.sum(), 0
        for train, test in pairs:
            scale = scales(X[train], w[train]) if standardize and splits is not None else overall
            coef, intercept = ridge(X[train], Y[train], w[train], alpha, scale, fit_intercept)
            total = total + w[test] @ (X[test] @ coef + intercept - Y[test]) ** 2
        losses.append(total / sum(w[test].sum() for _, test in pairs))
        coefs.append(ridge(X, Y, w, alpha, overall, fit_intercept)[0].T)
    return np.array(losses, float), np.array(coefs, float)


def problem(n, p, n_targets=None, seed=0, noise=0.5):
    """Correlated features with their own means and spreads."""
    rng = np.random.default_rng(seed)
    X = (rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))) * rng.uniform(0.5, 3, p) + rng.normal(size=p)
    Y = X @ rng.normal(size=(p, n_targets or 1)) / p**0.5 + 2 + noise * rng.normal(size=(n, n_targets or 1))
    return X, Y if n_targets else Y[:, 0]


D = np.array([[0.0], [1], [2], [3]]), np.array([1.0, 3, 2, 6])


def houses(n=120, seed=0):
    """A table with every kind of column."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "area": rng.uniform(400, 2500, n).round(2),
            "rooms": rng.integers(1, 7, n),
            "town": rng.choice(["North", "South", "East End"], n),
            "garden": rng.choice(["yes", "no"], n),
            "sold": (pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), "D")).strftime("%Y-%m-%d"),
        }
    )
    value = 0.1 * frame.area + 8 * frame.rooms + 40 * (frame.town == "North") + 15 * (frame.garden == "yes")
    return frame.assign(price=(value + rng.normal(0, 12, n)).round(1))


@contextmanager
def refused(pattern):
    """Expects bad input, whose message matches as the command would print it."""
    with pytest.raises(InputError) as caught:
        yield caught
    assert "--" not in str(caught.value)
    assert re.search(pattern, with_flags(str(caught.value))), caught.value

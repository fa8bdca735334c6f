"""Inputs on which the normal equations fail. Each edits X, y or the weights in place."""

import numpy as np


def huge_column(X, y, w):
    X[:, 1] *= 1e8


def graded_columns(X, y, w):
    X *= 10.0 ** np.resize([6, -6, 0, 3, -3], X.shape[1])


def timestamps(X, y, w):
    X[:, 0] = 1.7e9 + 100 * X[:, 0]


def close_columns(X, y, w):
    X[:, 1] = X[:, 0] + 1e-7 * X[:, 1]


def duplicate_column(X, y, w):
    X[:, 1] = X[:, 0]


def duplicate_row(X, y, w):
    X[1] = X[0]


def close_rows(X, y, w):
    X[1] = X[0] + 1e-7 * X[1]


def constant_column(X, y, w):
    X[:, 2] = 0.1


def level_seen_once(X, y, w):
    X[:, :3] = np.eye(3)[np.r_[0, 1 + np.arange(len(X) - 1) % 2]]


def heavy_row(X, y, w):
    w[3] = 1e12


def two_heavy_rows(X, y, w):
    w[[3, 8]] = 1e12, 1e10


def weightless_rows(X, y, w):
    w[[0, 5]] = 0


def tiny_noise(X, y, w):
    y[:] = X.sum(axis=1, keepdims=True) + 1e-8 * np.random.default_rng(5).normal(size=y.shape)


def huge_cell(X, y, w):
    X[4, 2] = 1e9


def huge_level_seen_once(X, y, w):
    X[:, :2] = np.eye(len(X))[:, :2] * [1, 1e8]


def sentinel_cell(X, y, w):
    X[4, 2] = 1e13


def float32_spectra(X, y, w):
    peaks = np.exp(-((np.linspace(0, 1, X.shape[1]) - np.array([[0.2], [0.5], [0.8]])) ** 2) / 0.1)
    X[:] = (X[:, :3] @ peaks + 1e-5 * X).astype(np.float32)


def unchanged(X, y, w):
    pass


EDITS = [value for name, value in list(globals().items()) if callable(value)]


def hard_input(edit, shape, n_targets=1, weighted=False, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape)
    y = X.sum(axis=1, keepdims=True) + 0.1 * rng.normal(size=(len(X), n_targets))
    w = rng.uniform(0.5, 2, len(X)) if weighted else np.ones(len(X))
    edit(X, y, w)
    return X, y, None if (w == 1).all() else w

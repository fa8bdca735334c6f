"""`feature_groups` against himalaya's default random search, with five folds on both sides, scored on new rows."""

import time
import warnings

import numpy as np
from himalaya.kernel_ridge import MultipleKernelRidgeCV
from himalaya.ridge import GroupRidgeCV
from timing import duration, header, ratio, row, wanted

from weightdecay import sweep_exact

N_GROUPS, N_NEW = 4, 2000
SHAPES = [(500, 100, 1), (5000, 400, 1), (500, 4000, 1), (1000, 200, 1000), (400, 3000, 1000)]


def problem(n_rows, n_features, n_targets):
    """Correlated columns, and for each target its own shares of the signal."""
    rng, n_all = np.random.default_rng(1), n_rows + N_NEW
    groups = np.arange(n_features) * N_GROUPS // n_features
    X = rng.normal(size=(n_all, n_features)) + rng.normal(size=(n_all, 20)) @ rng.normal(size=(20, n_features)) / 4
    X = (X - X[:n_rows].mean(axis=0)) / X[:n_rows].std(axis=0)
    shares = rng.dirichlet([0.3] * N_GROUPS, n_targets).T[groups]
    Y = X @ (rng.normal(size=shares.shape) * np.sqrt(8 * shares / n_features)) + rng.normal(size=(n_all, n_targets))
    return X[:n_rows], Y[:n_rows], X[n_rows:], Y[n_rows:], groups


def ours(X, Y, new, groups):
    return sweep_exact(X, Y, feature_groups=groups).model().predict(new)


def himalaya(X, Y, new, groups):
    """Its default of one alpha can't suit every scale, so it gets a range, as in its tutorials."""
    options = {"solver_params": {"alphas": np.logspace(0, 5, 11), "progress_bar": False}, "cv": 5, "random_state": 0}
    if len(X) > X.shape[1]:
        return GroupRidgeCV(groups=groups, fit_intercept=True, **options).fit(X, Y).predict(new)
    parts = [groups == group for group in range(N_GROUPS)]
    kernels, new_kernels = (np.stack([rows[:, own] @ X[:, own].T for own in parts]) for rows in (X, new))
    return (
        MultipleKernelRidgeCV(kernels="precomputed", fit_intercept=True, **options).fit(kernels, Y).predict(new_kernels)
    )


def measured(fit, X, Y, new, truth, groups):
    start = time.perf_counter()
    predictions = fit(X, Y, new, groups)
    return time.perf_counter() - start, ((predictions - truth) ** 2).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    measured(ours, *problem(50, 8, 1))
    header("Rows × features × targets", "Ours", "Faster than himalaya", "Loss over himalaya's")
    for shape in SHAPES:
        if wanted(label := " × ".join(f"{size:,}" for size in shape)):
            data = problem(*shape)
            (seconds, loss), (their_seconds, their_loss) = measured(ours, *data), measured(himalaya, *data)
            row(label, duration(seconds), ratio(their_seconds, seconds), f"{loss / their_loss:.3f}")

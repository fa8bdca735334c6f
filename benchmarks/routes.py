"""What each route of the exact engine buys: the same sweep with it, and with the routes that would take its place."""

from functools import partial
from unittest.mock import patch

import numpy as np
from timing import best_time, duration, header, ratio, row, wanted

from weightdecay import sweep_exact
from weightdecay.engines.ridge.routes.choice import only

WIDE = ("dominant columns", "kernel", "rotated QR")
CASES = [  # the route, the work, a factor for the first column or two close rows, and the routes without it
    ("Gram", (200_000, 100), {}, 1, ("QR",)),
    ("shared kernel", (500, 30_000), {"cv": 5, "standardize": False}, 1, WIDE),
    ("tridiagonal", (2000, 2000), {"cv": 5}, 1, WIDE),
    ("dominant columns", (500, 10_000), {"standardize": False}, 1e8, ("kernel", "rotated QR")),
    ("kernel", (500, 10_000), {}, 1, ("rotated QR",)),
    ("near copies", (500, 10_000), {"decays": None}, "close", ("rotated QR",)),
    ("Cholesky", (1000, 1100), {"decays": [1e-3, 1e-2, 0.1]}, 1, WIDE),
]


def compare(name, shape, options, factor, others):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    y = X[:, :10].sum(axis=1) + rng.standard_normal(len(X))
    if factor == "close":
        X[1] = X[0] + 1e-7 * X[1]
    else:
        X[:, 0] *= factor

    def sweep():
        return sweep_exact(X, y, **{"decays": np.geomspace(1e-4, 1e2, 100)} | options)

    with_it, found = best_time(sweep)
    with only(*others):
        without, expected = best_time(sweep)
    np.testing.assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-6)
    work = f"{shape[0]:,} × {shape[1]:,}, {found.settings['validation']}"
    row(name, work, duration(without), duration(with_it), ratio(without, with_it))


def small_folds(n_rows, n_features, n_groups):
    """Leaving each group out: by refits, in closed form, and beside leaving out each row."""
    rng = np.random.default_rng(0)
    X, groups = rng.standard_normal((n_rows, n_features)), rng.permutation(n_rows) % n_groups
    sweep = partial(sweep_exact, X, X[:, :10].sum(axis=1) + rng.standard_normal(n_rows), cv="loo")
    (with_it, found), (by_rows, _) = best_time(partial(sweep, groups=groups)), best_time(sweep)
    with patch("weightdecay.engines.ridge.solver.score_small_folds", return_value={}):
        without, expected = best_time(partial(sweep, groups=groups))
    np.testing.assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-6)
    work = f"{n_rows:,} × {n_features}, {n_groups:,} groups; {ratio(with_it, by_rows)} the time of leave-one-out"
    row("small folds", work, duration(without), duration(with_it), ratio(without, with_it))


if __name__ == "__main__":
    header("Route", "Work", "Without it", "With it", "Ratio")
    for case in CASES:
        if wanted(case[0]):
            compare(*case)
    if wanted("small folds"):
        small_folds(10_000, 210, 2000)

"""`sweep_exact` and `RidgeCV` against every peer that is installed: 100 strengths, float64, no standardizing.

Optional peers: `pip install fastridge himalaya`, `pip install --no-deps adelie`, and R with glmnet.
Each returns its held-out MSE at the alpha that it chose, which must agree with ours.
"""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import linear_model
from sklearn.model_selection import KFold
from timing import best_time, duration, header, ratio, row, wanted, with_deadline

from weightdecay import RidgeCV, sweep_exact
from weightdecay.base.threads import thread_count

SHAPES = [  # rows, features, targets, and the targets for leave-one-out and for folds
    (442, 10, 1, 8, 20),
    (500_000, 50, 1, 60, 40),
    (50_000, 500, 1, 25, 40),
    (2_000, 2_000, 1, 3, 5),
    (1_000, 50_000, 1, 4, 4),
    (5_000, 500, 200, 3, 30),
]
LONGEST = 45  # seconds that a peer may take


def make(n, p, n_targets):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    Y = X @ rng.standard_normal((p, n_targets)) / p**0.5 + rng.standard_normal((n, n_targets))
    return X, Y[:, 0] if n_targets == 1 else Y, n * np.geomspace(1e-4, 1e2, 100)


def scikit_learn(X, y, alphas, **options):
    return best_time(lambda: -linear_model.RidgeCV(alphas, **options).fit(X, y).best_score_)


def fastridge(X, y, alphas):
    from fastridge import RidgeLOOCV

    def fit():
        model = RidgeLOOCV(alphas, normalize=False).fit(X, y)
        return np.atleast_2d(model.loo_mse_).mean(axis=0).min()

    return best_time(fit)


def himalaya(X, y, alphas):
    from himalaya import kernel_ridge, ridge

    kind = kernel_ridge.KernelRidgeCV if X.shape[1] >= len(X) else ridge.RidgeCV
    model = kind(alphas, fit_intercept=True, cv=KFold(5), solver_params={"local_alpha": False})
    return best_time(lambda: -np.mean(model.fit(X, y).cv_scores_))


def adelie(X, y, alphas):
    import adelie as ad

    def path(X, target):
        options = {"alpha": 0, "early_exit": False, "progress_bar": False, "n_threads": thread_count()}
        return ad.grpnet(X, ad.glm.gaussian(target.copy()), lmda_path=alphas[::-1] / len(X), **options)

    def fit():
        Y, squares = y.reshape(len(y), -1), 0
        for train, test in KFold(5).split(X):
            rows = np.asfortranarray(X[train])
            for target in Y.T:
                state = path(rows, target[train])
                predictions = state.betas.toarray() @ X[test].T + state.intercepts[:, None]
                squares += ((predictions - target[test]) ** 2).sum(axis=1)
        rows = np.asfortranarray(X)
        for target in Y.T:
            path(rows, target)
        return squares.min() / Y.size

    return best_time(fit)


def glmnet(X, y, alphas, folder):
    for name, array in {"X": X, "Y": y, "alphas": alphas}.items():
        array.tofile(Path(folder, name))
    command = [
        "Rscript",
        Path(__file__).with_name("glmnet.R"),
        folder,
        *map(str, (*X.shape, y.size // len(y))),
    ]
    seconds, *losses = map(float, subprocess.check_output(command).split())
    return seconds, min(losses)


def peers(n, p, folds, folder):
    if not folds:
        found = {f"scikit-learn ({mode})": partial(scikit_learn, gcv_mode=mode) for mode in ("eigen", "svd")}
        return found | ({"fastridge": fastridge} if importlib.util.find_spec("fastridge") else {})
    found = {"himalaya": himalaya} if importlib.util.find_spec("himalaya") and n <= 10_000 else {}
    found |= {"glmnet": partial(glmnet, folder=folder)} if shutil.which("Rscript") else {}
    found |= {"adelie": adelie} if importlib.util.find_spec("adelie") else {}
    return found | {"scikit-learn": partial(scikit_learn, cv=5, scoring="neg_mean_squared_error")}


def compare(label, n, p, n_targets, folds, target):
    X, y, alphas = make(n, p, n_targets)
    cv = KFold(5) if folds else None
    sweep_time, sweep = best_time(lambda: sweep_exact(X, y, decays=alphas / n, cv=cv, standardize=False), 4)
    estimator_time, _ = best_time(lambda: RidgeCV(alphas, cv=5 if folds else None).fit(X, y), 4)
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, peer in peers(n, p, folds, folder).items():
            result = with_deadline(partial(peer, X, y, alphas), min([LONGEST, *(5 + t for t in times.values())]))
            error = np.nan if result is None else abs(result[1] / sweep.valid_loss.min() - 1)
            print(f"{label}: {name} took {result and result[0]}, and differs by {error:.0e}", file=sys.stderr)
            if error < 0.02:
                times[name] = result[0]
    name = min(times, key=times.get, default="none in time")
    best = times.get(name, LONGEST)
    ours = (f"{duration(t)}, {ratio(best, t)}" for t in (sweep_time, estimator_time))
    row(label, name, duration(best), *ours, f"{target}×")


def variations(label, n, p):
    """Leave-one-out under the other settings, against scikit-learn's default on the same input."""
    X, y, alphas = make(n, p, 1)
    weights = np.random.default_rng(1).uniform(0.5, 2, n)
    graded, repeated, close = X.copy(), X.copy(), X.copy()
    close[:, 1] = close[:, 0] + 1e-7 * close[:, 1]
    close[1] = close[0] + 1e-7 * close[1]
    graded[:, 0] *= 1e8
    repeated[:, 1] = repeated[:, 0]
    repeated[1] = repeated[0]
    cells = []
    for data, options in (
        (X, {}),
        (X, {"sample_weight": weights}),
        (repeated, {}),
        (graded, {"standardize": False}),
        (close, {}),
        (close, {"decays": alphas / n, "standardize": False}),
    ):
        ours, sweep = best_time(partial(sweep_exact, data, y, **options))
        peer, _ = best_time(partial(linear_model.RidgeCV(alphas).fit, data, y, options.get("sample_weight")))
        cells.append(f"{duration(ours)}, {ratio(peer, ours)}" + " (careful)" * ("careful" in sweep.settings["route"]))
    row(label, *cells)


def against_the_limit(n, p):
    """The arithmetic that leave-one-out needs, at the speed of a large matrix product, and one eigendecomposition."""
    (X, y, alphas), square, rank = make(n, p, 1), np.random.default_rng(0).random((3000, 3000)), min(n, p)
    speed = 3000**3 / best_time(lambda: square @ square.copy())[0]  # multiply-adds a second
    gram = X.T @ X if n > p else X @ X.T
    products = n * p * rank / 2 + (n * p * rank if n > p else 0) + 2 * n * rank * len(alphas)
    limit = products / speed + best_time(lambda: np.linalg.eigh(gram))[0]
    ours, _ = best_time(lambda: sweep_exact(X, y, decays=alphas / n, standardize=False), 4)
    row(f"{n:,} × {p:,}", f"{2e-9 * speed:.0f} GFLOP/s", duration(limit), duration(ours), f"{limit / ours:.0%}")


if __name__ == "__main__":
    header("Leave-one-out", "The machine", "The limit", "Ours", "Share")
    for n, p, *_ in SHAPES[1:5]:
        if wanted("limit"):
            against_the_limit(n, p)
    print()
    header("Work", "Fastest peer", "Its time", "`sweep_exact`", "`RidgeCV`", "Target")
    for folds in (False, True):
        for n, p, n_targets, *targets in SHAPES:
            shape = f"{n:,} × {p:,}" + f" × {n_targets}" * (n_targets > 1)
            if wanted(label := f"{shape}, {'5 folds' if folds else 'leave-one-out'}"):
                compare(label, n, p, n_targets, folds, targets[folds])
    print()
    header(
        "Variations",
        "Defaults",
        "Weights",
        "A repeated row and column",
        "One column × 1e8",
        "Near copies",
        "At its alphas",
    )
    for n, p in ((500_000, 50), (50_000, 500), (2_000, 2_000), (1_000, 50_000), (7_919, 131), (313, 4_099)):
        if wanted(label := f"{n:,} × {p:,}, variations"):
            variations(label.removesuffix(", variations"), n, p)

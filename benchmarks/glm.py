"""`sweep_glm` at 30 strengths, against the fastest peer whose model is within 0.1% of the optimum.

Peers are used where they are installed: glum, R's glmnet, and bbai in the interpreter that BBAI_PYTHON names.
"""

import importlib.util
import os
import shutil
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_softmax, xlogy
from sklearn import datasets, linear_model
from sklearn.preprocessing import scale
from timing import best_time, duration, header, ratio, row, wanted, with_deadline

from weightdecay import LogisticRegressionCV, sweep_glm

DECAYS = np.geomspace(10, 1e-5, 30)
DATA = Path(__file__).parents[2] / "shared/data"
LONGEST = 240  # seconds for a peer

BBAI = """
import sys, time, numpy as np, bbai.glm
X, y = np.load(sys.argv[1] + "/X.npy"), np.load(sys.argv[1] + "/y.npy")
model, times = bbai.glm.LogisticRegression(), []
while sum(times) < 2:
    start = time.perf_counter()
    model.fit(X, y)
    times.append(time.perf_counter() - start)
print(min(times), 1 / (len(y) * model.C_), *np.column_stack([model.coef_, model.intercept_]).ravel())
"""


def generated(n, p, n_classes=2):
    """Correlated features. With no classes, the target is a count."""
    rng, rank = np.random.default_rng(0), min(p, 10)
    X = scale(rng.standard_normal((n, p)) + rng.standard_normal((n, rank)) @ rng.normal(0, 0.7 / rank**0.5, (rank, p)))
    eta = X @ rng.standard_normal((p, max(n_classes, 1)))
    eta /= eta.std()
    return X, (1.5 * eta + rng.gumbel(size=eta.shape)).argmax(axis=1) if n_classes else rng.poisson(
        np.exp(eta[:, 0] / 2)
    )


def cancer():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return scale(X), y


def table(name, target, **options):
    frame = pd.read_csv(DATA / name, **options)
    X = pd.get_dummies(frame.drop(columns=target)).to_numpy(float)
    return np.ascontiguousarray(scale(X)), pd.factorize(frame[target])[0]


def text(n=100_000, p=1_000_000, words=60):
    """Words by Zipf's law, in rows of length 1."""
    rng = np.random.default_rng(0)
    cells = np.arange(n, dtype=np.int32).repeat(words), (p ** rng.random(n * words)).astype(np.int32) - 1
    X = sparse.csr_array((np.ones(n * words), cells), (n, p))
    X.data[:] = words**-0.5
    return X, (3 * scale(X @ rng.standard_normal(p)) + rng.logistic(size=n) > 0).astype(int)


def scikit_learn(X, y, family, kind=linear_model.LogisticRegressionCV, **options):
    model = kind(alphas=len(y) * DECAYS, scoring="neg_log_loss", max_iter=1000, **options)
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.arange(20.0)[:, None], np.arange(20) % 2)  # starts the workers
        seconds, _ = best_time(lambda: model.fit(X, y))
    return seconds, model.alpha_ / len(y), np.column_stack([model.coef_, model.intercept_])


def glum(X, y, family):
    from glum import GeneralizedLinearRegressorCV

    name = "binomial" if family == "logistic" else family
    model = GeneralizedLinearRegressorCV(family=name, alphas=DECAYS, cv=5, n_jobs=2)
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = best_time(lambda: model.fit(X, y))
    return seconds, model.alpha_, np.append(model.coef_, model.intercept_)[None]


def in_process(command, X, y, family):
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "X"), X)
        np.save(Path(folder, "y"), y)
        name = family if family != "logistic" else "binomial" if y.max() == 1 else "multinomial"
        printed = subprocess.check_output([*command, folder, *map(str, X.shape), name], stderr=subprocess.DEVNULL)
    seconds, decay, *theta = map(float, printed.split())
    return seconds, decay, np.reshape(theta, (-1, X.shape[1] + 1))


def peers(X, y, family):
    found, is_binary, is_dense = {}, family == "logistic" and y.max() == 1, not sparse.issparse(X)
    if family == "logistic":
        solvers = ["lbfgs", "newton-cg"] + ["newton-cholesky"] * int((y.max() + 1) * X.shape[1] < 2000)
        for solver in solvers if is_dense else ["liblinear", *solvers]:
            found[f"scikit-learn ({solver})"] = partial(scikit_learn, solver=solver, n_jobs=2)
    if shutil.which("Rscript") and is_dense:
        found["glmnet"] = partial(in_process, ["Rscript", Path(__file__).with_name("glm.R")])
    if importlib.util.find_spec("glum") and X.shape[1] < 2000 and (is_binary or family != "logistic"):
        found["glum"] = glum
    if "BBAI_PYTHON" in os.environ and is_binary and is_dense and X.shape[1] < 2000:
        found["bbai"] = partial(in_process, [os.environ["BBAI_PYTHON"], "-c", BBAI])
    return found


def objective(X, y, family, decay, theta):
    eta = X @ theta[:, :-1].T + theta[:, -1]
    if family == "poisson":
        losses = np.exp(eta[:, 0]) - y - y * eta[:, 0] + xlogy(y, y)
    else:
        eta = eta if eta.shape[1] > 1 else np.hstack([0 * eta, eta])
        losses = -log_softmax(eta, axis=1)[np.arange(len(y)), y]
    return losses.mean() + decay * (theta[:, :-1] ** 2).sum() / 2


def is_optimal(X, y, family, decay, theta):
    best = sweep_glm(X, y, family=family, decays=[decay], valid=(X[:9], y[:9]), standardize=False).model()
    optimum = np.column_stack([np.atleast_2d(best.coef), np.atleast_1d(best.intercept)])
    return objective(X, y, family, decay, theta) <= 1.001 * objective(X, y, family, decay, optimum)


def compare(label, make, target, family="logistic"):
    X, y = make()

    def ours(cv):
        return best_time(lambda: sweep_glm(X, y, family=family, decays=DECAYS, cv=cv, standardize=False), 3)

    default, sweep = ours(None)  # first, since a peer that was stopped leaves processes winding down
    in_folds = ours(5)[0] if sweep.settings["validation"] == "leave-one-out" else None
    times = {}
    for name, peer in peers(X, y, family).items():
        found = with_deadline(partial(peer, X, y, family), min(times.values(), default=LONGEST) + 7)
        if found and is_optimal(X, y, family, *found[1:]):
            times[name] = found[0]
    bbai = times.pop("bbai", None)  # it gives one strength and no curve, so it stands apart
    name, theirs = min(times.items(), key=lambda item: item[1], default=("none in time", LONGEST))

    in_folds_ratio = ratio(theirs, in_folds) if in_folds else ""
    has_drop_in = family == "logistic" and not sparse.issparse(X)
    drop_in = ratio(theirs, scikit_learn(X, y, family, LogisticRegressionCV)[0]) if has_drop_in else ""
    cells = name, duration(theirs), duration(default), ratio(theirs, default), target, in_folds_ratio, drop_in
    row(label, *cells, ratio(bbai, default) if bbai else "")


CASES = [
    ("569 × 30", cancer, "10×"),
    ("Adult, 32,561 × 108", partial(table, "adult-train.csv", 14, header=None), "8×"),
    ("200,000 × 50", partial(generated, 200_000, 50), "15×"),
    ("10,000 × 500", partial(generated, 10_000, 500), "8×"),
    ("300 × 20,000", partial(generated, 300, 20_000), "40×"),
    ("Poisson, 200,000 × 50", partial(generated, 200_000, 50, 0), "25×", "poisson"),
    ("10,000 × 384, 20 classes", partial(generated, 10_000, 384, 20), "15×"),
    ("Letters, 26 classes", partial(table, "letterdata.csv", "letter"), "8×"),
    ("Sparse text, 100,000 × 1,000,000", text, "3×"),
    ("5,000 × 128, 100 classes", partial(generated, 5000, 128, 100), "3×"),
    ("2,003 × 173", partial(generated, 2003, 173), "2×"),
    ("1,499 × 3,001, 3 classes", partial(generated, 1499, 3001, 3), "2×"),
]

if __name__ == "__main__":
    header("Work", "Fastest peer", "Its time", "Ours", "Ratio", "Target", "With `cv=5`", "Drop-in", "Against bbai")
    for case in CASES:
        if wanted(case[0]) and (DATA.exists() or not case[0].startswith(("Adult", "Letters"))):
            compare(*case)

"""Every public call on inputs that it was not tuned to, beside what a user would otherwise run."""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from io import BytesIO
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from exact import make
from matplotlib import pyplot as plt
from scipy import sparse
from sklearn import linear_model
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import best_time, duration, header, ratio, row, wanted

import weightdecay
from weightdecay import RidgeCV, fit_table, plot, report, sweep_exact, sweep_glm, sweep_sgd

matplotlib.use("Agg")
warnings.simplefilter("ignore")  # scikit-learn's, on its changing defaults

FIT_CLASSES = """
import joblib, matplotlib.pyplot as plt, pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv("t.csv")
y = X.pop("y")
model = make_pipeline(StandardScaler(), LogisticRegressionCV(alphas=30, scoring="neg_log_loss")).fit(X, y)
joblib.dump(model, "model.joblib")
plt.semilogx(model[-1].alphas_, model[-1].scores_.mean(axis=(0, 1)))
plt.savefig("curve.png")
"""
PREDICT_CLASSES = """
import joblib, pandas as pd
print(pd.DataFrame(joblib.load("model.joblib").predict_proba(pd.read_csv("t.csv").drop(columns="y"))).to_csv())
"""


def ridge_cases():
    def case(label, X, y, alphas, fit=None, **options):
        calls = [
            lambda kind=kind: kind(alphas, **options).fit(X, y, **fit or {}) for kind in (RidgeCV, linear_model.RidgeCV)
        ]
        if wanted(label := f"`RidgeCV`, {label}"):
            np.testing.assert_allclose(calls[0]().best_score_, calls[1]().best_score_, rtol=1e-4)
        return label, "scikit-learn", *calls

    X, y, alphas = make(20_011, 97, 1)
    few = alphas[::10]
    yield case("20,011 × 97, 10 alphas", X, y, few)
    yield case("the same, float32", X.astype(np.float32), y.astype(np.float32), few)
    yield case("the same, Fortran order", np.asfortranarray(X), y, few)
    yield case("the same, DataFrame", pd.DataFrame(X), pd.Series(y), few)
    yield case("the same, weights", X, y, few, {"sample_weight": 1 + np.arange(len(y)) % 3})
    yield case("the same, no intercept", X, y, few, fit_intercept=False)
    yield case("the same, `store_cv_results`", X, y, few, store_cv_results=True)
    yield case("the same, `scoring`", X, y, few, scoring="neg_mean_absolute_error")
    yield case("the same, groups", X, y, few, cv=list(GroupKFold(5).split(X, groups=np.arange(len(y)) % 211)))
    yield case("20,011 × 97, 1 alpha", X, y, [1.0])
    yield case("200,110 × 97, 3 alphas", *make(200_110, 97, 1)[:2], [0.1, 1, 10])
    yield case("1,009 × 31, 1,000 alphas", *make(1009, 31, 1)[:2], np.geomspace(1e-2, 1e5, 1000))
    yield case("53 × 7, 3 alphas", *make(53, 7, 1)[:2], [0.1, 1, 10])
    yield case("701 × 59 × 3,001 targets, 10 alphas", *make(701, 59, 3001)[:2], few)
    for n, p in (400, 12), (350, 4500), (313, 4099), (300, 300), (997, 1009), (2000, 2000), (3000, 600):
        yield case(f"{n:,} × {p:,}, 3 alphas", *make(n, p, 1)[:2], [0.1, 1, 10])

    models = RidgeCV().fit(X, y), linear_model.RidgeCV().fit(X, y)
    yield "`RidgeCV.predict`, 20,011 × 97", "scikit-learn", *(lambda model=model: model.predict(X) for model in models)
    linear = sweep_exact(X, y).model()
    yield "`model().predict`, one row", "scikit-learn", lambda: linear.predict(X[:1]), lambda: models[1].predict(X[:1])


def class_cases(folder):
    """With the estimators' defaults: three alphas, or ten values of C in five folds."""
    for n, p, n_classes in (211, 9, 2), (7919, 61, 2), (3001, 43, 5), (151, 2003, 2):
        X, Y, _ = make(n, p, n_classes)
        y, shape = Y.argmax(axis=1), f"{n:,} × {p:,}, {n_classes} classes"
        for name in "LogisticRegressionCV", "RidgeClassifierCV":
            calls = (partial(getattr(library, name)().fit, X, y) for library in (weightdecay, linear_model))
            yield f"`{name}`, {shape}", "scikit-learn", *calls
        pipeline = make_pipeline(StandardScaler(), linear_model.LogisticRegressionCV(alphas=30, scoring="neg_log_loss"))
        frame, peer = pd.DataFrame(X).add_prefix("x").assign(y=np.array(list("abcde"))[y]), partial(pipeline.fit, X, y)
        yield f"`sweep_glm`, {shape}", "a pipeline", partial(sweep_glm, X, y), peer
        yield f"`fit_table`, {shape}", "a pipeline", partial(fit_table, frame, "y"), peer

    def process(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], cwd=folder, check=True, capture_output=True)

    X, y, _ = make(7919, 23, 1)
    pd.DataFrame(X).add_prefix("x").assign(y=np.where(y > 0, "yes", "no")).to_csv(folder / "t.csv", index=False)
    ours = process("-m", "weightdecay", "fit", "t.csv", "--target", "y", "--out", "run")
    yield "A new process: `fit` on classes, 7,919 × 23", "a script", ours, process("-c", FIT_CLASSES)
    ours = process("-m", "weightdecay", "predict", "run", "t.csv")
    yield "A new process: `predict` on classes", "a script", ours, process("-c", PREDICT_CLASSES)


def sgd_cases():
    def peer(X, y, decays, **scaling):
        for decay in decays:
            sgd = linear_model.SGDRegressor(alpha=decay, max_iter=10, tol=None)
            make_pipeline(StandardScaler(**scaling), sgd).fit(X, y)

    X, y, _ = make(20_011, 97, 1)
    thin = sparse.random_array((20_011, 30_011), density=0.001, format="csr", rng=0)
    for label, data, decays, scaling in (
        ("20,011 × 97, 1 strength", X, [0.01], {}),
        ("the same, DataFrame, 8 strengths", pd.DataFrame(X), np.geomspace(1e-4, 1, 8), {}),
        ("sparse 20,011 × 30,011, 1 strength", thin, [0.01], {"with_mean": False}),
        ("the same, 8 strengths", thin, np.geomspace(1e-4, 1, 8), {"with_mean": False}),
    ):
        yield (
            f"`sweep_sgd` for 10 epochs, {label}",
            "scaler and `SGDRegressor`",
            lambda data=data, decays=decays: sweep_sgd(data, y, decays=decays, epochs=10),
            lambda data=data, decays=decays, scaling=scaling: peer(data, y, decays, **scaling),
        )


def other_cases(folder):
    X, y, alphas = make(20_011, 97, 1)
    sweep, frame = sweep_exact(X, y), pd.DataFrame(X).add_prefix("x").assign(y=y)
    pipeline = make_pipeline(StandardScaler(), linear_model.RidgeCV(alphas))
    yield (
        "`fit_table`, DataFrame",
        "a pipeline",
        lambda: fit_table(frame, "y"),
        lambda: pipeline.fit(frame.iloc[:, :-1], y),
    )
    path = np.array([sweep.model(decay).coef for decay in sweep.decays[1:]])

    def by_hand(extra_panels=0, kind="png"):
        figure, axes = plt.subplots(1, 3 + extra_panels, figsize=(13, 3.3), layout="constrained")
        for ax, values in zip(axes, (sweep.valid_loss[1:], sweep.weight_norm[1:], path), strict=False):
            ax.semilogx(sweep.decays[1:], values)
        for ax in axes[3:]:
            ax.plot(y[:400], y[400:800], ".")
        figure.savefig(BytesIO(), format=kind)
        plt.close("all")

    yield "`plot`, saved", "three plots by hand", lambda: (plot(sweep).savefig(BytesIO()), plt.close("all")), by_hand
    yield "`report`", "five plots by hand", lambda: report(sweep, folder / "r.html"), lambda: by_hand(2, "svg")

    def process(code):
        data = "import numpy as np; X = np.random.default_rng(0).random((500, 20)); y = X[:, 0] ** 2\n"
        return lambda: subprocess.run([sys.executable, "-W", "ignore", "-c", data + code], check=True)

    ridge = process("from sklearn.linear_model import RidgeCV; RidgeCV().fit(X, y)")
    sgd = process("from sklearn.linear_model import SGDRegressor; SGDRegressor().fit(X, y)")
    yield (
        "A new process: `sweep_exact`",
        "scikit-learn",
        process("from weightdecay import sweep_exact as f; f(X, y)"),
        ridge,
    )
    yield (
        "A new process: `RidgeCV`",
        "scikit-learn",
        process("from weightdecay import RidgeCV; RidgeCV().fit(X, y)"),
        ridge,
    )
    logistic = process("from sklearn.linear_model import LogisticRegressionCV as f; f().fit(X, y > 0.3)")
    for name, call in ("sweep_glm", "f(X, y > 0.3)"), ("LogisticRegressionCV", "f().fit(X, y > 0.3)"):
        ours = process(f"from weightdecay import {name} as f; {call}")
        yield f"A new process: `{name}`", "scikit-learn", ours, logistic
    yield "A new process: `sweep_sgd`", "scikit-learn", process("from weightdecay import sweep_sgd as f; f(X, y)"), sgd


if __name__ == "__main__":
    header("Work", "Beside", "Its time", "Ours", "Ratio")
    with tempfile.TemporaryDirectory() as name:
        for cases in (ridge_cases(), class_cases(Path(name)), sgd_cases(), other_cases(Path(name))):
            for label, peer_name, our_call, peer_call in cases:
                if wanted(label):
                    our_call()
                    (ours, _), (peer, _) = best_time(our_call, 0.7), best_time(peer_call, 0.7)
                    row(label, peer_name, duration(peer), duration(ours), ratio(peer, ours))

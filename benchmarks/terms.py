"""`--terms auto` against tuned boosting, InterpretML's EBM and mgcv's bam, on the tables in ../shared/data.

Every model is fitted on the training rows of the same shuffled folds (the first alone above 10,000 rows) and scored on
the others, so our own validation plays no part in the errors. EBM takes minutes a fit, so it gets the first fold only.
Name tables to run only those, "ebm" or "bam" to add that peer (RSCRIPT names R), and "large" for 1,000,000 rows.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold
from timing import duration, header, ratio, row

from weightdecay import fit_table

DATA = Path(__file__).parents[2] / "shared" / "data"
NO_HEADER = {"header": None, "skipinitialspace": True}
TABLES = {  # file, target, columns to drop, and options for pandas
    "concrete": ("concrete.csv", "strength", [], {}),
    "insurance": ("insurance.csv", "charges", [], {}),
    "wines": ("whitewines.csv", "quality", [], {}),
    "abalone": ("abalone.csv", 8, [], NO_HEADER),
    "energy": ("ENB2012_data.xlsx", "Y1", [], {"nrows": 768, "usecols": range(9)}),
    "king-county": ("kc_house_data.csv", "price", ["id"], {"dtype": {"zipcode": str}, "parse_dates": ["date"]}),
    "ames": ("AmesHousing.txt", "SalePrice", ["Order", "PID"], {"sep": "\t"}),
    "diabetes": ("diabetes.data", "Y", [], {"sep": "\t"}),
    "credit": ("credit.csv", "default", [], {}),
    "telco": ("telco.csv", "Churn", ["customerID"], {"na_values": [" "]}),
    "spam": ("Spam.txt", "spam", ["test"], {"sep": None, "engine": "python"}),
    "phoneme": ("phoneme.csv", 5, [], NO_HEADER),
    "adult": ("adult-train.csv", 14, [], NO_HEADER),
}
BOOSTING = {"learning_rate": 0.05, "max_leaf_nodes": 15, "max_iter": 1000, "n_iter_no_change": 30, "random_state": 0}


def load(file, target, dropped, options):
    table = (pd.read_excel if file.endswith("xlsx") else pd.read_csv)(DATA / file, **options).drop(columns=dropped)
    y = table.pop(target)
    for name, column in table.items():
        if column.dtype.kind == "M":
            table[name] = (column - pd.Timestamp(0)).dt.days
        elif column.dtype.kind not in "fiu":
            table[name] = column.fillna("none").astype("category")
    return table.rename(columns=str), pd.factorize(y, sort=True)[0] if y.nunique() == 2 else y.to_numpy(float)


def is_classes(y):
    return y.dtype.kind == "i"


def ours(X, y, new, terms="auto"):
    return fit_table(X.assign(target=y), "target", terms=terms).model.predict(new).iloc[:, -1].to_numpy()


def linear(X, y, new):
    return ours(X, y, new, "linear")


def predicted(model, X, y, new):
    model.fit(X, y)
    return model.predict_proba(new)[:, 1] if is_classes(y) else model.predict(new)


def boosting(X, y, new):
    kind = HistGradientBoostingClassifier if is_classes(y) else HistGradientBoostingRegressor
    return predicted(kind(early_stopping=True, **BOOSTING), X, y, new)


def ebm(X, y, new):
    """On one core. Its bags are independent, so two cores need at least half of this time."""
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    kind = ExplainableBoostingClassifier if is_classes(y) else ExplainableBoostingRegressor
    return predicted(kind(n_jobs=1), X, y, new)


def bam(X, y, new):
    both = pd.concat([X, new]).set_axis([f"x{place}" for place in range(X.shape[1])], axis=1)
    for name, column in both.items():
        both[name] = (
            "level" + column.cat.codes.astype(str) if column.dtype == "category" else column.fillna(column.mean())
        )
    with tempfile.TemporaryDirectory() as folder:
        both.assign(y=np.append(y, np.full(len(new), np.nan))).to_csv(Path(folder, "rows.csv"), index=False)
        script, family = Path(__file__).with_name("bam.R"), "binomial" if is_classes(y) else "gaussian"
        subprocess.run([os.environ.get("RSCRIPT", "Rscript"), script, folder, family], check=True, capture_output=True)
        return np.loadtxt(Path(folder, "predictions.txt"))


def held_out(model, X, y, folds):
    """The error over the first fold and over all, and the median time of a fit."""
    truth, predictions, times = [], [], []
    for train, test in folds:
        start = time.perf_counter()
        predictions.append(model(X.iloc[train], y[train], X.iloc[test]))
        times.append(time.perf_counter() - start)
        truth.append(y[test])
    error = log_loss if is_classes(y) else root_mean_squared_error
    return error(truth[0], predictions[0]), error(np.concatenate(truth), np.concatenate(predictions)), np.median(times)


def tables():
    peers = [linear, boosting, *(peer for peer in (bam, ebm) if peer.__name__ in sys.argv)]
    header("Table", "Error", "First fold", *(f"Over {peer.__name__}" for peer in peers), "Time", "Faster than EBM")
    found = []
    for name in [name for name in TABLES if name in sys.argv] or TABLES:
        X, y = load(*TABLES[name])
        folds = list(KFold(5, shuffle=True, random_state=0).split(X))[: 1 if len(X) > 10_000 else 5]
        first, error, seconds = held_out(ours, X, y, folds)
        theirs = {peer: held_out(peer, X, y, folds[:1] if peer is ebm else folds) for peer in peers}
        found.append([(first if peer is ebm else error) / theirs[peer][1] for peer in peers])
        speed = ratio(theirs[ebm][2] / 2, seconds) if ebm in theirs else ""
        row(name, f"{error:.6g}", f"{first:.6g}", *(f"{each:.3f}" for each in found[-1]), duration(seconds), speed)
    row("Geometric mean", "", "", *(f"{each:.3f}" for each in np.exp(np.log(found).mean(axis=0))), "", "")


def large():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_200_000, 30))
    y = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 / 2 + X[:, 2] * X[:, 3] + np.abs(X[:, 4]) * np.tanh(X[:, 5])
    y += X[:, 6:15] @ np.linspace(0.1, 0.5, 9) + rng.normal(size=len(X))
    X, test = pd.DataFrame(X).add_prefix("x"), np.arange(1_000_000, len(X))
    _, error, seconds = held_out(ours, X, y, [(np.arange(1_000_000), test)])
    _, their_error, one_fold = held_out(boosting, X, y, [(np.arange(800_000), test)])
    header("1,000,000 × 30", "Time", "Faster than five times one fold of boosting", "Error over boosting's")
    row("auto", duration(seconds), ratio(5 * one_fold, seconds), f"{error / their_error:.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    large() if "large" in sys.argv else tables()

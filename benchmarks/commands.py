"""The commands as whole processes, against the scripts that a user would otherwise write."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time, duration, header, ratio, row, wanted

AMES = Path(__file__).resolve().parents[2] / "shared/data/AmesHousing.txt"

CHAPTER = """
import torch
from weightdecay import textbook as d2l

w = torch.full((200, 1), 0.01)
train = d2l.load_array(d2l.synthetic_data(w, 0.05, 20), 5)
test = d2l.load_array(d2l.synthetic_data(w, 0.05, 100), 5, is_train=False)
for trainer in (d2l.train_scratch, d2l.train_concise):
    for decay in (0, 5):
        animator = d2l.Animator(xlabel="epochs", ylabel="loss", yscale="log", legend=["train", "test"])
        print(trainer(train, test, decay, animator=animator)[0].norm())
        if SAVE:
            animator.fig.savefig(f"{trainer.__name__}{decay}.png")
"""

FIT = """
import sys, joblib, numpy as np, pandas as pd
from matplotlib.figure import Figure
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

path, separator, target = sys.argv[1:]
X = pd.read_csv(path, sep=separator).drop(columns=["Order", "PID"], errors="ignore")
y = X.pop(target)
numbers = X.select_dtypes("number").columns
levels = OneHotEncoder(drop="if_binary", sparse_output=False)
columns = ColumnTransformer([("n", SimpleImputer(), numbers), ("c", levels, X.columns.difference(numbers))])
ridge = RidgeCV(len(y) * np.geomspace(1e-5, 1e5, 100), store_cv_results=True)
model = make_pipeline(columns, StandardScaler(), ridge).fit(X, y)
figure = Figure()
figure.subplots().semilogx(ridge.alphas, ridge.cv_results_.mean(axis=0))
figure.savefig("curve.png")
del ridge.cv_results_
joblib.dump(model, "model.joblib")
print(-ridge.best_score_)
"""

PREDICT = """
import sys, joblib, pandas as pd
predictions = joblib.load("model.joblib").predict(pd.read_csv(sys.argv[1], sep=sys.argv[2]))
pd.DataFrame(predictions).to_csv("p.csv", index=False)
"""


def python(folder, *arguments):
    def call():
        return subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=folder, check=True, capture_output=True
        ).stdout

    return best_time(call, budget=8)


def write_table(path, n, p):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    y = X @ rng.standard_normal(p) / p**0.5 + rng.standard_normal(n)
    np.savetxt(
        path, np.column_stack([X, y]), "%.6f", ",", header=",".join([*(f"x{i}" for i in range(p)), "y"]), comments=""
    )
    return path


def write_mixed_table(path, n, p):
    """With gaps, and a text column of 100 levels."""
    frame, rng = pd.read_csv(write_table(path, n, p)), np.random.default_rng(1)
    frame.loc[rng.random(n) < 0.01, "x0"] = np.nan
    frame.assign(town=[f"town {level}" for level in rng.integers(100, size=n)]).to_csv(path, index=False)
    return path


def compare(folder, label, path, separator, target, goal):
    ours, printed = python(folder, "-m", "weightdecay", "fit", path, "--target", target, "--json", "--out", "m")
    peer, loss = python(folder, "-c", FIT, path, separator, target)
    np.testing.assert_allclose(min(json.loads(printed)["valid_loss"]), float(loss), rtol=0.02)
    row(f"`fit`, {label}", duration(peer), duration(ours), ratio(peer, ours), goal)
    ours, _ = python(folder, "-m", "weightdecay", "predict", "m", path, "--out", "ours.csv")
    peer, _ = python(folder, "-c", PREDICT, path, separator)
    assert np.corrcoef(*(pd.read_csv(folder / name).iloc[:, 0] for name in ("ours.csv", "p.csv")))[0, 1] > 0.99
    row(f"`predict`, {label}", duration(peer), duration(ours), ratio(peer, ours), "")


if __name__ == "__main__":
    header("Work", "The script", "Ours", "Ratio", "Target")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if wanted("demo"):
            ours, _ = python(folder, "-m", "weightdecay", "demo", "--out", "demo")
            for save in (False, True):
                peer, _ = python(folder, "-c", CHAPTER.replace("SAVE", str(save)))
                label = f"`demo`; the script {'saves its curves' if save else 'draws nothing'}"
                row(label, duration(peer), duration(ours), ratio(peer, ours), "2×")
        if AMES.exists() and wanted("Ames"):
            compare(folder, "Ames", AMES, "\t", "SalePrice", "2.5×")
        if wanted(label := "300,007 × 23 CSV with gaps and 100 levels"):
            compare(folder, label, write_mixed_table(folder / "t.csv", 300_007, 23), ",", "y", "")
        for n, p, goal in ((100_000, 50, ""), (1_000_000, 50, "3×"), (200, 20_000, "1×")):
            if wanted(label := f"{n:,} × {p:,} CSV"):
                compare(folder, label, write_table(folder / "t.csv", n, p), ",", "y", goal)

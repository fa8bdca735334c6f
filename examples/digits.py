"""Tune AdamW's weight decay for a small network on scikit-learn's digits, with five seeds."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from weightdecay import ProgressBar, report, sweep_torch


def make_model():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))


pixels, digits = load_digits(return_X_y=True)
X, X_valid, y, y_valid = train_test_split(pixels / 16, digits, train_size=500, stratify=digits, random_state=0)

sweep = sweep_torch(
    make_model,
    (X, y),
    valid=(X_valid, y_valid),
    loss=nn.CrossEntropyLoss(),
    lr=1e-2,
    lr_schedule="cosine",
    epochs=60,
    repeats=5,
    metrics="accuracy",
    callback=ProgressBar(),
)
print(sweep)
best = sweep.index_of(sweep.best_decay)
print(f"Decay {sweep.best_decay:.3g}: held-out loss {sweep.valid_loss[best]:.4f} ± {sweep.valid_se[best]:.4f}")
print("Wrote", report(sweep, "digits-report.html"))

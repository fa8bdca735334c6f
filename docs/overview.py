"""Draws overview.png for the README: the chapter, a simulated table, and a network on scikit-learn's digits."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from torch import nn

from weightdecay import fit_table, plot, sweep_sgd, sweep_torch, synthetic
from weightdecay.show.plots import grid
from weightdecay.show.terms import term

figure = Figure()
chapter, table, network = grid(figure, 1, 3)[0]

(X, y), valid = synthetic()
options = {"lr": 0.003, "batch_size": 5, "init_std": 1, "eval_every": 5, "standardize": False}
plot(sweep_sgd(X, y, valid=valid, decays=[0, 5], **options), ax=chapter, panels=["curves"])
chapter.set_title("The chapter: with and without decay", fontsize=10)

rng = np.random.default_rng(0)
degrees = rng.uniform(-5, 38, 400)
rentals = 900 + 600 * np.exp(-(((degrees - 23) / 11) ** 2)) + rng.normal(0, 150, 400)
result = fit_table(pd.DataFrame({"temperature": degrees, "rentals": rentals}), "rentals", terms="curves")
(effects,) = result.origin.effects
term(table, effects, effects.terms[0], result.sweep.method.family)
table.set_title("A table: each curve has its own decay", fontsize=10)
table.set_xlabel("temperature", fontsize=9)


def make_model():
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


pixels, digits = load_digits(return_X_y=True)
noisy = np.where(rng.random(600) < 0.15, rng.integers(10, size=600), digits[:600])
train, valid = (pixels[:600] / 16, noisy), (pixels[600:] / 16, digits[600:])
options = {"loss": nn.CrossEntropyLoss(), "epochs": 100, "lr_schedule": "cosine", "lr": "auto", "runs": 24}
plot(sweep_torch(make_model, train, valid=valid, **options), ax=network, panels=["map"])
network.set_title("A network: learning rate and decay", fontsize=10)

figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)

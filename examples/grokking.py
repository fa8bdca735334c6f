"""Grokking: a network learns its sums by heart, and only with decay does it find the rule, much later."""

import torch
from torch import nn

from weightdecay import ProgressBar, report, sweep_torch

MODULUS = 31
pairs = torch.cartesian_prod(torch.arange(MODULUS), torch.arange(MODULUS))
pairs = pairs[torch.randperm(len(pairs), generator=torch.Generator().manual_seed(0))]
sums, n_train = pairs.sum(dim=1) % MODULUS, int(0.65 * len(pairs))


def make_model():
    return nn.Sequential(
        nn.Embedding(MODULUS, 48), nn.Flatten(), nn.Linear(96, 128), nn.ReLU(), nn.Linear(128, MODULUS)
    )


sweep = sweep_torch(
    make_model,
    (pairs[:n_train], sums[:n_train]),
    valid=(pairs[n_train:], sums[n_train:]),
    loss=nn.CrossEntropyLoss(),
    decays=[0, 0.1, 0.3, 1],
    lr=0.005,
    optimizer_options={"betas": (0.9, 0.98)},
    max_steps=4000,
    eval_every_steps=100,
    batch_size=n_train,
    metrics="accuracy",
    checkpoint="grokking-checkpoint",
    callback=ProgressBar(),
)
print(sweep)
print("Wrote", report(sweep, "grokking-report.html"))

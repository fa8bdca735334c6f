"""A transformer's recipe against a hand-written loop, and what checkpoints and a second worker change."""

import sys
import tempfile
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import psutil
import torch
from timing import duration, header, ratio, row, wanted
from torch import nn
from torch.nn import functional as F

from weightdecay import param_groups, sweep_torch
from weightdecay.data.cluster import connected

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import characters

TRAIN, VALID = characters.windows(characters.codes[:12_000], 1), characters.windows(characters.codes[12_000:16_000], 32)
DECAYS, STEPS, EVERY = [0, 0.3, 1, 3], 200, 100
RECIPE = {"lr": 5e-3, "warmup": 10, "clip_grad_norm": 1.0, "max_steps": STEPS, "eval_every_steps": EVERY}


def loss(logits, following):
    return F.cross_entropy(logits.flatten(0, 1), following.flatten())


def by_hand(start, decay):
    model, order = deepcopy(start), torch.randperm(len(TRAIN[0]), generator=torch.Generator().manual_seed(0))
    optimizer = torch.optim.AdamW(param_groups(model, decay), lr=5e-3, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 10, 1))
    for step, rows in enumerate(order.split(16)[:STEPS], 1):
        optimizer.zero_grad()
        loss(model(TRAIN[0][rows]), TRAIN[1][rows]).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
        if step % EVERY == 0:
            with torch.no_grad():
                losses = [loss(model(X[:400]), y[:400]).item() for X, y in (TRAIN, VALID)]
    return losses[1]


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def peak_megabytes(n_strengths):
    """What a sweep of a 120 MB model adds to the process, between evaluations."""
    model, data, sizes = nn.Linear(5500, 5500), (torch.randn(8, 5500), torch.randn(8, 5500)), []
    before = psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory() as folder:
        options = {"loss": F.mse_loss, "decays": range(n_strengths), "epochs": 2, "checkpoint": folder}
        sweep_torch(model, data, callback=lambda _: sizes.append(psutil.Process().memory_info().rss), **options)
    return f"{(max(sizes) - before) / 1e6:,.0f} MB"


if __name__ == "__main__":
    torch.manual_seed(0)
    model = characters.Transformer()

    def ours(**more):
        return sweep_torch(model, TRAIN, valid=VALID, loss=loss, decays=DECAYS, batch_size=16, **RECIPE | more)

    ours(max_steps=10)
    header("Work", "Against", "Its time", "Ratio")
    if wanted("loop checkpoint"):
        (seconds, sweep), (theirs, losses) = timed(ours), timed(lambda: [by_hand(model, each) for each in DECAYS])
        np.testing.assert_allclose(sweep.valid_loss, losses, rtol=0.02)
        row("Character transformer", "the loop", duration(theirs), ratio(theirs, seconds))
        with tempfile.TemporaryDirectory() as folder:
            row(
                "With a checkpoint",
                "none",
                duration(seconds),
                f"{timed(lambda: ours(checkpoint=folder))[0] / seconds:.2f}",
            )
    if wanted("workers"):
        times = []
        for n_workers in (1, 2):
            with connected("local", n_workers) as client:
                ours(cluster=client, max_steps=10)
                times.append(timed(lambda client=client: ours(cluster=client))[0])
        row("Two workers", "one", duration(times[0]), ratio(*times))
    if wanted("memory"):
        row("Memory at 11 strengths", "3 strengths", peak_megabytes(3), peak_megabytes(11))

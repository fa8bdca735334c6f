"""`sweep_torch` at 32 strengths against a plain loop of fused AdamW runs. It uses a GPU if there is one.

Both sides evaluate once, at the end, on the training and held-out rows. On a GPU the loops train ten times as
long, so only the first and the last of their 32 equal runs are timed, and the time is scaled.
"""

from copy import deepcopy
from itertools import pairwise

import numpy as np
import torch
from timing import best_time, duration, header, ratio, row, wanted
from torch import nn
from torch.nn import functional as F

from weightdecay import param_groups, sweep_torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DECAYS, LR = np.geomspace(1e-3, 1, 32), 1e-3
TIMED, BUDGET = ([0, 31], 3) if DEVICE == "cuda" else (list(range(32)), 8)


def mlp(*sizes):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def convolutions():
    first, second = nn.Conv2d(1, 16, 3, stride=2, padding=1), nn.Conv2d(16, 32, 3, stride=2, padding=1)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), nn.Linear(32 * 7 * 7, 10))


def as_graph(step, X, y):
    """The same step, replayed as a CUDA graph after three ordinary ones."""
    graph, stream, calls = torch.cuda.CUDAGraph(), torch.cuda.Stream(), 0

    def replay(inputs, labels):
        nonlocal calls
        X.copy_(inputs)
        y.copy_(labels)
        calls += 1
        if calls <= 3:
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                step(X, y)
            torch.cuda.current_stream().wait_stream(stream)
            return
        if calls == 4:
            with torch.cuda.graph(graph):
                step(X, y)
        graph.replay()

    return replay


def one_run(start, train, valid, decay, batch_size, epochs, graphed):
    model, (X, y) = deepcopy(start), train
    optimizer = torch.optim.AdamW(param_groups(model, decay), lr=LR, fused=True, capturable=graphed)

    def step(inputs, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()

    take = as_graph(step, X[:batch_size].clone(), y[:batch_size].clone()) if graphed else step
    order = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for rows in torch.randperm(len(X), generator=order).to(DEVICE).split(batch_size):
            take(X[rows], y[rows])
    with torch.no_grad():
        return [F.cross_entropy(model(inputs), labels).item() for inputs, labels in (train, valid)]


def compare(label, make, shape, batch_size, epochs):
    torch.manual_seed(0)
    model, epochs = make().to(DEVICE), epochs * (10 if DEVICE == "cuda" else 1)
    X = torch.randn(50 * batch_size, *shape, device=DEVICE)
    y = X.flatten(1)[:, :10].argmax(1)
    train, valid = (X[: 40 * batch_size], y[: 40 * batch_size]), (X[40 * batch_size :], y[40 * batch_size :])
    options = {"loss": F.cross_entropy, "decays": DECAYS, "lr": LR, "batch_size": batch_size}
    sweep_torch(model, train, epochs=1, **options)
    ours, sweep = best_time(
        lambda: sweep_torch(model, train, valid=valid, epochs=epochs, eval_every=epochs, **options), BUDGET
    )
    cells = []
    for graphed in (False, True)[: 1 + (DEVICE == "cuda")]:
        one_run(model, train, valid, 1, batch_size, 1, graphed)
        seconds, losses = best_time(
            lambda g=graphed: [one_run(model, train, valid, d, batch_size, epochs, g) for d in DECAYS[TIMED]], BUDGET
        )
        peer = seconds * len(DECAYS) / len(TIMED)
        np.testing.assert_allclose(sweep.valid_loss[TIMED], np.array(losses)[:, 1], rtol=0.1)  # float32 runs drift
        cells += [duration(peer), ratio(peer, ours)]
    row(f"{label}, {batch_size}", sweep.settings["strategy"], duration(ours), *cells)


if __name__ == "__main__":
    header(
        "Model, batch",
        "Strategy",
        "Ours",
        "Plain loop",
        "Ratio",
        *["Graphed loop", "Ratio"] * (DEVICE == "cuda"),
    )
    for case in [
        ("MLP 64-64-64-10", lambda: mlp(64, 64, 64, 10), (64,), 32, 20),
        ("MLP 784-256-256-10", lambda: mlp(784, 256, 256, 10), (784,), 128, 3),
        ("Two convolutions on 28 × 28", convolutions, (1, 28, 28), 64, 3),
        ("MLP 13-32-10", lambda: mlp(13, 32, 10), (13,), 17, 20),
        ("MLP 100-128-128-10", lambda: mlp(100, 128, 128, 10), (100,), 100, 8),
        ("MLP 200-256-10", lambda: mlp(200, 256, 10), (200,), 64, 8),
    ]:
        if wanted(case[0]):
            compare(*case)

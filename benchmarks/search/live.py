"""Wall time, really training: Optuna's best search for 24 runs' worth, and ours until it has that mean loss.

Optuna's loop is written by hand, with a fused optimizer, and evaluates ten times. Ours has only `lr="auto"`.
"""

import sys
import time
from pathlib import Path

import numpy as np
import peer
import torch
from tables import Table
from tasks import abalone_mlp, letters_mlp, spam_adam

from weightdecay import param_groups, sweep_torch
from weightdecay.engines.nets.schedule import SHAPES

sys.path.append(str(Path(__file__).parents[1]))
from timing import duration, header, ratio, row

SEEDS = range(5)


def by_hand(task, seed, lr, decay):
    """The held-out loss after each tenth of a run."""
    torch.manual_seed(seed)
    model, (X, y), (X_valid, y_valid), epochs = task["model"](), task["train"], task["valid"], task["epochs"]
    kind = torch.optim.Adam if task.get("optimizer") == "adam" else torch.optim.AdamW
    optimizer, order = kind(param_groups(model, decay), lr, fused=True), torch.Generator().manual_seed(seed)
    shape, step, n_steps = SHAPES[task.get("lr_schedule", "constant")], 0, epochs * len(X) // 32
    for epoch in range(1, epochs + 1):
        for rows in torch.randperm(len(X), generator=order).split(32):
            for group in optimizer.param_groups:
                group["lr"] = lr * shape(step / n_steps)
            optimizer.zero_grad()
            task["loss"](model(X[rows]), y[rows]).backward()
            optimizer.step()
            step += 1
        if epoch % (epochs // 10) == 0:
            with torch.no_grad():
                loss = task["loss"](model(X_valid), y_valid).item()
            yield loss if np.isfinite(loss) else np.inf


def optuna_search(task, table, seed):
    start = time.perf_counter()
    trace = peer.search(table, lambda lr, decay: by_hand(task, seed, lr, decay), "TPE", "median", seed)
    return time.perf_counter() - start, trace[-1][1]


def our_search(task, seed):
    """The time and the lowest loss at the end of each round of four."""
    start, rounds = time.perf_counter(), {}

    def note(event):
        if event.history is not None and (4 * event.done) % event.total == 0:
            rounds[event.done] = time.perf_counter() - start, np.nanmin(event.history.valid_loss[-1])

    sweep_torch(**task, lr="auto", seed=seed, callback=note)
    return list(rounds.values())


if __name__ == "__main__":
    header("Task", "Optuna's time", "Its loss", "Ours after each round: loss over its, and faster by")
    our_search(spam_adam() | {"epochs": 1}, 0)
    for make in letters_mlp, abalone_mlp, spam_adam:
        task, table = make(), Table(make.__name__)
        seconds, loss = np.mean([optuna_search(task, table, seed) for seed in SEEDS], axis=0)
        rounds = np.mean([our_search(task, seed) for seed in SEEDS], axis=0)
        cells = (f"{found / loss:.3f}, {ratio(seconds, spent)}" for spent, found in rounds)
        row(make.__name__, duration(seconds), f"{loss:.4g}", "; ".join(cells))

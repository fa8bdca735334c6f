"""How time and peak memory grow when one size is ten times as large. Each run has a process of its own."""

import multiprocessing
import tempfile
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from commands import write_table
from exact import make
from scipy import sparse
from timing import best_time, duration, header, row, wanted

import weightdecay


def exact(n, p, n_targets=1, n_decays=100, **options):
    X, y, _ = make(n, p, n_targets)
    return lambda: weightdecay.sweep_exact(X, y, decays=np.geomspace(1e-4, 1e2, n_decays), **options)


def sgd(n, p, n_decays=32):
    X, y, _ = make(n, p, 1)
    return lambda: weightdecay.sweep_sgd(X, y, decays=np.geomspace(1e-4, 1, n_decays), epochs=5)


def thin(engine, n, p, filled, **options):
    X = sparse.random_array((n, p), density=filled / p, format="csr", rng=0)
    return lambda: getattr(weightdecay, engine)(X, X @ np.ones(p) + np.arange(n) % 2, **options)


def table(folder, n, p, predict=False):
    path = write_table(folder / "t.csv", n, p)
    if not predict:
        return lambda: weightdecay.fit_table(path, "y", out=folder)
    model = weightdecay.fit_table(pd.read_csv(path, nrows=10_000), "y").model
    return lambda: model.predict(path)


def network(width):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(1000, width), torch.nn.ReLU(), torch.nn.Linear(width, 1))
    X = torch.randn(256, 1000)
    return lambda: weightdecay.sweep_torch(model, (X, X[:, 0]), loss=torch.nn.MSELoss(), epochs=1)


CASES = {
    "`sweep_exact`, rows from 200,000 × 50": lambda k, _: exact(200_000 * k, 50),
    "The same, 5 folds": lambda k, _: exact(200_000 * k, 50, cv=5),
    "`sweep_exact`, features from 500 × 20,000": lambda k, _: exact(500, 20_000 * k),
    "`sweep_exact`, targets from 2,000 × 100 × 300": lambda k, _: exact(2000, 100, 300 * k),
    "`sweep_exact`, strengths from 300, on 50,000 × 50": lambda k, _: exact(50_000, 50, 1, 300 * k),
    "`sweep_exact`, folds from 20, on 50,000 × 100": lambda k, _: exact(50_000, 100, cv=20 * k),
    "`sweep_exact`, sparse rows from 100,000 × 500": lambda k, _: thin("sweep_exact", 100_000 * k, 500, 10),
    "`sweep_sgd`, rows from 100,000 × 100": lambda k, _: sgd(100_000 * k, 100),
    "`sweep_sgd`, features from 5,000 × 2,000": lambda k, _: sgd(5000, 2000 * k),
    "`sweep_sgd`, strengths from 100, on 20,000 × 100": lambda k, _: sgd(20_000, 100, 100 * k),
    "`sweep_sgd`, sparse rows from 50,000 × 30,000": lambda k, _: thin("sweep_sgd", 50_000 * k, 30_000, 30, epochs=5),
    "`fit_table`, CSV rows from 200,000 × 30": lambda k, folder: table(folder, 200_000 * k, 30),
    "`fit_table`, CSV columns from 100 × 5,000": lambda k, folder: table(folder, 100, 5000 * k),
    "`predict`, CSV rows from 200,000 × 30": lambda k, folder: table(folder, 200_000 * k, 30, predict=True),
    "`sweep_torch`, weights from 3 million (12 MB), 11 strengths": lambda k, _: network(3000 * k),
}


def measure(label, factor):
    """Warm seconds, and the most resident bytes that a first call adds to the process."""
    with tempfile.TemporaryDirectory() as folder:
        call, process, done = CASES[label](factor, Path(folder)), psutil.Process(), threading.Event()
        sizes = [process.memory_info().rss]

        def watch():
            while not done.wait(0.002):
                sizes.append(process.memory_info().rss)

        (watcher := threading.Thread(target=watch)).start()
        call()
        done.set()
        watcher.join()
        return best_time(call, 1)[0], max(sizes) - sizes[0]


if __name__ == "__main__":
    header("What grows tenfold", "Time", "Then", "Added memory", "Then")
    for label in filter(wanted, CASES):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
            (seconds, memory), (later, more) = pool.map(measure, [label] * 2, [1, 10])
        row(label, duration(seconds), f"{later / seconds:.1f}×", f"{memory / 1e6:,.0f} MB", f"{more / 1e6:,.0f} MB")

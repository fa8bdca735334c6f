"""`sweep_sgd` against the chapter's PyTorch loop, scikit-learn and a NumPy loop."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from sklearn.linear_model import SGDRegressor
from timing import best_time, duration, header, ratio, row, wanted

from weightdecay import sweep_sgd, synthetic, textbook
from weightdecay.base.threads import thread_count
from weightdecay.engines.sgd.trainer import order_generator

EPOCHS = 3


class Recorder:
    """Stands in for the animator, so that the chapter's loop evaluates but does not draw."""

    def add(self, epoch, losses):
        self.losses = losses


def compare(label, peer_name, ours, peer, target):
    ours()
    our_time, sweep = best_time(ours)
    peer_time, peer_result = best_time(peer)
    row(label, peer_name, duration(peer_time), duration(our_time), ratio(peer_time, our_time), target)
    return sweep, np.array(peer_result)


def chapter(label, decays, target):
    (X, y), valid = synthetic()
    start = np.random.default_rng(1).normal(size=200)
    train, test = ([torch.tensor(a, dtype=torch.float32) for a in pair] for pair in ((X, y), valid))
    batches = textbook.load_array(train, 5), textbook.load_array(test, 5, is_train=False)

    def loop(decay):
        first = torch.tensor(start[:, None], dtype=torch.float32), torch.zeros(1)
        textbook.train_scratch(*batches, decay, start=first, animator=(recorder := Recorder()))
        return 2 * recorder.losses[1]

    options = {"epochs": 100, "lr": 0.003, "batch_size": 5, "eval_every": 5, "standardize": False}
    sweep, losses = compare(
        label,
        "the chapter's loop",
        lambda: sweep_sgd(X, y, valid=valid, decays=decays, coef_init=start, **options),
        lambda: [loop(decay) for decay in decays],
        target,
    )
    np.testing.assert_allclose(sweep.valid_loss, losses, rtol=0.05)  # the batch orders differ


def scikit_learn(X, y, decays, lr, batch_size):
    def fit(decay):
        model = SGDRegressor(alpha=decay, learning_rate="constant", eta0=lr, max_iter=EPOCHS, tol=None)
        return np.mean((model.fit(X, y).predict(X) - y) ** 2)

    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(fit, decays))


def numpy_loop(X, y, decays, lr, batch_size):
    W, b = np.zeros((X.shape[1], len(decays)), X.dtype), np.zeros(len(decays), X.dtype)
    keep, rng = (1 - lr * decays).astype(X.dtype), order_generator(0)
    for _ in range(EPOCHS):
        order = rng.permutation(len(X))
        for start in range(0, len(X), batch_size):
            rows = order[start : start + batch_size]
            batch = X[rows]
            step = (batch @ W + b - y[rows, None]) * (lr / len(rows))
            W *= keep
            W -= batch.T @ step
            b -= step.sum(axis=0)
    return np.mean((X @ W + b - y[:, None]) ** 2, axis=0, dtype=np.float64)


def table(label, shape, dtype, batch_size, n_decays, target):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, dtype=dtype)
    y = (X @ rng.normal(size=shape[1]) / shape[1] ** 0.5 + rng.normal(size=len(X))).astype(dtype)
    decays, lr = np.geomspace(1e-4, 0.1, n_decays), min(0.02 * batch_size / shape[1], 0.05)
    peer, name = (scikit_learn, "`SGDRegressor`") if batch_size == 1 else (numpy_loop, "NumPy loop")
    options = {"epochs": EPOCHS, "eval_every": EPOCHS, "batch_size": batch_size, "standardize": False}
    sweep, losses = compare(
        label,
        name,
        lambda: sweep_sgd(X, y, decays=decays, lr=lr, **options),
        lambda: peer(X, y, decays, lr, batch_size),
        target,
    )
    np.testing.assert_allclose(sweep.train_loss, losses, rtol=0.05 if batch_size == 1 else 1e-4)


if __name__ == "__main__":
    header("Work", "Peer", "Peer's time", "Ours", "Ratio", "Target")
    for decays, target in (([5.0], "200×"), (np.linspace(0, 10, 64), "2,000×")):
        if wanted(label := f"The chapter's run, strengths: {len(decays)}"):
            chapter(label, decays, target)
    for shape, dtype, batch_size, n_decays, target in [
        ((100_000, 200), "float32", 1, 1, "2×"),
        ((100_000, 200), "float32", 1, 32, "25×"),
        ((100_000, 200), "float32", 256, 32, "2×"),
        ((300_001, 11), "float64", 1, 1, "2×"),
        ((300_001, 11), "float64", 32, 32, "2×"),
        ((20_011, 777), "float64", 50, 7, "2×"),
        ((2_003, 10_007), "float32", 1, 3, "2×"),
        ((2_003, 10_007), "float32", 128, 32, "2×"),
        ((30_000, 100), "float32", 64, 1000, "2×"),
    ]:
        if wanted(label := f"{shape[0]:,} × {shape[1]:,} {dtype}, batch {batch_size}, strengths: {n_decays}"):
            table(label, shape, dtype, batch_size, n_decays, target)

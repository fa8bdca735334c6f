import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from oracles import D, problem
from scipy import sparse

from weightdecay import from_decay, sweep_exact, sweep_sgd, synthetic, textbook
from weightdecay.engines.sgd.trainer import order_generator

CHAPTER = {"epochs": 100, "lr": 0.003, "batch_size": 5, "eval_every": 5, "standardize": False}


def torch_sgd(X, Y, start, decay, lr, batch_size, epochs):
    layer = torch.nn.Linear(X.shape[1], Y.shape[1]).double()
    layer.load_state_dict({"weight": torch.tensor(start), "bias": torch.zeros(Y.shape[1])})
    groups = [{"params": [layer.weight], "weight_decay": from_decay(decay, "torch", n_targets=Y.shape[1])}]
    optimizer = torch.optim.SGD([*groups, {"params": [layer.bias]}], lr=lr * Y.shape[1] / 2)
    orders = order_generator(0)
    for _ in range(epochs):
        for rows in torch.tensor(orders.permutation(len(X))).split(batch_size):
            optimizer.zero_grad()
            torch.nn.MSELoss()(layer(torch.tensor(X)[rows]), torch.tensor(Y)[rows]).backward()
            optimizer.step()
    return layer.weight.detach().numpy(), layer.bias.detach().numpy()


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("n", "p", "n_targets", "batch_size"),
    [(23, 3, 1, 1), (23, 17, 2, 5), (75, 8, 1, 33), (70, 301, 3, 41), (9, 1, 1, 9)],
)
def test_takes_the_steps_of_torch_optim(n, p, n_targets, batch_size, store):
    X, Y = problem(n, p, n_targets)
    lr, start = 0.01 / p, np.random.default_rng(1).normal(size=(n_targets, p))
    decays = [0, 0.3, 0.5 / lr, 1 / lr, 1.5 / lr]  # the last two make 1 - lr·decay zero and negative
    options = {"epochs": 3, "lr": lr, "batch_size": batch_size, "coef_init": start, "standardize": False}
    sweep = sweep_sgd(store(X), Y, valid=(store(X[:7]), Y[:7]), decays=decays, **options)
    for index, decay in enumerate(decays):
        coef, intercept = torch_sgd(X, Y, start, decay, lr, batch_size, 3)
        assert_allclose(sweep.model(decay).coef, coef, rtol=1e-9, atol=1e-12)
        assert_allclose(sweep.model(decay).intercept, intercept, rtol=1e-9)
        errors = (X @ coef.T + intercept - Y) ** 2
        assert_allclose(sweep.train_loss[index], errors.mean(), rtol=1e-9)
        assert_allclose(sweep.valid_loss[index], errors[:7].mean(), rtol=1e-9)
        assert_allclose(sweep.valid_loss_by_target[index], errors[:7].mean(axis=0), rtol=1e-9)
        assert_allclose(sweep.valid_se[index], errors[:7].mean(axis=1).std(ddof=1) / 7**0.5, rtol=1e-7)
        assert_allclose(sweep.weight_norm[index], np.linalg.norm(coef), rtol=1e-9)


@pytest.mark.parametrize("decay", [0, 5, 1 / 0.003, 400])
def test_matches_both_textbook_trainers(decay):
    (X, y), _ = synthetic(n_train=23)
    start = np.random.default_rng(1).normal(size=(200, 1))
    model = sweep_sgd(X, y, decays=[decay], coef_init=start, shuffle=False, **CHAPTER | {"epochs": 10}).model()
    batches = textbook.load_array((torch.tensor(X), torch.tensor(y)), 5, is_train=False)
    options = {"num_epochs": 10, "start": (torch.tensor(start), torch.zeros(1, dtype=torch.float64))}
    for w, b in (
        textbook.train_scratch(batches, batches, decay, lr=0.003, **options),
        textbook.train_concise(batches, batches, 2 * decay, lr=0.0015, **options),
    ):
        assert_allclose(model.coef, w[:, 0], rtol=1e-9, atol=1e-13)
        assert_allclose(model.intercept, b.item(), rtol=1e-9)


def test_one_step_by_hand():
    model = sweep_sgd([[2]], [1], decays=[3], lr=0.1, epochs=1, coef_init=[1], standardize=False).model()
    assert_allclose([model.coef[0], model.intercept], [0.5, -0.1])


def test_a_diverged_run_is_marked_and_disturbs_no_other():
    options = {"valid": D, "lr": 0.1, "epochs": 500, "standardize": False}
    both, alone = sweep_sgd(*D, decays=[0.1, 30], **options), sweep_sgd(*D, decays=[0.1], **options)
    assert both.diverged.tolist() == [False, True]
    assert both.best_decay == 0.1
    assert_array_equal(both.model().coef, alone.model().coef)
    assert "diverged" in both.notes[0]
    with pytest.raises(ValueError, match=r"lr=0\.1"):
        sweep_sgd(*D, decays=[30, 40], **options).model()
    assert sweep_sgd(*D, decays=[30], **options | {"epochs": 20}).diverged.all()  # still finite, but far gone


def test_the_chapters_medians():
    sweeps = []
    for seed in range(60):
        (X, y), valid = synthetic(seed=seed)
        sweeps.append(sweep_sgd(X, y, valid=valid, decays=[0, 3, 5, 10], init_std=1, seed=seed, **CHAPTER))
    assert_allclose(np.median([s.valid_loss / 2 for s in sweeps], axis=0), [90, 0.080, 0.0144, 0.0118], rtol=0.2)
    assert_allclose(np.median([s.weight_norm for s in sweeps], axis=0), [13.5, 0.37, 0.050, 0.027], rtol=0.15)


@pytest.mark.parametrize("standardize", [True, False])
def test_converges_to_the_exact_answer(standardize):
    X, Y = problem(30, 4, 2)
    options = {"decays": [0, 0.1, 2], "valid": problem(900, 4, 2, seed=1), "standardize": standardize}
    trained, exact = sweep_sgd(X, Y, epochs=20_000, eval_every=5000, **options), sweep_exact(X, Y, **options)
    for name in ("train_loss", "valid_loss", "valid_se", "gain_se", "weight_norm", "baseline_loss"):
        assert_allclose(getattr(trained, name), getattr(exact, name), rtol=1e-6, atol=1e-7)
    assert_allclose(trained.model(0.1).predict(X), exact.model(0.1).predict(X), rtol=1e-7)


@pytest.mark.parametrize("shape", [(200, 5), (30, 700)])
@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch_size", [1, 32])
def test_the_automatic_rate_and_grid_are_stable(shape, store, batch_size):
    X, y = problem(*shape)
    X[3] *= 30
    sweep = sweep_sgd(store(X), y, batch_size=batch_size, standardize=False, epochs=20)
    A = np.column_stack([X, np.ones(len(X))])
    M = np.linalg.norm(A, 2) ** 2 / len(X) + (A**2).sum(axis=1).max() / min(batch_size, len(X))
    assert_allclose([sweep.settings["lr"], sweep.decays[-1]], [1 / (2 * M), M], rtol=0.02)
    assert sweep.decays[0] == 0
    assert not sweep.diverged.any()
    assert not sweep_sgd(X, y, decays=[0, 1e5]).diverged.any()


def test_sparse_rows_give_the_dense_answer_with_a_large_mean():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 40)) * (rng.random((300, 40)) < 0.1)
    X[:, 3], X[:, 4], X[:, 5] = 1e6 + rng.normal(size=300), 0.1, 0
    X[1:, 6] = 3 + rng.normal(size=299)  # filled, but for the first row
    X[0, 6] = 0
    y = X[:, :7].sum(axis=1) - 1e6 + rng.normal(size=300)
    dense = sweep_sgd(X[:200], y[:200], valid=(X[200:], y[200:]), decays=[0, 1], lr=0.01)
    thin = sweep_sgd(
        sparse.coo_matrix(X[:200]),
        y[:200],
        valid=(sparse.csc_array(X[200:]), y[200:]),
        decays=[0, 1],
        lr=0.01,
    )
    assert_allclose(thin.history.valid_loss, dense.history.valid_loss, rtol=1e-8)
    assert_allclose(thin.valid_se, dense.valid_se, rtol=1e-8)
    assert_allclose(thin.model().predict(sparse.csr_array(X)), dense.model().predict(X), atol=1e-7)


def test_threads_and_callbacks_change_nothing(monkeypatch):
    X, y = problem(30_000, 75)

    def fit(callback=None):
        sweep = sweep_sgd(X, y, epochs=3, eval_every=2, callback=callback)
        return np.concatenate([sweep.decays, sweep.train_loss, sweep.model(sweep.decays[5]).coef])

    expected, events = fit(), []
    assert_array_equal(fit(events.append), expected)
    assert [event.history.epochs.tolist() for event in events] == [[2], [2, 3]]
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(fit, [None] * 4):
            assert_array_equal(result, expected)
    for threads in ("1", "5"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", threads)
        assert_array_equal(fit(), expected)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX signals")
def test_ctrl_c_ends_an_epoch_that_would_take_minutes():
    script = """
import os, signal, threading, numpy as np
from weightdecay import sweep_sgd
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.ones((3_000_000, 8))
sweep_sgd(X[:9], X[:9, 0])
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
sweep_sgd(X, X[:, 0], decays=np.arange(100_000), lr=1e-6, epochs=1, standardize=False)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert ended.returncode == -signal.SIGINT
    assert "KeyboardInterrupt" in ended.stderr


def test_float32_stays_and_nothing_is_copied_or_changed():
    X, y = (array.astype(np.float32) for array in problem(100_000, 100))
    before, state = X.copy(), np.random.get_state()[1].copy()  # noqa: NPY002
    sweep_sgd(X[:9], y[:9])
    tracemalloc.start()
    sweep = sweep_sgd(X, y, valid=(X, y), epochs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2
    assert sweep.model().coef.dtype == sweep.model().predict(X).dtype == np.float32
    assert_array_equal(X, before)
    assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_a_given_start_is_in_the_inputs_units():
    X, y = problem(20, 3)
    model = sweep_sgd(X, y, decays=[0], lr=1e-15, epochs=1, coef_init=[1, 2, 3], intercept_init=4).model()
    assert_allclose([*model.coef, model.intercept], [1, 2, 3, 4])


def test_a_huge_strength_slows_no_other_run():
    X, y = problem(40, 4)
    assert_array_equal(sweep_sgd(X, y, decays=[0.1, 1e4]).train_loss[:1], sweep_sgd(X, y, decays=[0.1]).train_loss)
    assert "not settled" in sweep_sgd(X * [1e4, 1, 1, 1], y, standardize=False).notes[0]


def test_divergence_shows_beside_a_large_mean():
    X, y = problem(40, 4)
    assert sweep_sgd(X, y + 1e6, lr=0.99, epochs=25, batch_size=40, decays=[0, 1]).diverged.tolist() == [False, True]


def test_says_when_training_has_not_settled():
    X, y = problem(200, 5)
    assert any("not settled" in note for note in sweep_sgd(X, y, decays=[0], lr=1e-3).notes)
    assert sweep_sgd(X, y, decays=[0]).notes == []


@pytest.mark.parametrize("engine", [sweep_sgd, sweep_exact])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": [[0], [np.nan], [2], [3]]}, "X holds NaN at row 1, column 0"),
        ({"X": np.diag([1, 1, np.inf, 1])}, "X holds infinity at row 2, column 2"),
        ({"X": sparse.csr_array(np.diag([1, np.nan, 1, 1]))}, "X holds NaN at row 1"),
        ({"X": pd.DataFrame({"a": pd.array([1, None, 2, 3])})}, "NaN at row 1, column 'a'"),
        ({"X": pd.DataFrame({"a": list("wxyz")})}, "Column 'a' of X"),
        ({"X": D[0] * 1e200}, "smaller than"),
        ({"y": [1, 2, np.inf, 4]}, "y holds infinity at row 2"),
        ({"y": [1, 2, 3]}, "X has 4 rows but y has 3"),
        ({"X": [0, 1, 2, 3]}, "reshape"),
        ({"X": np.empty((0, 2)), "y": []}, "no rows"),
        ({"decays": [1, -2]}, "negative strength -2"),
        ({"decays": []}, "1 to"),
        ({"decays": [np.nan]}, "finite"),
        ({"valid": (np.eye(2), [1, 2])}, "valid X has 2 features"),
        ({"seed": None}, "seed"),
    ],
)
def test_bad_input_is_named(engine, changes, message):
    with pytest.raises(ValueError, match=message):
        engine(**{"X": D[0], "y": D[1]} | changes)


@pytest.mark.parametrize("option", ["epochs", "lr", "batch_size", "eval_every"])
def test_options_must_be_positive(option):
    with pytest.raises(ValueError, match=option):
        sweep_sgd(*D, **{option: 0})

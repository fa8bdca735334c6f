"""Linear models on a real card give the CPU's answers."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import houses

from weightdecay import LogisticRegressionCV, RidgeClassifierCV, RidgeCV, fit_table, sweep_exact, sweep_glm, sweep_sgd
from weightdecay.data import source

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def card(values):
    return torch.as_tensor(values, device="cuda")


def features(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    return X, X[:, :3] + rng.normal(size=(n, 3))


def assert_same(found, expected, rtol):
    for name in ("decays", "train_loss", "valid_loss", "valid_se", "baseline_loss"):
        atol = 1e-7 if name == "valid_se" else 1e-12  # the root of a difference that may be zero
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=rtol, atol=atol, err_msg=name)
    assert_allclose(found.model().coef, expected.model().coef, rtol=rtol, atol=rtol / 100)
    assert found.notes == expected.notes


@pytest.mark.parametrize("shape", [(3000, 40), (60, 900)], ids=str)
@pytest.mark.parametrize("kind", ["plain", "far", "huge", "copies", "weights", "folds", "groups", "held", "origin"])
def test_ridge(shape, kind, monkeypatch):
    monkeypatch.setattr(source, "cells_at_once", lambda _: 2**17)
    X, Y = features(*shape)
    X[:, 5] = {"far": X[:, 5] + 1e9, "huge": X[:, 5] * 1e8, "copies": X[:, 4]}.get(kind, X[:, 5])
    arrays = {"weights": {"sample_weight": np.arange(len(X)) % 3}, "groups": {"groups": np.arange(len(X)) // 6}}
    arrays = arrays.get(kind, {})
    options = {"cv": 4 if kind == "folds" else None, "standardize": kind != "huge", "fit_intercept": kind != "origin"}
    valid = (X[:20] + 1, Y[:20]) if kind == "held" else None
    expected = sweep_exact(X, Y, valid=valid, **options, **arrays)
    assert_same(sweep_exact(X, Y, valid=valid, device="cuda", **options, **arrays), expected, 1e-6)
    there, given = card(X), {name: card(values) for name, values in arrays.items()}
    assert_same(
        sweep_exact(there, card(Y), valid=valid and tuple(map(card, valid)), **options, **given), expected, 1e-6
    )
    assert np.array_equal(there.cpu(), X)


@pytest.mark.parametrize("shape", [(3000, 12), (2000, 190), (60, 300)], ids=str)
@pytest.mark.parametrize("cv", [None, 3, "held"])
@pytest.mark.parametrize("kind", ["two", "many", "poisson", "gamma", "tweedie"])
def test_glm(shape, cv, kind, monkeypatch):
    monkeypatch.setattr(source, "cells_at_once", lambda _: 2**18)
    X, eta = features(*shape)
    amounts = np.exp(eta[:, 0] / 2)
    y = {"two": amounts > 1, "many": np.hstack([eta, -eta]).argmax(1), "gamma": amounts}.get(kind, amounts // 1)
    options = {"family": "logistic" if kind in ("two", "many") else kind, "decays": np.geomspace(1e-3, 10, 9)}
    options |= {"valid": (X[:50] + 0.1, y[:50])} if cv == "held" else {"cv": cv}
    options |= (
        {"sample_weight": np.arange(len(X)) % 3, "exposure": 1 + X[:, 0] ** 2} if (kind, cv) == ("poisson", 3) else {}
    )
    found, expected = sweep_glm(card(X), card(y), **options), sweep_glm(X, y, **options)
    assert_allclose(found.valid_loss, expected.valid_loss, rtol=5e-3 if cv is None else 1e-3)
    assert_allclose(found.model(0.1).coef, expected.model(0.1).coef, rtol=1e-5, atol=1e-6)
    for name, metric in expected.metrics.items():
        assert_allclose(found.metrics[name].values, metric.values, rtol=5e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.int32], ids=str)
def test_any_type_of_features(dtype):
    X, Y = features(500, 9)
    there = card(3 * X).to(dtype)
    X = there.double().cpu().numpy()
    assert_same(sweep_exact(there, Y), sweep_exact(X, Y), 1e-8)
    found, expected = (sweep_glm(each, Y.argmax(1), cv=3) for each in (there, X))
    assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-3)
    assert np.array_equal(found.model().predict(there), expected.model().predict(X))


@pytest.mark.parametrize(
    "losses",
    [
        lambda X, y: RidgeCV().fit(X, y).predict(X),
        lambda X, y: LogisticRegressionCV(alphas=3, cv=3).fit(X, y > 0).predict_proba(X),
        lambda X, y: RidgeClassifierCV().fit(X, y > 0).decision_function(X),
        lambda X, y: sweep_sgd(X, y, epochs=2).train_loss,
        lambda X, y: sweep_glm(X, y > 0, decays=[0, 1]).valid_loss,
    ],
)
def test_every_call_takes_tensors(losses):
    X, Y = features(300, 5)
    assert_allclose(losses(card(X), card(Y[:, 0])), losses(X, Y[:, 0]), rtol=1e-3)


@pytest.mark.parametrize("sweep", [sweep_exact, sweep_glm])
def test_feature_groups_ask_for_the_cpu(sweep):
    X, Y = features(300, 5)
    with pytest.raises(ValueError, match="computes on the CPU"):
        sweep(card(X), card(Y.argmax(1)), feature_groups=[0, 0, 1, 1, 1])


def test_a_table():
    found, expected = (fit_table(houses(), "price", device=device).sweep for device in ("cuda", None))
    assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-7)


@pytest.mark.parametrize("sweep", [sweep_exact, sweep_glm])
def test_a_bad_cell_is_named(sweep):
    X, Y = features(300, 5)
    X[17, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 17, column 3"):
        sweep(card(X), card(Y.argmax(1)))


@pytest.mark.parametrize("sweep", [sweep_exact, sweep_glm])
def test_rows_stream_through_a_small_card_and_a_full_one_is_named(sweep, monkeypatch):
    monkeypatch.setattr(source, "cells_at_once", lambda _: 2**20)
    monkeypatch.setattr(source, "fits_easily", lambda *_: False)
    monkeypatch.setenv("OMP_NUM_THREADS", "2")  # each thread gets a workspace of its own
    X, Y = features(200_000, 100)
    options = {"y": Y[:, 0] > 0, "decays": [0.1, 1], "cv": 2}
    expected, total = sweep(X, **options), torch.cuda.mem_get_info()[1]
    sweep(X, device="cuda", **options)  # the libraries' workspaces come first
    try:
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + X.nbytes / 2) / total)
        assert_allclose(sweep(X, device="cuda", **options).valid_loss, expected.valid_loss, rtol=1e-4)
        monkeypatch.setattr(source, "cells_at_once", lambda _: 2**30)
        with pytest.raises(ValueError, match="ran out of memory"):
            sweep(X, device="cuda", **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)

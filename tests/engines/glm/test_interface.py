"""Containers, the automatic choices, and bad input."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
from glm_oracle import draw
from numpy.testing import assert_allclose
from scipy import sparse

from weightdecay import plot, report, sweep_glm

DECAYS = [1e-3, 0.03, 1]


@pytest.mark.parametrize("cv", ["loo", 3])
@pytest.mark.parametrize(("family", "n_classes"), [("logistic", 2), ("logistic", 3), ("poisson", 2)])
def test_order_and_containers_change_nothing(family, n_classes, cv):
    X, y = draw(0, family, 120, 5, n_classes=n_classes)
    X[X < 0] = 0
    X[:, 0] += 1e4
    weights, order = np.random.default_rng(0).integers(0, 4, 120) * 1.0, np.random.default_rng(1).permutation(120)
    options, given = {"family": family, "decays": DECAYS, "cv": cv}, X.copy()
    expected = sweep_glm(X, y, sample_weight=weights, **options)
    for found in (
        sweep_glm(X[order], y[order], sample_weight=weights[order], **options),
        sweep_glm(sparse.csc_array(X), y.tolist(), sample_weight=weights, **options),
        sweep_glm(pd.DataFrame(X), pd.Series(y), sample_weight=pd.Series(weights), **options),
        sweep_glm(torch.tensor(X), torch.tensor(y), sample_weight=weights, device="cpu", **options),
        sweep_glm(da.from_array(X, (70, 5)), da.from_array(y, 50), sample_weight=da.from_array(weights), **options),
    ):
        assert_allclose(found.valid_loss, expected.valid_loss, rtol=1e-4 if cv == "loo" else 1e-6)
        assert_allclose(found.model().coef, expected.model().coef, rtol=1e-5, atol=1e-7)
    assert (given == X).all()


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 7], [0.5, 1.5], pd.Categorical(["a", "b"])])
def test_labels_come_back_as_they_were_given(labels):
    X, y = draw(0, "logistic", 50, 2, "separable")
    given = pd.Series(labels).iloc[y].reset_index(drop=True)
    model = sweep_glm(pd.DataFrame(X, columns=["a", "b"]), given, decays=[1e-5]).model()
    swapped = pd.DataFrame(X[:, ::-1], columns=["b", "a"])
    assert model.predict(swapped).tolist() == given.tolist() and model.classes.tolist() == list(labels)
    assert_allclose(model.predict_proba(swapped).sum(axis=1), 1)


def test_the_grid_brackets_the_best_or_has_flattened():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((300, 2))
    clean = sweep_glm(X, X[:, 0] > 0)
    assert len(clean.decays) > 30 and abs(clean.valid_loss[0] - clean.valid_loss[1]) < 1e-4
    hidden = np.column_stack([X[:, 0], X[:, 0] + 1e-3 * X[:, 1]])  # only their tiny difference matters
    assert sweep_glm(hidden, 2 * X[:, 1] > rng.logistic(size=300)).valid_loss.min() < 0.55
    noise = sweep_glm(X, rng.integers(2, size=300))
    assert "no better than predicting the base rates" in noise.notes[0] and "edge" not in " ".join(noise.notes)


def test_the_sizes_choose_the_validation():
    for shape, validation in [
        ((200, 5), "leave-one-out"),
        ((40, 900), "leave-one-out"),
        ((1200, 450), "5 folds, stratified"),
    ]:
        assert sweep_glm(*draw(0, "logistic", *shape), decays=[1]).settings["validation"] == validation


def test_progress_pictures_and_the_report(tmp_path):
    events, (X, y) = [], draw(0, "logistic", 60, 3, n_classes=3)
    sweep = sweep_glm(X, np.array(["$a$", "<b>", "c"])[y], callback=events.append)
    assert events[-1].done == events[-1].total
    titles = [ax.get_title() for ax in plot(sweep).axes]
    assert len(titles) == 6 and "Held-out confusion table" in titles
    page = report(sweep.select(metric="auc"), tmp_path / "r.html").read_text("utf-8")
    assert "y=&lt;b&gt;" in page and "odds ratio" in page and "<b>" not in page
    assert len(plot(sweep_glm(X, y, family="poisson")).axes) == 4


X10, Y10 = np.arange(20.0).reshape(10, 2) ** 2, np.arange(10) % 2


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a"] * 10, {}, "only one class, 'a'"),
        (np.arange(10) / 3, {}, "10 classes in 10 rows"),
        ([0] * 9 + [1], {}, "these have one: 1"),
        ([*"ababababa", None], {}, "missing"),
        ([*"ababababa", np.nan], {}, "missing"),
        ([*"ababababa", 1], {}, "several types"),
        (np.eye(2)[Y10], {}, "one target"),
        (Y10[:9], {}, "10 rows"),
        (Y10, {"sample_weight": Y10}, "only one class"),
        (Y10, {"class_weight": {"x": 2}}, "class_weight names 'x'"),
        (Y10, {"exposure": np.ones(10)}, "exposure"),
        (Y10, {"valid": (X10, Y10 + 1)}, "has 2, which no training row has"),
        (Y10, {"family": "gaussian"}, "sweep_exact"),
        (Y10 - 1, {"family": "poisson"}, "y holds -1"),
        (0 * Y10, {"family": "poisson"}, "no target above 0"),
        (Y10, {"family": "gamma"}, "y holds 0.*tweedie"),
        (Y10, {"family": "poisson", "exposure": Y10}, "exposure holds 0"),
        (Y10, {"family": "poisson", "exposure": Y10 + 1, "valid": (X10, Y10)}, r"\(X, y, exposure\)"),
        (Y10, {"family": "poisson", "power": 1.5}, "tweedie"),
        (Y10, {"family": "tweedie", "power": 2.5}, "between 1"),
    ],
)
def test_bad_input_is_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        sweep_glm(X10, y, **options)


def test_a_bad_cell_and_too_large_a_hessian_are_named():
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        sweep_glm(np.where(X10 == 4, np.nan, X10), Y10)
    with pytest.raises(ValueError, match="limit is 5,000"):
        sweep_glm(sparse.eye_array(6000, format="csr"), np.arange(6000) % 2, cv="loo")

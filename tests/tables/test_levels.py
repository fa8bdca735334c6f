"""Columns of many levels give the model that dense features would."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from weightdecay import fit_table, sweep_exact, sweep_glm
from weightdecay.tables.fitting import linear
from weightdecay.tables.inference import kinds


def table(n_rows, n_levels):
    rng = np.random.default_rng(0)
    item, shop, x = rng.permutation(n_rows) % n_levels, rng.integers(3, size=n_rows), rng.normal(50, 9, n_rows)
    mean = rng.normal(size=n_levels)[item] + shop + x / 9
    frame = pd.DataFrame({"item": [f"k{each:06}" for each in item], "x": x, "shop": np.array(list("abc"))[shop]})
    return frame.assign(
        open=np.array(["late", "soon"])[rng.integers(2, size=n_rows)], y=mean + rng.normal(size=n_rows)
    ), mean


@pytest.mark.parametrize("by_diagonal", [False, True])
@pytest.mark.parametrize(("family", "standardize"), [("gaussian", True), ("gaussian", False), ("logistic", True)])
def test_against_dense_features(monkeypatch, small_pieces, by_diagonal, family, standardize):
    frame, rows = table(1500, 420)[0], np.arange(1500)
    frame["w"] = np.random.default_rng(1).uniform(0.5, 2, 1500)
    frame["y"] = frame.y if family == "gaussian" else frame.y > 6.5
    monkeypatch.setattr(linear, "_MANY_LEVELS", 300 if by_diagonal else 2000)
    small_pieces(4000)
    options = {"decays": [0.01, 0.3], "cv": [(rows[rows % 2 != k], rows[rows % 2 == k]) for k in (0, 1)]}
    result = fit_table(frame, "y", weight="w", standardize=standardize, **options)
    assert (result.sweep.settings["engine"] == "banded") == by_diagonal
    X = pd.get_dummies(frame[["item", "x", "shop", "open"]], prefix_sep="=", dtype=float)[result.model.features]
    dense = (sweep_exact if family == "gaussian" else sweep_glm)(
        X, frame.y, sample_weight=frame.w, standardize=standardize, **options
    )
    assert_allclose(result.model.coef[0], dense.model().coef, atol=2e-5)
    assert_allclose(result.sweep.valid_loss, dense.valid_loss, rtol=1e-8 if family == "gaussian" else 2e-3)
    assert_allclose(result.sweep.weight_norm, dense.weight_norm, rtol=1e-5)


def test_levels_are_shrunk_by_their_own_strength():
    frame, mean = table(24_000, 6000)
    result = fit_table(frame, "y", terms="curves")
    assert np.mean((result.model.predict(frame).y - mean) ** 2) < 0.215  # the best possible is 1/(1 + 4)
    assert result.terms.set_index("term").decay["item"] * 24_000 == pytest.approx(1, rel=0.2)


def test_the_limit(monkeypatch):
    monkeypatch.setattr(kinds, "MAX_LEVELS", 50)
    with pytest.raises(ValueError, match="60 levels, and the limit is 50"):
        fit_table(table(300, 60)[0], "y")


def test_many_groups_can_still_be_left_out_one_by_one(monkeypatch):
    monkeypatch.setattr(linear, "_MANY_LEVELS", 3)
    frame = table(1020, 5)[0].assign(visit=np.arange(1020) // 2)
    assert fit_table(frame, "y", group="visit", cv="loo", decays=[0.1]).sweep.settings["engine"] == "exact"

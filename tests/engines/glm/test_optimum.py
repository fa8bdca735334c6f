"""Every strength's model is the optimum, whatever the shape and the scales."""

import numpy as np
import pandas as pd
import pytest
from glm_oracle import TWISTS, draw, losses, newton, scales
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, TweedieRegressor

from weightdecay import fit_table, from_decay, sweep_glm, to_decay

DECAYS = np.geomspace(1e-6, 10, 15)
KINDS = [("logistic", 2), ("logistic", 4), ("poisson", 2), ("gamma", 2), ("tweedie", 2)]


def assert_optimal(sweep, X, y, family, decay, *, weights=None, standardize=True, **options):
    scale, total = scales(X, weights), len(y) if weights is None else weights.sum()
    coef, intercept = newton(X, y, family, decay * total, weights=weights, scale=scale if standardize else 1, **options)
    model = sweep.model(decay)
    assert np.abs((model.coef - coef) * scale).max() < 1e-6 * np.abs(coef * scale).max()
    eta = X @ coef.T + intercept + options.get("offset", np.zeros(len(y)))[:, None]
    assert_allclose(sweep.train_loss[sweep.index_of(decay)], np.average(losses(family, y, eta), weights=weights), 1e-4)


def test_the_small_example_by_hand():
    sweep = sweep_glm(np.arange(6)[:, None], [0, 0, 1, 0, 1, 1], decays=[0.1], standardize=False)
    assert_allclose([*sweep.model().coef, sweep.model().intercept], [0.878052, -2.195130], atol=1e-6)
    assert_allclose(sweep.valid_loss, 0.798182, rtol=1e-4)


@pytest.mark.parametrize("twist", TWISTS)
@pytest.mark.parametrize(("family", "n_classes"), KINDS)
def test_hard_inputs_give_the_optimum(family, n_classes, twist):
    seed = TWISTS.index(twist) + n_classes
    X, y = draw(seed, family, 80, 6, twist, n_classes)
    standardize = twist not in ("unscaled", "timestamps", "separable")
    weights = np.random.default_rng(seed).gamma(1, size=80) if seed % 2 else None
    options = {"family": family, "decays": DECAYS, "standardize": standardize, "sample_weight": weights}
    sweep = sweep_glm(X, y, valid=(X, y), **options)
    for decay in DECAYS[[0, 5, 13]]:
        assert_optimal(sweep, X, y, family, decay, weights=weights, standardize=standardize)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("twist", ["plain", "twins", "timestamps"])
@pytest.mark.parametrize(("family", "n_classes"), KINDS[:3])
def test_wide_data(family, n_classes, twist, intercept):
    X, y = draw(1, family, 30, 50, twist if intercept else "plain", n_classes)
    standardize, weights = twist == "twins", np.random.default_rng(0).gamma(2, size=30)
    options = {"standardize": standardize, "fit_intercept": intercept, "sample_weight": weights}
    sweep = sweep_glm(X, y, family=family, decays=[1e-3, 1], valid=(X, y), **options)
    for decay in sweep.decays:
        assert_optimal(sweep, X, y, family, decay, weights=weights, standardize=standardize, intercept=intercept)


def test_many_rows_in_float32_still_give_every_digit():
    X, y = draw(0, "logistic", 20_000, 12, "collinear")
    sweep = sweep_glm(X, y, decays=DECAYS)
    for decay in DECAYS[[0, 3, 14]]:
        assert_optimal(sweep, X, y, "logistic", decay)


@pytest.mark.parametrize("unit", [1e-40, 1e12, 1e50])
@pytest.mark.parametrize("family", ["poisson", "gamma", "tweedie"])
def test_amounts_beyond_float32(family, unit):
    X, y = draw(0, family, 200, 4)
    plain, scaled = (sweep_glm(X, each, family=family) for each in (y, y * unit))
    assert_allclose(scaled.model().coef, plain.model().coef, rtol=1e-5)
    assert_allclose(scaled.valid_loss / scaled.baseline_loss, plain.valid_loss / plain.baseline_loss, rtol=3e-3)


def test_sparse_text_needs_no_hessian_and_no_dense_copy():
    rng = np.random.default_rng(0)
    X = sparse.random_array((5000, 200_000), density=5e-5, format="csr", rng=rng)
    X = sparse.hstack([X, rng.standard_normal((5000, 2)) + 3], format="csr")
    y = X @ rng.standard_normal(X.shape[1]) > rng.logistic(size=5000)
    sweep = sweep_glm(X, y, decays=[1e-4, 1e-2], standardize=False)
    assert sweep.settings["validation"] == "5 folds, stratified"
    for decay in sweep.decays:
        peer = LogisticRegression(alpha=5000 * decay, solver="newton-cg", tol=1e-12).fit(X, y).coef_[0]
        assert_allclose(sweep.model(decay).coef, peer, atol=1e-6 * np.abs(peer).max())


def test_exposure_and_class_weights():
    X, y = draw(0, "poisson", 100, 4)
    exposure = np.random.default_rng(0).gamma(2, size=100)
    sweep = sweep_glm(X, y, family="poisson", exposure=exposure, decays=[0.1])
    assert_optimal(sweep, X, y, "poisson", 0.1, offset=np.log(exposure))
    model = sweep.model()
    assert_allclose(model.predict(X, exposure), model.predict(X) * exposure)
    assert_allclose(model.predict(X, exposure).sum(), y.sum())

    X, y = draw(0, "logistic", 100, 4, n_classes=3)
    balanced = sweep_glm(X, y, class_weight="balanced", decays=[0.1])
    assert_optimal(balanced, X, y, "logistic", 0.1, weights=1 / np.bincount(y)[y])
    named = sweep_glm(X, np.array(list("abc"))[y], class_weight={"b": 3}, decays=[0.1])
    assert_optimal(named, X, y, "logistic", 0.1, weights=np.where(y == 1, 3.0, 1.0))


def test_strengths_convert_to_scikit_learns():
    tight = {"solver": "newton-cholesky", "tol": 1e-12}
    C = from_decay(0.1, "logistic", n_rows=90)
    assert_allclose(to_decay([C, np.inf], "logistic", n_rows=90), [0.1, 0])
    alpha = from_decay(0.1, "glm")
    for family, peer in [
        ("logistic", LogisticRegression(alpha=1 / C, **tight)),
        ("logistic", LogisticRegression(alpha=from_decay(0.1, "ridge", n_rows=90), **tight)),
        ("poisson", PoissonRegressor(alpha=alpha, **tight)),
        ("gamma", GammaRegressor(alpha=alpha, **tight)),
        ("tweedie", TweedieRegressor(alpha=alpha, power=1.2, **tight)),
    ]:
        X, y = draw(0, family, 90, 5, n_classes=3)
        power = 1.2 if family == "tweedie" else None
        model = sweep_glm(X, y, family=family, power=power, decays=[0.1], standardize=False).model()
        assert_allclose(model.coef, peer.fit(X, y).coef_, atol=1e-6)
        assert_allclose(model.intercept, peer.intercept_, atol=1e-6)


@pytest.mark.parametrize(("family", "n_classes"), KINDS)
def test_decay_zero_is_the_maximum_likelihood(family, n_classes):
    X, y = draw(0, family, 300, 4, "unscaled", n_classes)
    assert_optimal(sweep_glm(X, y, family=family, decays=[0, 1], standardize=False), X, y, family, 0)
    twice = sweep_glm(np.hstack([X, X]), y, family=family, decays=[0], cv=3).model().coef
    assert_allclose(2 * twice[..., :4], newton(X, y, family, 0)[0].squeeze(), rtol=1e-4)


def test_decay_zero_without_an_optimum_is_refused():
    X, y = draw(0, "logistic", 100, 3)
    lone = np.column_stack([X, np.arange(100) == 0])
    no_claims = np.column_stack([X, y == 0])
    for features, target, family in [
        (*load_breast_cancer(return_X_y=True), "logistic"),
        (lone, y, "logistic"),
        (*draw(0, "logistic", 20, 50), "logistic"),
        (no_claims, 2 * y, "poisson"),
    ]:
        with pytest.raises(ValueError, match="Decay 0 has no finite optimum"):
            sweep_glm(features, target, family=family, decays=[0, 1])


def test_published_values(shared):
    claims = fit_table(
        shared("data/motor-claims.csv"),
        "Claims",
        family="poisson",
        exposure="Holders",
        categorical="District",
        decays=[0],
    )
    assert_allclose(64 * claims.sweep.train_loss, 51.420033, rtol=1e-7)
    for name, target, flag, trains, error in [
        ("Spam.txt", "spam", "test", 0, 0.0762),
        ("Vowel.txt", "y", "is_train", 1, 0.5130),
    ]:
        frame = pd.read_csv(shared(f"data/{name}")).drop(columns="row.names", errors="ignore")
        train, test = (part.drop(columns=flag) for _, part in sorted(frame.groupby(frame[flag] != trains)))
        valid = test.drop(columns=target), test[target]
        sweep = sweep_glm(train.drop(columns=target), train[target], valid=valid, decays=[0])
        assert_allclose(1 - sweep.metrics["accuracy"].values, error, atol=5e-5)


def test_few_positive_rows_and_extreme_weights_and_decays():
    X, y = np.random.default_rng(0).standard_normal((30_000, 8)), (np.arange(30_000) < 5) * 1
    sweep = sweep_glm(X, y, decays=DECAYS[:6])
    for decay in sweep.decays:
        assert_optimal(sweep, X, y, "logistic", decay)
    X, y = draw(0, "logistic", 1000, 5)
    plain = sweep_glm(X, y, decays=[1e-3, 1e30])
    assert_optimal(plain, X, y, "logistic", 1e30)
    for weight in (1e-50, 1e45):
        assert_allclose(sweep_glm(X, y, decays=plain.decays, sample_weight=weight).valid_loss, plain.valid_loss, 1e-5)


def test_standardized_sparse_folds_converge():
    rng = np.random.default_rng(0)
    X = sparse.random_array((4200, 6000), density=0.002, format="csr", rng=rng)
    y = X @ rng.standard_normal(6000) > rng.logistic(size=4200)
    sweep = sweep_glm(X, y, decays=[1e-4, 0.3])
    assert sweep.valid_loss[1] < 0.75 < sweep.valid_loss[0]


def test_many_classes_by_blocks():
    X, y = draw(0, "logistic", 400, 90, "separable", n_classes=12)
    assert_optimal(sweep_glm(X, y, decays=[1e-3, 0.1], cv=2), X, y, "logistic", 1e-3)

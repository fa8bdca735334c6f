"""`feature_groups`, against scikit-learn's refits and the marginal likelihood written out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import KFold

from weightdecay import report, sweep_exact, sweep_glm
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.quadratic import gram

TIGHT = {"tol": 1e-12, "max_iter": 10_000}


def problem(n_rows, n_features, n_targets=1, seed=0):
    """Three groups, with much, little and no signal."""
    rng, groups = np.random.default_rng(seed), np.arange(n_features) % 3
    X = rng.normal(size=(n_rows, n_features)) + rng.normal(size=(n_rows, 1)) / 2
    signal = X @ (rng.normal(size=(n_features, n_targets)) * np.array([3, 1, 0])[groups, None]) / n_features**0.5
    return X * rng.uniform(0.5, 20, n_features) + 7, signal, groups, rng


def penalised_units(sweep, X, groups, weights=None, target=0, standardize=True):
    spread = np.sqrt(np.diag(np.cov(X.T, aweights=weights, bias=True))) if standardize else 1
    return spread * np.sqrt([np.atleast_1d(sweep.group_decays[group])[target] for group in groups])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("shape", [(150, 12, 1), (40, 90, 1), (30, 240, 1), (120, 15, 3), (120, 15, 20), (30, 240, 20)])
@pytest.mark.parametrize(("standardize", "intercept"), [(True, True), (False, False)])
def test_the_model_is_the_ridge_fit_at_its_strengths(form, shape, standardize, intercept):
    X, signal, groups, rng = problem(*shape)
    Y, weights = signal + rng.normal(size=signal.shape), rng.uniform(0.2, 3, len(X))
    options = {"sample_weight": weights, "standardize": standardize, "fit_intercept": intercept}
    sweep = sweep_exact(form(X), Y, feature_groups=groups, decays=[0.5, 2], **options)
    for target in (0, shape[2] - 1):
        units = penalised_units(sweep, X, groups, weights, target, standardize)
        refit = Ridge(weights.sum(), fit_intercept=intercept, solver="svd").fit(X / units, Y[:, target], weights)
        assert_allclose(sweep.model().predict(X)[:, target], refit.predict(X / units), atol=1e-5)


@pytest.mark.parametrize("shape", [(200, 30), (60, 120), (50, 300)])
def test_strengths_maximize_the_marginal_likelihood(shape):
    X, signal, groups, rng = problem(*shape)
    y, Z = signal[:, 0] + rng.normal(size=len(X)), (X - X.mean(axis=0)) / X.std(axis=0)
    contrasts = np.linalg.svd(np.ones((len(X), 1)))[0][:, 1:]
    y_, Z_ = contrasts.T @ y, contrasts.T @ Z

    def evidence(log_decays):
        K = np.eye(len(y_)) + Z_ / (len(X) * np.exp(log_decays.clip(-12, 20)))[groups] @ Z_.T
        return -(np.linalg.slogdet(K)[1] + len(y_) * np.log(y_ @ np.linalg.solve(K, y_))) / 2

    found = np.log(list(sweep_exact(X, y, feature_groups=groups, decays=[1]).group_decays.values()))
    assert evidence(found) > -optimize.minimize(lambda each: -evidence(each), np.zeros(3)).fun - 0.3


@pytest.mark.parametrize("shape", [(200, 12), (45, 90)])
@pytest.mark.parametrize("kind", ["two", "three", "poisson", "gamma"])
def test_a_glm_is_the_optimum_at_its_strengths(shape, kind):
    X, signal, groups, rng = problem(*shape, n_targets=3)
    noisy, mean = signal + rng.gumbel(size=signal.shape), np.exp(signal[:, 0] / 3)
    y, family, peer = {
        "two": (noisy[:, :2].argmax(axis=1), "logistic", LogisticRegression(alpha=len(X), **TIGHT)),
        "three": (noisy.argmax(axis=1), "logistic", LogisticRegression(alpha=len(X), **TIGHT)),
        "poisson": (rng.poisson(3 * mean), "poisson", PoissonRegressor(**TIGHT)),
        "gamma": (rng.gamma(4, mean), "gamma", GammaRegressor(**TIGHT)),
    }[kind]
    sweep = sweep_glm(X, y, family=family, feature_groups=groups)
    Z = (X - X.mean(axis=0)) / penalised_units(sweep, X, groups)
    method = "predict_proba" if family == "logistic" else "predict"
    assert_allclose(getattr(sweep.model(), method)(X), getattr(peer.fit(Z, y), method)(Z), rtol=2e-4, atol=2e-5)


def test_each_fold_learns_its_strengths_for_itself():
    X, signal, groups, rng = problem(90, 20)
    y, rows = signal[:, 0] + rng.normal(size=90), np.arange(90)
    folds = [(rows[rows % 3 != fold], rows[rows % 3 == fold]) for fold in range(3)]
    models = [sweep_exact(X[train], y[train], feature_groups=groups, decays=[1]).model() for train, _ in folds]
    errors = [model.predict(X[test]) - y[test] for model, (_, test) in zip(models, folds, strict=True)]
    sweep = sweep_exact(X, y, feature_groups=groups, decays=[1], cv=folds)
    assert_allclose(sweep.valid_loss, np.mean(np.square(errors)), rtol=1e-9)


def test_noise_in_fifty_groups_is_no_better_than_the_mean():
    ratios = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        sweep = sweep_exact(rng.normal(size=(150, 200)), rng.normal(size=150), feature_groups=np.arange(200) % 50)
        ratios.append(sweep.valid_loss.min() / sweep.baseline_loss)
    assert np.mean(ratios) > 0.995


@pytest.mark.parametrize("shape", [(300, 20), (80, 400)])
def test_many_targets_get_strengths_of_their_own(shape):
    rng, groups = np.random.default_rng(0), np.arange(shape[1]) % 2
    X = rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1])) * groups
    X += rng.normal(size=(shape[0], 6)) @ rng.normal(size=(6, shape[1])) * (1 - groups) + rng.normal(size=shape)
    is_own = groups[:, None] == np.arange(24) % 2
    Y = X @ (rng.normal(size=is_own.shape) * is_own) / shape[1] ** 0.5 + rng.normal(size=(shape[0], 24)) / 2
    sweep = sweep_exact(X, Y, feature_groups=groups, cv=KFold(4))
    assert ((sweep.group_decays[0] < sweep.group_decays[1]) == (np.arange(24) % 2 == 0)).all()
    alone = [sweep_exact(X, y, feature_groups=groups, decays=[1], cv=KFold(4)).valid_loss[0] for y in Y.T]
    assert sweep.valid_loss.min() < 1.06 * np.mean(alone)


def test_order_labels_and_container_change_nothing(tmp_path):
    import dask.array as da

    X, signal, groups, rng = problem(120, 9)
    y, order, names = signal[:, 0] + rng.normal(size=120), rng.permutation(120), list("abcdefghi")
    first = sweep_exact(X, y, feature_groups=groups)
    by_name = {name: f"<g{group}>" for name, group in reversed(list(zip(names, groups, strict=True)))}
    framed = sweep_exact(pd.DataFrame(X[order], columns=names), y[order], feature_groups=by_name)
    for other in framed, sweep_exact(da.from_array(X, chunks=50), da.from_array(y, chunks=50), feature_groups=groups):
        assert_allclose(other.valid_loss, first.valid_loss, rtol=1e-7)
        assert_allclose(list(other.group_decays.values()), list(first.group_decays.values()), rtol=1e-6)
    assert "&lt;g2&gt;" in report(framed, tmp_path / "report.html").read_text("utf-8")


def test_an_exact_fit_and_constant_columns():
    X, _, groups, _ = problem(60, 9)
    X[:, groups == 2] = 5
    sweep = sweep_exact(X, np.column_stack([2 * X[:, 0] - 1, np.full(60, 3)]), feature_groups=groups)
    assert_allclose(sweep.model().coef, [[2] + [0] * 8, [0] * 9], atol=1e-7)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"feature_groups": [0, 1]}, "each of X's 3 columns"),
        ({"feature_groups": [0, 1, np.nan]}, "missing label at column 2"),
        ({"feature_groups": {"a": 0}}, "no column names"),
        ({"feature_groups": [0, 1, 1], "cv": "loo"}, "600 folds are too many"),
        ({"feature_groups": [0, 1, 1], "sample_weight": np.zeros(600)}, "weight is zero"),
    ],
)
def test_refusals(options, complaint):
    X, signal, _, _ = problem(600, 3)
    with pytest.raises(ValueError, match=complaint):
        sweep_exact(X, signal, **options)


def test_the_compiled_products_are_the_dense_ones():
    rng = np.random.default_rng(0)
    cells, weights = sparse.random_array((40_000, 30), density=0.3, rng=rng, format="csr"), rng.random(40_000)
    bases, groups = [1, rng.normal(size=(20, 6)), 9], np.zeros(16, np.intp)
    design = Design(encode=sparse.csr_array, filled=9, bases=bases, groups=groups, shape=groups + 1.0, kinds=groups[:1])
    Z = (cells @ design.basis).toarray()
    assert_allclose(gram._from_cells(design, cells, weights), Z.T @ (Z * weights[:, None]), atol=1e-8)


def test_held_out_rows_may_be_sparse_and_so_may_all():
    X, signal, groups, rng = problem(100, 9)
    X *= rng.random(X.shape) < 0.3
    dense, thin = (
        sweep_exact(X, signal, feature_groups=groups, valid=(f(X), signal)) for f in (np.array, sparse.csr_array)
    )
    assert_allclose(thin.valid_loss, dense.valid_loss)
    assert not sweep_exact(sparse.csr_array((100, 9)), signal, feature_groups=groups).model().coef.any()


@pytest.mark.parametrize("n_features", [30, 300])
def test_many_well_predicted_targets_are_scored_as_refits(n_features):
    rng, groups, rows = np.random.default_rng(0), np.arange(n_features) % 3, np.arange(160)
    X = rng.normal(size=(160, 5)) @ rng.normal(size=(5, n_features)) + rng.normal(size=(160, n_features)) / 100
    Y = X @ rng.normal(size=(n_features, 17)) + rng.normal(size=(160, 17)) / 100
    options = {"feature_groups": groups, "decays": [1]}
    refit = sweep_exact(X[:120], Y[:120], valid=(X[120:], Y[120:]), **options)
    assert_allclose(sweep_exact(X, Y, cv=[(rows[:120], rows[120:])], **options).valid_loss, refit.valid_loss, rtol=0.01)


def test_one_huge_column_does_not_speak_for_its_group():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 9)) * [*[1] * 8, 1e7]
    y = X[:, :3].sum(axis=1) + rng.normal(size=200)
    sweep = sweep_exact(X, y, feature_groups=[0] * 9, standardize=False, decays=[0, 1])
    assert_allclose(sweep.model(0).coef, np.linalg.lstsq(X - X.mean(axis=0), y)[0], atol=1e-7)
    assert sweep.valid_loss[1] < 1.3

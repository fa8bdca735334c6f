"""Ill-conditioned inputs against 130-digit refits, on every kind of storage."""

import dask.array as da
import numpy as np
import pytest
from hard_inputs import EDITS, duplicate_row, hard_input, level_seen_once, unchanged
from numpy.testing import assert_allclose
from oracles import problem, refits, scales
from scipy import linalg, sparse
from sklearn.model_selection import KFold, LeaveOneGroupOut

from weightdecay import sweep_exact
from weightdecay.engines.ridge import solver
from weightdecay.engines.ridge.routes import careful
from weightdecay.engines.ridge.routes.choice import only

DECAYS = [0, 1e-6, 1]
ROUTES = {
    "dense": (np.asarray, {}),
    "sparse": (sparse.csr_array, {}),
    "tensors": (np.asarray, {"device": "cpu"}),
    "dask": (lambda X: da.from_array(X, ((3, 0, len(X) - 3), X.shape[1])), {}),
}
SETTINGS = {
    "plain": (False, True, False),
    "scaled, weighted": (True, True, True),
    "no intercept": (False, False, True),
}


def check(X, y, w, cv, standardize=False, intercept=True, routes=ROUTES):
    splits = cv and list(KFold(cv, shuffle=True, random_state=0).split(X))
    losses, coefs = refits(X, y, DECAYS, splits, w, standardize, intercept, precise=True)
    options = {"cv": cv, "sample_weight": w, "standardize": standardize, "fit_intercept": intercept}
    for name, (store, more) in routes.items():
        # The gate looks at the weakest strength, so each gets its turn at being that.
        for first in range(1 if name == "dask" else len(DECAYS)):
            sweep = sweep_exact(store(X), y, decays=DECAYS[first:], **options, **more)
            assert_allclose(sweep.valid_loss_by_target, losses[first:], rtol=1e-6, err_msg=name)
            for decay, expected in zip(DECAYS[first:], coefs[first:], strict=True):
                assert_allclose(sweep.model(decay).coef, expected, atol=1e-6 * np.abs(expected).max(), err_msg=name)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("cv", [None, 3])
@pytest.mark.parametrize("shape", [(24, 5), (9, 22)], ids=["tall", "wide"])
@pytest.mark.parametrize("edit", EDITS)
def test_hard_inputs(edit, shape, cv, setting):
    standardize, intercept, weighted = SETTINGS[setting]
    routes = ROUTES if setting != "no intercept" else {name: ROUTES[name] for name in ("dense", "sparse")}
    check(*hard_input(edit, shape, 2, weighted), cv, standardize, intercept, routes)


@pytest.mark.parametrize("shape", [(10, 9), (11, 9)])
@pytest.mark.parametrize("edit", EDITS)
def test_nearly_square_inputs(edit, shape):
    check(*hard_input(edit, shape), None, routes={"dense": ROUTES["dense"]})


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("edit", EDITS)
@only("shared kernel", "tridiagonal", "dominant columns", "kernel", "rotated QR")
def test_folds_through_a_tridiagonal_kernel(edit, setting):
    standardize, intercept, weighted = SETTINGS[setting]
    X, y, w = hard_input(edit, (12, 14), 2, weighted)
    check(X, y, w, 3, standardize, intercept, {name: ROUTES[name] for name in ("dense", "sparse")})


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("setting", ["plain", "no intercept"])
@pytest.mark.parametrize("sizes", [[1e5], [1e14], [1e12, 1e6], [1e8, 1e8, 1e8], [1e9, 1e6, 1e3]], ids=str)
@only("dominant columns", "kernel")
def test_a_few_dominant_columns_need_no_slow_factorization(sizes, setting, cv):
    _, intercept, weighted = SETTINGS[setting]
    X, y, w = hard_input(duplicate_row, (16, 24), 2, weighted)
    X[:, : len(sizes)] *= sizes
    check(X, y, w, cv, False, intercept, {name: ROUTES[name] for name in ("dense", "sparse", "tensors")})
    if cv is None:  # across the whole automatic grid, and for each coefficient on its own scale
        sweep = sweep_exact(X, y, sample_weight=w, standardize=False, fit_intercept=intercept)
        decays = sweep.decays[::20]
        losses, coefs = refits(X, y, decays, None, w, False, intercept, precise=True)
        assert_allclose(sweep.valid_loss_by_target[::20], losses, rtol=1e-6)
        for decay, expected in zip(decays, coefs * X.std(axis=0), strict=True):
            assert_allclose(sweep.model(decay).coef * X.std(axis=0), expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", [(12, 9), (9, 22)], ids=["tall", "wide"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_cholesky_factor_for_each_strength(edit, shape, setting):
    standardize, intercept, weighted = SETTINGS[setting]
    X, y, w = hard_input(edit, shape, 2, weighted)
    options = {"sample_weight": w, "standardize": standardize, "fit_intercept": intercept, "decays": [1e-3, 1, 100]}
    expected = sweep_exact(X, y, **options)
    with only("Cholesky", *["QR"] if shape[0] > shape[1] else ["rotated QR"]):
        found = sweep_exact(X, y, **options)
    assert edit is not unchanged or "few strengths" in found.settings["route"]
    for name in "valid_loss_by_target", "train_loss", "weight_norm", "dof", "baseline_loss":
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, err_msg=name)
    assert_allclose(found.valid_se, expected.valid_se, atol=1e-6 * expected.valid_loss.max())
    assert_allclose(found.model(1).predict(X), expected.model(1).predict(X), rtol=1e-6)


@pytest.mark.parametrize("cv", [None, 4])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("gaps", [[1e-7], [1e-5, 1e-8], [0, 1e-6]], ids=str)
@only("kernel", "near copies")
def test_near_copies_need_no_slow_factorization(gaps, setting, cv):
    standardize, intercept, weighted = SETTINGS[setting]
    X, y, w = hard_input(unchanged, (16, 24), 2, weighted)
    for row, gap in enumerate(gaps):
        X[row] = X[-1 - row] + gap * X[row]
    check(X, y, w, cv, standardize, intercept, {name: ROUTES[name] for name in ("dense", "sparse")})


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("shape", [(24, 5), (12, 22)], ids=["tall", "wide"])
@pytest.mark.parametrize("edit", EDITS)
def test_small_folds_in_closed_form(edit, shape, setting, monkeypatch):
    standardize, intercept, weighted = SETTINGS[setting]
    X, y, w = hard_input(edit, shape, 2, weighted)
    groups = np.arange(len(X)) % 5
    options = {"groups": groups, "cv": "loo", "sample_weight": w, "fit_intercept": intercept}
    scale = scales(X, np.ones(len(X)) if w is None else w) if standardize else 1
    for first in 0, 2:
        expected = sweep_exact(X / scale, y, decays=DECAYS[first:], standardize=False, **options)
        with monkeypatch.context() as patch:
            patch.setattr(solver, "MOST_SCALED_APART", 2)
            found = sweep_exact(X, y, decays=DECAYS[first:], standardize=standardize, **options)
        for name in "valid_loss_by_target", "baseline_loss":
            assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6, err_msg=name)
        assert_allclose(found.valid_se, expected.valid_se, atol=1e-6 * expected.valid_loss.max())
        residuals = expected.scores.sample.residuals
        assert_allclose(found.scores.sample.residuals, residuals, atol=1e-6 * np.abs(residuals).max())


def test_many_groups_equal_refits_that_are_scaled_once():
    X, y = problem(400, 6)
    groups = np.append(np.random.default_rng(0).integers(130, size=250), np.full(150, 130))
    X[:, 0] *= groups == 3
    splits = list(LeaveOneGroupOut().split(X, y, groups))
    expected, _ = refits(X / X.std(axis=0), y, DECAYS, splits)
    for store, cv in (np.asarray, "loo"), (sparse.csr_array, LeaveOneGroupOut()):
        assert_allclose(sweep_exact(store(X), y, decays=DECAYS, groups=groups, cv=cv).valid_loss_by_target, expected)


def test_a_perfect_fit_has_no_negative_loss_and_ties_go_to_the_stronger():
    X = np.random.default_rng(0).normal(size=(40, 6))
    sweep = sweep_exact(X, X.sum(axis=1), decays=[0, 1e-20, 1e-18, 1], cv=5)
    assert sweep.best_decay == 1e-18
    assert 0 <= sweep.valid_loss[0] < 1e-28


def test_an_svd_that_does_not_converge_is_done_the_slow_way(monkeypatch):
    def svd(*arguments, lapack_driver="gesdd", real=linalg.svd, **options):
        if lapack_driver == "gesdd":
            raise linalg.LinAlgError("SVD did not converge")
        return real(*arguments, lapack_driver=lapack_driver, **options)

    monkeypatch.setattr(linalg, "svd", svd)
    check(*hard_input(level_seen_once, (24, 5)), None, routes={"dense": ROUTES["dense"]})


def test_rounding_in_common_levels_gives_a_rare_level_no_direction_of_its_own():
    X = np.eye(101)[np.r_[np.arange(1999) % 100, 100]]
    X -= X.mean(axis=0) * (1 + 1e-13)  # means as a long sum leaves them
    tolerance = careful.rank_tolerance(*X.shape)
    for shift in range(0, 101, 10):  # which column is pivoted last depends on their order
        assert len(careful.factorize(np.roll(X, shift, axis=1), X[:, :1], None, tolerance).s) == 100

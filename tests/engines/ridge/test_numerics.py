"""Ill-conditioned inputs against 130-digit refits, on every kind of storage."""

import dask.array as da
import numpy as np
import pytest
from hard_inputs import EDITS, duplicate_row, hard_input, level_seen_once
from numpy.testing import assert_allclose
from oracles import refits
from scipy import linalg, sparse
from sklearn.model_selection import KFold

from weightdecay import sweep_exact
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

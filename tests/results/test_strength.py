"""Each conversion against the library itself. PyTorch's and d2l's are in test_sgd.py."""

import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import problem
from sklearn.linear_model import Ridge, SGDRegressor

from weightdecay import from_decay, sweep_exact, to_decay

X, y = problem(40, 3)
WEIGHTS = np.random.default_rng(0).uniform(1, 4, 40)


def ours(weights=None):
    return sweep_exact(X, y, decays=[0.7], sample_weight=weights, standardize=False).model().coef


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_scikit_learn(weights):
    ridge = Ridge(from_decay(0.7, "ridge", n_rows=40, sample_weight=weights))
    assert_allclose(ridge.fit(X, y, weights).coef_, ours(weights))
    alpha = from_decay(0.7, "sgdregressor", sample_weight=weights)
    sgd = SGDRegressor(alpha=alpha, max_iter=20_000, tol=None, power_t=0.4, random_state=0)
    assert_allclose(sgd.fit(X, y, sample_weight=weights).coef_, ours(weights), atol=2e-3)


def test_himalaya():
    ridge = pytest.importorskip("himalaya.ridge")
    assert_allclose(ridge.Ridge(from_decay(0.7, "himalaya", n_rows=40), fit_intercept=True).fit(X, y).coef_, ours())


@pytest.mark.parametrize("weights", [np.ones(40), WEIGHTS])
def test_glmnet(weights, tmp_path):
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(glmnet)"], capture_output=True).returncode
    ):
        pytest.skip("R's glmnet is not installed")
    np.savetxt(tmp_path / "d", np.column_stack([X, y, weights]))
    strength = from_decay(0.7, "glmnet", y=y, sample_weight=weights)
    fit = f"glmnet::glmnet(d[,1:3], d[,4], weights=d[,5], alpha=0, lambda={strength}, standardize=FALSE, thresh=1e-20)"
    printed = subprocess.check_output(
        ["Rscript", "-e", f"d <- as.matrix(read.table('d')); cat({fit}$beta[,1])"], cwd=tmp_path
    )
    assert_allclose(list(map(float, printed.split())), ours(weights), rtol=1e-5)


def test_round_trips_and_refusals():
    assert (from_decay(5, "d2l"), from_decay(3, "torch", n_targets=3)) == (5, 2)
    assert_allclose(to_decay(from_decay([0, 2], "glmnet", y=y), "glmnet", y=y), [0, 2])
    for library, message in (
        ("adamw", "no equivalent"),
        ("ridge", "n_rows"),
        ("glmnet", "y="),
        ("other", "one of"),
    ):
        with pytest.raises(ValueError, match=message):
            from_decay(1, library)

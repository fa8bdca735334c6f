import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from oracles import problem
from scipy import sparse
from sklearn import linear_model, metrics
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from weightdecay import RidgeCV, sweep_exact

ALPHAS = [30, 0.03, 300, 3, 0.3]


def assert_same(X, y, options, **fit):
    ours, theirs = (kind(ALPHAS, **options).fit(X, y, **fit) for kind in (RidgeCV, linear_model.RidgeCV))
    learned = [name for name in vars(theirs) if name.endswith("_")]
    assert {name for name in vars(ours) if name.endswith("_")} == {*learned, "sweep_"}
    for name in learned:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name)), name
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-7, atol=1e-10, err_msg=name)
    assert ours.predict(X).shape == theirs.predict(X).shape
    assert_allclose(ours.sweep_.model().predict(X).ravel(), theirs.predict(X).ravel(), rtol=1e-7)


@parametrize_with_checks([RidgeCV(), RidgeCV("auto", cv=3)])
def test_estimator_rules(estimator, check):
    with warnings.catch_warnings(action="ignore"):
        check(estimator)


def test_the_same_parameters_and_defaults():
    assert RidgeCV().get_params() == linear_model.RidgeCV().get_params()


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("n_targets", [None, 1, 3])
@pytest.mark.parametrize("shape", [(41, 6), (15, 30)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"fit_intercept": False, "gcv_mode": "svd"},
        {"store_cv_results": True},
        {"store_cv_results": True, "scoring": "neg_mean_absolute_error"},
        {"alpha_per_target": True},
        {"alpha_per_target": True, "scoring": "r2"},
        {"cv": 4},
        {"cv": 3, "scoring": "neg_mean_squared_error", "fit_intercept": False},
        {"cv": ms.ShuffleSplit(3, test_size=0.3, random_state=0), "scoring": "neg_mean_absolute_error"},
    ],
    ids=str,
)
def test_matches_scikit_learn(options, shape, n_targets, weighted):
    X, y = problem(*shape, n_targets, noise=1)
    if n_targets is None and options.get("alpha_per_target") and "scoring" in options:
        y = y[:, None]  # scikit-learn fails on a vector here
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X)) if weighted else None
    assert_same(X, y, options, sample_weight=weights)


def test_rows_of_weight_zero_and_plain_scorers():
    X, y = problem(30, 4)
    assert_same(X, y, {"store_cv_results": True}, sample_weight=np.arange(30) % 3)
    for cv in (None, 3):
        assert_same(X, y, {"cv": cv, "scoring": lambda model, X, y: -np.abs(model.predict(X) - y).max()})


def test_metadata_routing():
    X, y = problem(30, 4)
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = metrics.get_scorer("r2").set_score_request(sample_weight=False)
        assert_same(X, y, {"cv": ms.GroupKFold(3)}, groups=np.arange(30) % 5)
        assert_same(X, y, {"cv": 3, "scoring": scorer}, sample_weight=1 + np.arange(30) % 3)


def test_ties_go_to_the_first_alpha():
    X, y = np.ones((9, 2)), np.arange(9.0)
    assert RidgeCV([3, 1, 9]).fit(X, y).alpha_ == RidgeCV([3, 1, 9], cv=3).fit(X, y).alpha_ == 3


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
def test_an_alpha_for_each_target_with_folds(scoring):
    X, Y = problem(50, 20, 2)
    Y[:, 1] += np.random.default_rng(1).normal(0, 20, 50)
    ours = RidgeCV(ALPHAS, cv=4, alpha_per_target=True, scoring=scoring).fit(X, Y)
    alone = [linear_model.RidgeCV(ALPHAS, cv=4, scoring=scoring).fit(X, y) for y in Y.T]
    assert ours.alpha_[0] != ours.alpha_[1]
    for name in ("alpha_", "best_score_", "coef_"):
        assert_allclose(getattr(ours, name), [getattr(model, name) for model in alone])


def test_automatic_alphas_and_other_inputs():
    X, y = problem(50, 20)
    model = RidgeCV("auto").fit(X, y)
    assert_allclose(model.alpha_, 50 * sweep_exact(X, y, standardize=False).best_decay)
    assert_allclose(RidgeCV("auto").fit(sparse.csc_matrix(X), y).predict(sparse.csr_matrix(X)), model.predict(X))
    assert RidgeCV().fit(X.astype(np.float32), y).coef_.dtype == np.float32
    frame = pd.DataFrame(X).add_prefix("f")
    assert RidgeCV().fit(frame, y).feature_names_in_.tolist() == list(frame)


def test_pipelines():
    X, y = problem(50, 5)
    ours, theirs = (make_pipeline(StandardScaler(), kind(ALPHAS)) for kind in (RidgeCV, linear_model.RidgeCV))
    assert_allclose(*(ms.cross_validate(clone(each), X, y, n_jobs=2)["test_score"] for each in (ours, theirs)))
    assert_allclose(pickle.loads(pickle.dumps(ours.fit(X, y))).predict(X), theirs.fit(X, y).predict(X))


@pytest.mark.filterwarnings("ignore")
def test_awkward_scorers():
    X, y = problem(40, 4)
    assert_same(X, y, {"cv": 3, "scoring": "neg_max_error"}, sample_weight=1 + np.arange(40) % 3)
    assert_same(X, np.exp(y / 4), {"cv": 3, "scoring": "neg_mean_gamma_deviance"})
    assert_same(X, y, {"cv": 3, "scoring": lambda model, X, y: -abs(model.alpha - 3)})
    with pytest.warns(UserWarning, match="NaN"):
        RidgeCV(cv=40).fit(X, y)


def test_a_splitter_gets_the_frame_and_its_routed_metadata():
    class ByTime(ms.BaseCrossValidator):
        __metadata_request__split = {"times": True}  # noqa: RUF012

        def split(self, X, y=None, groups=None, times=None):
            assert hasattr(X, "index")
            yield np.flatnonzero(times < 20), np.flatnonzero(times >= 20)

        def get_n_splits(self, X=None, y=None, groups=None, times=None):
            return 1

    rng = np.random.default_rng(0)
    X, y, times = pd.DataFrame(rng.normal(size=(40, 3))), rng.normal(size=40), rng.permutation(40)
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (kind(cv=ByTime()).fit(X, y, times=times) for kind in (RidgeCV, linear_model.RidgeCV))
    assert_allclose(ours.best_score_, theirs.best_score_)

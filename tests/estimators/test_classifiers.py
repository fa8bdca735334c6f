"""The two classifiers against scikit-learn's own."""

import warnings

import numpy as np
import pytest
from glm_oracle import draw
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from weightdecay import LogisticRegressionCV, RidgeClassifierCV

WEIGHTS = np.random.default_rng(0).gamma(2, size=90)


@parametrize_with_checks([LogisticRegressionCV(alphas=[10, 0.1], cv=3), RidgeClassifierCV()])
def test_estimator_rules(estimator, check):
    with warnings.catch_warnings(action="ignore"):
        check(estimator)


def both(ours, n_classes, weights, **options):
    X, y = draw(0, "logistic", 90, 5, n_classes=n_classes)
    y = np.array(["x", "y", "z"])[y]
    with warnings.catch_warnings(action="ignore"):
        theirs = getattr(linear_model, ours.__name__)(**options).fit(X, y, weights)
    return X, y, ours(**options).fit(X, y, weights), theirs


def assert_same_attributes(ours, theirs, skipped=()):
    for name, expected in vars(theirs).items():
        if name.endswith("_") and not name.startswith("_") and name not in skipped:
            found = getattr(ours, name)
            if isinstance(expected, dict):
                assert list(found) == list(expected)
                found, expected = list(found.values()), list(expected.values())
            assert np.shape(found) == np.shape(expected), name
            if np.asarray(expected).dtype.kind == "f":
                assert_allclose(found, expected, rtol=1e-4, atol=1e-6, err_msg=name)
            elif name != "n_iter_":
                assert np.array_equal(found, expected), name


@pytest.mark.parametrize("kind", [LogisticRegressionCV, RidgeClassifierCV])
def test_the_same_parameters_and_defaults(kind):
    assert kind().get_params() == getattr(linear_model, kind.__name__)().get_params()


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (None, {}),
        (WEIGHTS, {"scoring": "neg_log_loss", "class_weight": "balanced", "use_legacy_attributes": True}),
        (None, {"scoring": "roc_auc_ovr", "l1_ratios": (0,), "refit": False, "fit_intercept": False}),
        (
            WEIGHTS,
            {
                "scoring": "balanced_accuracy",
                "l1_ratios": (0,),
                "use_legacy_attributes": False,
                "class_weight": {"x": 2},
            },
        ),
    ],
)
@pytest.mark.parametrize("grid", ["alphas", "Cs"])
def test_logistic_regression_cv(n_classes, weights, options, grid):
    tight = {grid: [1, 0.01, 30], "cv": 3, "solver": "newton-cg", "tol": 1e-10}
    X, y, ours, theirs = both(LogisticRegressionCV, n_classes, weights, **tight, **options)
    assert_same_attributes(ours, theirs)
    assert_allclose(ours.C_ * ours.alpha_, 1)
    assert_allclose(ours.Cs_ * ours.alphas_, 1)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)
    assert_allclose(ours.score(X, y), theirs.score(X, y), rtol=1e-5)


@pytest.mark.parametrize("options", [{}, {"Cs": 3}, {"alphas": [0, 1]}, {"Cs": [np.inf, 1]}])
def test_the_grid_is_scikit_learns(options):
    _, _, ours, theirs = both(LogisticRegressionCV, 2, None, **options)
    assert_allclose(ours.alphas_, theirs.alphas_)
    assert ours.solver_ == theirs.solver_


@pytest.mark.parametrize(
    "options",
    [
        {"Cs": 3, "alphas": 3},
        {"Cs": [0]},
        {"alphas": [-1]},
        {"alphas": [np.inf]},
        {"alphas": 0.5},
        {"l1_ratios": None},
        {"dual": "yes"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LogisticRegressionCV(**options).fit(*draw(0, "logistic", 30, 2))


@pytest.mark.parametrize("options", [{"l1_ratios": [0, 0.5]}, {"l1_ratios": [1]}])
def test_other_penalties_are_refused_by_name(options):
    with pytest.raises(ValueError, match=r"penalty '(l1|elasticnet)'"):
        LogisticRegressionCV(**options).fit(*draw(0, "logistic", 30, 2))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    ("weights", "options"),
    [
        (None, {"store_cv_results": True}),
        (WEIGHTS, {"class_weight": "balanced"}),
        (WEIGHTS, {"cv": 4}),
        (None, {"cv": 3, "scoring": "f1_macro", "fit_intercept": False}),
    ],
)
def test_ridge_classifier_cv(n_classes, weights, options):
    X, _, ours, theirs = both(RidgeClassifierCV, n_classes, weights, alphas=[300, 0.1, 30], **options)
    assert_same_attributes(ours, theirs)
    assert (ours.predict(X) == theirs.predict(X)).all()


def test_leave_one_out_scores_two_classes_by_their_labels():
    X, y = draw(0, "logistic", 40, 5)
    fits = (linear_model.RidgeClassifier(3).fit(np.delete(X, row, 0), np.delete(y, row)) for row in range(40))
    scores = np.array([fit.decision_function(X[[row]])[0] for row, fit in enumerate(fits)])
    assert_allclose(RidgeClassifierCV([3], scoring="accuracy").fit(X, y).best_score_, np.mean((scores > 0) == y))
    assert_allclose(RidgeClassifierCV([3], scoring="roc_auc").fit(X, y).best_score_, roc_auc_score(y, scores))


def test_ties_go_to_the_first_C_and_a_weightless_fold_is_refused():
    X, y = draw(0, "logistic", 1000, 5)
    fitted = LogisticRegressionCV(Cs=np.geomspace(1e3, 1e6, 7)).fit(X, y, np.random.default_rng(0).random(1000))
    assert fitted.C_ == 1e3
    with pytest.raises(ValueError, match="weight 0"):
        LogisticRegressionCV(cv=3).fit(X, y, np.arange(1000) > 450)

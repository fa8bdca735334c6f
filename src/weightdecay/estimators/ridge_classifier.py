"""`RidgeClassifierCV`: scikit-learn's estimator, on the exact engine."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import column_or_1d, validate_data

from weightdecay.data.arrays import as_weights, training_data
from weightdecay.data.inputs import array_source
from weightdecay.estimators.classifiers import LinearClassifier, flat_if_single, likeliest
from weightdecay.estimators.common import ScorerCalls, computed, routed, scorer_of
from weightdecay.estimators.scoring import Grader
from weightdecay.estimators.search import RidgeSearch
from weightdecay.results.linear import LinearModel


class _Signs(LinearClassifier):
    """Least squares on targets of -1 and 1, of which a row may have several."""

    _is_multilabel: bool

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return (scores > 0).astype(np.int64) if self._is_multilabel else self.classes_[likeliest(scores)]


class _Echo(_Signs):
    """Lets a scorer grade decisions that are already made."""

    def decision_function(self, X: Any) -> np.ndarray:
        return flat_if_single(X)


class RidgeClassifierCV(RidgeSearch, _Signs):
    """Ridge regression on classes coded as -1 and 1, as in `sklearn.linear_model.RidgeClassifierCV`.

    Parameters, defaults and attributes are scikit-learn's. Beyond those, `alphas` may be "auto" or hold 0, and `sweep_`
    holds the whole curve, with decay = alpha / rows.

    >>> RidgeClassifierCV().fit([[0], [1], [2], [3]], ["a", "a", "b", "b"]).predict([[2.5]]).tolist()
    ['b']
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        class_weight: Any = None,
        store_cv_results: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.class_weight = class_weight
        self.store_cv_results = store_cv_results

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go to the splitter and the scorer by scikit-learn's metadata routing; `groups` always works."""
        alphas = self._checked_alphas()
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        X, y, sample_weight = computed(X, y, sample_weight)
        X, y = validate_data(self, X, y, accept_sparse="csr", ensure_all_finite=False, multi_output=True)
        self.classes_, signs, self._is_multilabel = _coded(y)
        y = y if self._is_multilabel or y.ndim == 1 else column_or_1d(y, warn=True)
        weights = as_weights(sample_weight, len(signs))
        if self.class_weight:
            weights = compute_sample_weight(self.class_weight, y) * (1 if weights is None else weights)

        source = array_source(training_data(X, signs), weights, None)
        split_params, score_params = routed(self, weights, params, has_scorer=self.scoring is not None)
        cv = self.cv
        if cv is not None and "groups" not in split_params:
            from sklearn.model_selection import check_cv

            cv = check_cv(cv, y, classifier=True)
        grader = _ClassGrader(self, source.data, False, False, ScorerCalls(len(signs), score_params), y)
        self.best_score_ = float(
            self._search(source, self._folds(cv, X, y, len(signs), split_params), grader, alphas, dtype)[0]
        )
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _coded(y: Any) -> tuple[np.ndarray, np.ndarray, bool]:
    """The classes, their columns of -1 and 1, and whether a row may have several."""
    if y.ndim == 1 and y.dtype.kind in "biuU":  # the binarizer's checks take longer than a small fit
        classes, codes = np.unique(y, return_inverse=True)
        columns = np.arange(len(classes)) if len(classes) > 2 else [1]
        return classes, np.where(codes[:, None] == columns, 1.0, -1.0), False
    binarizer = LabelBinarizer(neg_label=-1)
    signs = binarizer.fit_transform(y)
    return binarizer.classes_, signs, binarizer.y_type_.startswith("multilabel")


@dataclass(eq=False)
class _ClassGrader(Grader):
    labels: np.ndarray

    @property
    def follows_from_losses(self) -> bool:
        return False

    def truths(self, rows: Any) -> list[np.ndarray]:
        return [self.labels[rows]]

    def scorer(self) -> Any:
        is_plain = self.estimator.scoring in (None, "accuracy") and not self.estimator._is_multilabel
        return _accuracy if is_plain and self.grade.params.keys() <= {"sample_weight"} else scorer_of(self.estimator)

    def echo(self) -> Any:
        return self._like_the_estimator(_Echo())

    def blank_model(self) -> Any:
        return self._like_the_estimator(RidgeClassifierCV())

    def _like_the_estimator(self, model: _Signs) -> _Signs:
        model.classes_, model._is_multilabel = self.estimator.classes_, self.estimator._is_multilabel
        return model


def _accuracy(model: _Signs, X: Any, y: np.ndarray, sample_weight: Any = None) -> float:
    """scikit-learn's own checks its input at length, for each fold and alpha."""
    if sample_weight is not None and not np.any(sample_weight):
        return np.nan
    scores = X if isinstance(model, _Echo) else LinearModel(model.coef_, model.intercept_).predict(X)
    return float(np.average(model.classes_[likeliest(flat_if_single(scores))] == y, weights=sample_weight))

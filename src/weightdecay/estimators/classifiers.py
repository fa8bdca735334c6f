"""What the two classifiers share: predictions from coefficients."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from weightdecay.base.devices import host, untensored
from weightdecay.results.linear import LinearModel


class LinearClassifier(ClassifierMixin, BaseEstimator):
    classes_: np.ndarray
    coef_: Any
    intercept_: Any

    def decision_function(self, X: Any) -> np.ndarray:
        """(rows,) for the second of two classes, and otherwise (rows, classes)."""
        check_is_fitted(self, "coef_")
        X = validate_data(self, untensored(X), reset=False, accept_sparse="csr", ensure_all_finite=False)
        return flat_if_single(LinearModel(host(self.coef_), self.intercept_).predict(X))

    def predict(self, X: Any) -> np.ndarray:
        scores = self.decision_function(X)
        return self.classes_[likeliest(scores)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def flat_if_single(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1:] == (1,) else scores


def likeliest(scores: np.ndarray) -> np.ndarray:
    """The position of each row's class."""
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)

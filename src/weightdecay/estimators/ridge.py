"""`RidgeCV`: scikit-learn's estimator, on the exact engine."""

from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from weightdecay.base import checks
from weightdecay.base.devices import untensored
from weightdecay.data.arrays import as_weights, training_data
from weightdecay.data.inputs import array_source
from weightdecay.estimators.common import ScorerCalls, computed, require_booleans, routed
from weightdecay.estimators.scoring import Grader
from weightdecay.estimators.search import RidgeSearch
from weightdecay.results.linear import LinearModel


class RidgeCV(MultiOutputMixin, RegressorMixin, RidgeSearch):
    """Ridge regression with its `alpha` chosen by cross-validation, as in `sklearn.linear_model.RidgeCV`.

    It minimizes ‖y - Xw - b‖² + alpha·‖w‖², and does not standardize. Parameters, defaults and attributes are
    scikit-learn's. Beyond those, `alphas` may be "auto" or hold 0, `alpha_per_target` works with folds,
    and `sweep_` holds the whole curve, with decay = alpha / rows. `gcv_mode` is accepted and has no effect,
    since the route is chosen for accuracy and speed.

    >>> RidgeCV(alphas=[1.0, 10.0]).fit([[0], [1], [2], [3]], [1, 3, 2, 6]).alpha_
    1.0
    """

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Any = None,
        cv: Any = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.scoring = scoring
        self.cv = cv
        self.gcv_mode = gcv_mode
        self.store_cv_results = store_cv_results
        self.alpha_per_target = alpha_per_target

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """`params` go to the splitter and the scorer by scikit-learn's metadata routing; `groups` always works."""
        alphas = self._checked_alphas()
        require_booleans(self, "alpha_per_target")
        checks.one_of("gcv_mode", self.gcv_mode or "auto", ("auto", "svd", "eigen"))
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        X, y, sample_weight = computed(X, y, sample_weight)
        given, (X, y) = (X, y), self._validated(X, y)
        source = array_source(training_data(X, y), as_weights(sample_weight, len(y)), None)
        split_params, score_params = routed(self, source.data.weights, params, has_scorer=self.scoring is not None)
        folds = self._folds(self.cv, *given, len(y), split_params)

        per_target = bool(self.alpha_per_target) and source.n_targets > 1
        grader = Grader(self, source.data, source.layout.flat_target, per_target, ScorerCalls(len(y), score_params))
        best = self._search(source, folds, grader, alphas, dtype)
        self.best_score_ = best if self.alpha_per_target and y.ndim == 2 else float(best[0])
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, untensored(X), reset=False, accept_sparse="csr", ensure_all_finite=False)
        return LinearModel(self.coef_, self.intercept_).predict(X)

    def _validated(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        plain = all(type(array) is np.ndarray and array.dtype.kind == "f" and array.size for array in (X, y))
        if plain and X.ndim == 2:  # scikit-learn's checks would take as long as a small fit
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        return validate_data(
            self, X, y, accept_sparse="csr", ensure_all_finite=False, multi_output=True, y_numeric=True
        )

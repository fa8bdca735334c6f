"""`RidgeCV`: scikit-learn's estimator, on the exact engine."""

import warnings
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.validation import check_is_fitted, validate_data

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_weights, in_memory, is_dask, training_data
from weightdecay.data.inputs import array_source
from weightdecay.data.scaling import Options
from weightdecay.data.splits import Folds, consecutive_folds, make_folds
from weightdecay.engines.ridge.solver import solve
from weightdecay.engines.ridge.spectrum import GRID_SIZE
from weightdecay.estimators.scoring import Grader, by_folds, by_leave_one_out, scorer_of
from weightdecay.results.choice import Choice
from weightdecay.results.linear import LinearModel
from weightdecay.results.metrics import Metric
from weightdecay.results.sweep import Sweep


class RidgeCV(MultiOutputMixin, RegressorMixin, BaseEstimator):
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
        automatic = isinstance(self.alphas, str) and self.alphas == "auto"
        ascending = None if automatic else checks.strengths(self.alphas, "alphas")
        self._check_parameters()
        dtype = np.float32 if getattr(X, "dtype", None) == np.float32 else np.float64
        if is_dask(X):
            X, y, sample_weight = _computed(X, y, sample_weight)
        given, (X, y) = (X, y), self._validated(X, y)
        data = training_data(X, y)
        weights = as_weights(sample_weight, len(y))
        total_weight = len(y) if weights is None else weights.sum() or 1.0
        split_params, score_params = self._route(weights, params)
        source, options = array_source(data, weights, None), Options(False, bool(self.fit_intercept))
        folds = self._folds(*given, len(y), split_params)

        per_target = bool(self.alpha_per_target) and source.n_targets > 1
        grader = Grader(self, source.data, data.layout.flat_target, per_target, score_params)
        solver, decays = partial(solve, source, folds, options), None if ascending is None else ascending / total_weight
        if folds is None:
            scored = by_leave_one_out(grader, solver, decays, GRID_SIZE + 1 if decays is None else len(decays))
        else:
            scored = by_folds(grader, solver, decays, folds)
        sweep, scores = scored.sweep, scored.scores
        ascending = sweep.decays * total_weight if ascending is None else ascending

        if np.isnan(scores).any():
            message = "Some scores are NaN, and count as the worst. R² needs at least two rows in each fold."
            warnings.warn(message, UserWarning, stacklevel=2)
        # Ties go to the first alpha in the user's order.
        order = np.arange(len(ascending)) if automatic else ascending.searchsorted(np.ravel(self.alphas))
        best = order[np.where(np.isnan(scores), -np.inf, scores)[order].argmax(axis=0)]
        index = np.broadcast_to(best, source.n_targets)
        best_score = scores[best, np.arange(len(best))]
        self.alpha_ = ascending[best] if per_target else float(ascending[best[0]])
        self.best_score_ = best_score if self.alpha_per_target and y.ndim == 2 else float(best_score[0])
        by_score = (self.scoring is not None or folds is not None) and not np.isnan(scores).all()
        self.sweep_ = _as_chosen(sweep, scores if by_score else None, per_target, index)
        self._adopt(sweep.models.model(index), dtype)
        if self.store_cv_results:
            self.cv_results_ = scored.cv_results[..., order].reshape(*y.shape, -1).astype(dtype, copy=False)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", ensure_all_finite=False)
        return LinearModel(self.coef_, self.intercept_).predict(X)

    def get_metadata_routing(self) -> Any:
        router = MetadataRouter(owner=self).add_self_request(self)
        if self.scoring is not None:
            router.add(scorer=scorer_of(self), method_mapping=MethodMapping().add(caller="fit", callee="score"))
        return router.add(splitter=self.cv, method_mapping=MethodMapping().add(caller="fit", callee="split"))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        for name in ("fit_intercept", "store_cv_results", "alpha_per_target"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        checks.one_of("gcv_mode", self.gcv_mode or "auto", ("auto", "svd", "eigen"))
        if self.store_cv_results and self.cv is not None:
            raise InputError("cv!=None and store_cv_results=True are incompatible; sweep_ holds the curve.")

    def _validated(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        plain = all(type(array) is np.ndarray and array.dtype.kind == "f" and array.size for array in (X, y))
        if plain and X.ndim == 2:  # scikit-learn's checks would take as long as a small fit
            self.__dict__.pop("feature_names_in_", None)
            self.n_features_in_ = X.shape[1]
            return X, y
        return validate_data(
            self, X, y, accept_sparse="csr", ensure_all_finite=False, multi_output=True, y_numeric=True
        )

    def _route(self, weights: np.ndarray | None, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The splitter's arguments, and the scorer's."""
        weighted = {} if weights is None else {"sample_weight": weights}
        if get_config()["enable_metadata_routing"] and (params or self.scoring is not None):
            routed = process_routing(self, "fit", **params, **weighted)
            return dict(routed.splitter.split), dict(routed.scorer.score) if self.scoring else {}
        if unknown := params.keys() - {"groups"}:
            raise InputError(f"fit got {sorted(unknown)}, which needs scikit-learn's enable_metadata_routing=True.")
        return params, weighted

    def _folds(self, X: Any, y: Any, n_rows: int, params: dict[str, Any]) -> Folds | None:
        cv, groups = self.cv, params.get("groups")
        if isinstance(cv, Integral) and groups is None:
            return consecutive_folds(int(cv), n_rows)
        if cv is None and groups is not None:
            raise InputError("groups needs folds: give cv a number or a group splitter.")
        if params.keys() - {"groups"}:
            cv = cv.split(X, y, **params)
        return None if cv is None else make_folds(cv, n_rows, groups, 0, y, X)

    def _adopt(self, model: LinearModel, dtype: Any) -> None:
        coef = model.coef.astype(dtype, copy=False)
        self.coef_ = coef[0] if coef.ndim == 2 and len(coef) == 1 else coef
        self.intercept_ = np.asarray(model.intercept, dtype)[()] if self.fit_intercept else 0.0


def _computed(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """scikit-learn would compute each by itself, and a shuffle would give each its own order of rows."""
    if np.ndim(sample_weight) == 0:
        return [*in_memory({"X": X, "y": y}), sample_weight]
    return in_memory({"X": X, "y": y, "sample_weight": sample_weight})


def _as_chosen(sweep: Sweep, scores: np.ndarray | None, per_target: bool, index: np.ndarray) -> Sweep:
    """With the estimator's own choice, and the `scores` that it went by if those are not the loss."""
    assert sweep.scores is not None
    held_out, choice = sweep.scores, Choice(per_target=per_target, given=index)
    if scores is not None:
        score = Metric(scores.mean(axis=1), direction="max", by_target=scores if per_target else None)
        held_out, choice = replace(held_out, metrics={"score": score}), replace(choice, metric="score", direction="max")
    method = replace(sweep.method, call="RidgeCV(...).fit(X, y).sweep_")
    return Sweep(runs=sweep.runs, scores=held_out, models=sweep.models, method=method, choice=choice)

"""The search over `alphas` that `RidgeCV` and `RidgeClassifierCV` share."""

import warnings
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.data.scaling import Options
from weightdecay.data.source import ArraySource
from weightdecay.data.splits import Folds, consecutive_folds, make_folds
from weightdecay.engines.ridge.solver import solve
from weightdecay.engines.ridge.spectrum import GRID_SIZE
from weightdecay.estimators.common import require_booleans, router_of, scorer_of
from weightdecay.estimators.scoring import Grader, by_folds, by_leave_one_out
from weightdecay.results.choice import Choice
from weightdecay.results.linear import LinearModel
from weightdecay.results.metrics import Metric
from weightdecay.results.sweep import Sweep


class RidgeSearch(BaseEstimator):
    alphas: Any
    fit_intercept: bool
    scoring: Any
    cv: Any
    store_cv_results: bool

    def _checked_alphas(self) -> np.ndarray | None:
        """Ascending, or None for "auto". The other parameters are checked too."""
        require_booleans(self, "fit_intercept", "store_cv_results")
        if self.store_cv_results and self.cv is not None:
            raise InputError("cv!=None and store_cv_results=True are incompatible; sweep_ holds the curve.")
        return (
            None if isinstance(self.alphas, str) and self.alphas == "auto" else checks.strengths(self.alphas, "alphas")
        )

    def _search(
        self, source: ArraySource, folds: Folds | None, grader: Grader, alphas: np.ndarray | None, dtype: Any
    ) -> np.ndarray:
        """Sets the fitted attributes, but for the best scores, which it returns."""
        weights, per_target = source.data.weights, grader.per_target
        total_weight = source.n_rows if weights is None else weights.sum() or 1.0
        solver = partial(solve, source, folds, Options(False, bool(self.fit_intercept)))
        decays = None if alphas is None else alphas / total_weight
        if folds is None:
            scored = by_leave_one_out(grader, solver, decays, GRID_SIZE + 1 if decays is None else len(decays))
        else:
            scored = by_folds(grader, solver, decays, folds)
        sweep, scores = scored.sweep, scored.scores
        ascending = sweep.decays * total_weight if alphas is None else alphas

        if np.isnan(scores).any():
            message = "Some scores are NaN, and count as the worst. R² needs at least two rows in each fold."
            warnings.warn(message, UserWarning, stacklevel=3)
        # Ties go to the first alpha in the user's order.
        order = np.arange(len(ascending)) if alphas is None else ascending.searchsorted(np.ravel(self.alphas))
        best = order[np.where(np.isnan(scores), -np.inf, scores)[order].argmax(axis=0)]
        index = np.broadcast_to(best, source.n_targets)
        self.alpha_ = ascending[best] if per_target else float(ascending[best[0]])
        by_score = (self.scoring is not None or folds is not None) and not np.isnan(scores).all()
        self.sweep_ = as_chosen(self, sweep, scores if by_score else None, per_target, index)
        self._adopt(sweep.models.model(index), dtype)
        if self.store_cv_results:
            results = scored.cv_results[:, 0] if source.layout.flat_target else scored.cv_results
            self.cv_results_ = results[..., order].astype(dtype, copy=False)
        return scores[best, np.arange(len(best))]

    def get_metadata_routing(self) -> Any:
        return router_of(self, None if self.scoring is None else scorer_of(self))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _folds(self, cv: Any, X: Any, y: Any, n_rows: int, params: dict[str, Any]) -> Folds | None:
        groups = params.get("groups")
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


def as_chosen(estimator: Any, sweep: Sweep, scores: np.ndarray | None, per_target: bool, index: np.ndarray) -> Sweep:
    """With the estimator's own choice, and the `scores` that it went by if those are not the loss."""
    assert sweep.scores is not None
    held_out, choice = sweep.scores, Choice(per_target=per_target, given=index)
    if scores is not None:
        score = Metric(scores.mean(axis=1), direction="max", by_target=scores if per_target else None)
        held_out, choice = (
            replace(held_out, metrics=held_out.metrics | {"score": score}),
            replace(choice, metric="score", direction="max"),
        )
    method = replace(sweep.method, call=f"{type(estimator).__name__}(...).fit(X, y).sweep_")
    return Sweep(runs=sweep.runs, scores=held_out, models=sweep.models, method=method, choice=choice)

"""Scores for each alpha by scikit-learn's conventions, as arrays (A, 1), or (A, T) for a choice per target."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from weightdecay.data.arrays import slices
from weightdecay.data.scaling import centre, shares
from weightdecay.data.source import Chunk
from weightdecay.data.splits import Folds
from weightdecay.engines.ridge.solver import Solution
from weightdecay.estimators.common import ScorerCalls, scorer_of
from weightdecay.results.consumers import Consumer, HeldOut, Residuals
from weightdecay.results.linear import LinearPath
from weightdecay.results.sweep import Sweep

_RESIDUAL_CELLS = 2**22  # held at once

Solve = Callable[[np.ndarray | None, list[Consumer]], Solution]  # from the decays and the consumers


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer grade predictions that are already made."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


@dataclass(eq=False)
class Grader:
    """Calls the user's scorer on some of the rows."""

    estimator: Any
    data: Chunk
    flat_target: bool
    per_target: bool
    grade: ScorerCalls

    def truths(self, rows: Any) -> list[np.ndarray]:
        return self.by_target(self.data.Y[rows])

    def scorer(self) -> Any:
        return scorer_of(self.estimator)

    def echo(self) -> Any:
        return _Echo()

    def blank_model(self) -> Any:
        """For a fold's coefficients to be put into."""
        from sklearn.linear_model import Ridge

        return Ridge(fit_intercept=self.estimator.fit_intercept)

    @property
    def follows_from_losses(self) -> bool:
        """Whether a fold's score needs no more than its squared errors."""
        scoring, fitted_with = self.estimator.scoring, set() if self.data.weights is None else {"sample_weight"}
        return scoring is None or (
            scoring in ("r2", "neg_mean_squared_error") and self.grade.params.keys() == fitted_with
        )

    def by_target(self, values: np.ndarray) -> list[np.ndarray]:
        return list(values.T) if self.per_target or self.flat_target else [values]

    def pooled(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.per_target else scores.mean(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Scored:
    sweep: Sweep
    scores: np.ndarray
    cv_results: Any = None  # (n, T, A)


def by_leave_one_out(grader: Grader, solve: Solve, decays: np.ndarray | None, n_alphas: int) -> Scored:
    estimator, data = grader.estimator, grader.data
    needs_residuals = estimator.store_cv_results or estimator.scoring is not None
    batches = list(slices(n_alphas, _RESIDUAL_CELLS // data.Y.size)) if needs_residuals else []
    consumers: list[Consumer] = [Residuals(data.Y.shape[1])]
    solution = solve(decays, consumers if len(batches) == 1 else [])
    sweep, mean_weight = solution.sweep, 1 if data.weights is None else data.weights.mean()
    scores = grader.pooled(-sweep.valid_loss_by_target * mean_weight)
    cv_results = np.empty((*data.Y.shape, n_alphas)) if estimator.store_cv_results else None

    scorer = None if estimator.scoring is None else grader.scorer()
    for batch in batches:
        residuals = _residuals(data, solution if len(batches) == 1 else solve(sweep.decays[batch], consumers))
        if scorer is None:
            results = residuals**2 * (1 if data.weights is None else data.weights[:, None, None])
        else:
            results = data.Y[..., None] - residuals
            for index, predictions in enumerate(results.transpose(2, 0, 1), batch.start):
                pairs = zip(grader.by_target(predictions), grader.truths(slice(None)), strict=True)
                scores[index] = [grader.grade(scorer, grader.echo(), *pair, slice(None)) for pair in pairs]
        if cv_results is not None:
            cv_results[..., batch] = results
    return Scored(sweep, scores, cv_results)


def _residuals(data: Chunk, solution: Solution) -> np.ndarray:
    """Of each row when it is left out, (n, T, strengths). A row of weight 0 was never in the fit."""
    held_out, sweep = HeldOut.in_row_order(solution.consumed[0]), solution.sweep
    if data.weights is None or data.weights.all():
        return held_out.residuals.transpose(2, 0, 1)
    residuals = np.empty((*data.Y.shape, len(sweep.decays)))
    residuals[held_out.numbers] = held_out.residuals.transpose(2, 0, 1)
    unused = data.take(np.flatnonzero(data.weights == 0))
    for index, decay in enumerate(sweep.decays):
        residuals[unused.numbers, :, index] = unused.Y - sweep.model(decay).predict(unused.X).reshape(unused.Y.shape)
    return residuals


def by_folds(grader: Grader, solve: Solve, decays: np.ndarray | None, folds: Folds) -> Scored:
    """The mean of the folds' scores. R² and squared error come from the losses, which are known anyway."""
    scoring, data = grader.estimator.scoring, grader.data
    if not grader.follows_from_losses:
        watcher = _FoldGrader(grader)
        return Scored(solve(decays, [watcher]).sweep, np.mean(watcher.scores, axis=0))

    solution = solve(decays, [])
    losses = solution.loss_by_fold
    assert losses is not None
    if scoring == "neg_mean_squared_error":
        return Scored(solution.sweep, grader.pooled(-losses.mean(axis=2).T))
    targets, variances = Chunk(data.Y[:, :0], data.Y, data.weights, data.index), []
    for split in folds.splits:
        test = targets.members(split.test.rows.within(0, len(data)))
        variance = shares(len(test), test.weights) @ centre(test.Y, test.weights)[0] ** 2
        variances.append(variance if split.test.count > 1 else variance * np.nan)
    variance = np.array(variances).T[:, None]
    with np.errstate(all="ignore"):  # a constant target scores 1 if it is matched, and otherwise 0
        r2 = np.where(variance == 0, losses == 0, 1 - losses / variance)
    return Scored(solution.sweep, grader.pooled(r2.mean(axis=2).T))


@dataclass(eq=False)
class _FoldGrader(Consumer):
    """Any other scorer gets a fitted estimator for each fold and alpha."""

    grader: Grader
    scores: list[list[list[float]]] = field(default_factory=list)  # by fold, alpha and target
    needs_models: bool = True

    def see_fold(self, models: LinearPath, alphas: np.ndarray, test_rows: np.ndarray) -> None:
        grader, scorer, failure = self.grader, self.grader.scorer(), None
        test, fitted = grader.data.take(test_rows), grader.blank_model()
        fitted.n_features_in_ = test.X.shape[1]
        self.scores.append([])
        for index, alpha in enumerate(alphas):
            fitted.alpha = alpha
            model, by_target = models.model(np.full(test.Y.shape[1], index)), []
            parts = (
                zip(model.coef, model.intercept, strict=True) if grader.per_target else [(model.coef, model.intercept)]
            )
            for (fitted.coef_, fitted.intercept_), truth in zip(parts, grader.truths(test_rows), strict=True):
                try:
                    by_target.append(grader.grade(scorer, fitted, test.X, truth, test.numbers))
                except ValueError as error:  # a logarithmic score fails on negative predictions, at some alphas only
                    failure = error
                    by_target.append(np.nan)
            self.scores[-1].append(by_target)
        if failure and np.isnan(self.scores[-1]).all():
            raise failure

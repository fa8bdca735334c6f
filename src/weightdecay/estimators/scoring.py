"""Scores for each alpha by scikit-learn's conventions, as arrays (A, 1), or (A, T) for a choice per target."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin

from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import Everything, as_array
from weightdecay.data.scaling import centre, shares
from weightdecay.data.source import ArraySource, Chunk
from weightdecay.data.splits import Folds
from weightdecay.engines.ridge.fitter import Fitter
from weightdecay.engines.ridge.residuals import Sampling
from weightdecay.engines.ridge.solver import Solution, solve
from weightdecay.engines.ridge.spectrum import Options, Path

_PREDICTION_CELLS = 2**22  # held at once for a scorer


def scorer_of(estimator: Any) -> Any:
    from sklearn.metrics import check_scoring

    return check_scoring(estimator, estimator.scoring)


class _Echo(RegressorMixin, BaseEstimator):
    """Lets a scorer grade predictions that are already made."""

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


@dataclass(eq=False)
class Scoring:
    estimator: Any
    source: ArraySource
    options: Options
    solution: Solution
    alphas: np.ndarray
    per_target: bool
    params: dict[str, Any]  # the scorer's
    cv_results: Any = None  # (n, T, A), once `leave_one_out` has been asked to store it

    def leave_one_out(self, total_weight: float) -> np.ndarray:
        sweep, data, scoring = self.solution.sweep, self.source.data, self.estimator.scoring
        assert sweep.valid_loss_by_target is not None
        scores = self._pooled(-sweep.valid_loss_by_target * (total_weight / len(data)))
        if self.estimator.store_cv_results:
            self.cv_results = np.empty((*data.Y.shape, len(self.alphas)))
        elif scoring is None:
            return scores

        scorer = None if scoring is None else scorer_of(self.estimator)
        for batch in slices(len(self.alphas), _PREDICTION_CELLS // data.Y.size):
            residuals = self._residuals(batch)
            if scorer is None:
                self.cv_results[..., batch] = residuals**2 * (
                    1 if data.weights is None else data.weights[:, None, None]
                )
                continue
            predictions = data.Y[..., None] - residuals
            if self.cv_results is not None:
                self.cv_results[..., batch] = predictions
            for offset, index in enumerate(range(batch.start, batch.stop)):
                pairs = zip(self._by_target(predictions[..., offset]), self._by_target(data.Y), strict=True)
                scores[index] = [self._grade(scorer, _Echo(), *pair, slice(None)) for pair in pairs]
        return scores

    def over(self, folds: Folds) -> np.ndarray:
        """The mean of the folds' scores. R² and squared error come from the losses that are already known."""
        scoring, losses = self.estimator.scoring, self.solution.loss_by_fold
        assert losses is not None
        as_fitted = scoring is None or self.params.keys() == ({"sample_weight"} if self._weighted else set())
        if as_fitted and scoring == "neg_mean_squared_error":
            return self._pooled(-losses.mean(axis=2).T)
        if not (as_fitted and scoring in (None, "r2")):
            return np.mean(list(self._refit_scores(folds)), axis=0)

        data = self.source.data
        targets = Chunk(data.Y[:, :0], data.Y, data.weights, data.index)
        variances = []
        for split in folds.splits:
            test = targets.members(split.test.rows.within(0, len(data)))
            variance = shares(len(test), test.weights) @ centre(test.Y, test.weights)[0] ** 2
            variances.append(variance if split.test.count > 1 else variance * np.nan)
        variance = np.array(variances).T[:, None]
        with np.errstate(all="ignore"):  # a constant target scores 1 if it is matched, and otherwise 0
            return self._pooled(np.where(variance == 0, losses == 0, 1 - losses / variance).mean(axis=2).T)

    @property
    def _weighted(self) -> bool:
        return self.source.data.weights is not None

    def _pooled(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.per_target else scores.mean(axis=1, keepdims=True)

    def _by_target(self, values: np.ndarray) -> list[np.ndarray]:
        return list(values.T) if self.per_target or self.source.layout.flat_target else [values]

    def _grade(self, scorer: Any, estimator: Any, X: Any, y: np.ndarray, rows: Any) -> float:
        arguments = {
            name: np.asarray(value)[rows] if np.shape(value)[:1] == (self.source.n_rows,) else value
            for name, value in self.params.items()
        }
        try:
            return scorer(estimator, X, y, **arguments)
        except TypeError as error:
            if "sample_weight" not in arguments or "sample_weight" not in str(error):
                raise
        warnings.warn("The scorer takes no sample_weight, so its scores are unweighted.", stacklevel=2)
        self.params = {name: value for name, value in self.params.items() if name != "sample_weight"}
        return self._grade(scorer, estimator, X, y, rows)

    def _residuals(self, batch: slice) -> np.ndarray:
        """Of each row when it is left out, (n, T, strengths). A row of weight 0 was never in the fit."""
        data, sweep = self.source.data, self.solution.sweep
        sample = solve(self.source, None, self.options, sweep.decays[batch], keep_residuals=True).sweep.sample
        assert sample is not None
        if data.weights is None or data.weights.all():
            return sample.residuals.transpose(2, 0, 1)
        residuals = np.empty((*data.Y.shape, batch.stop - batch.start))
        residuals[data.weights > 0] = sample.residuals.transpose(2, 0, 1)
        unused = data.take(np.flatnonzero(data.weights == 0))
        for offset, decay in enumerate(sweep.decays[batch]):
            residuals[unused.numbers, :, offset] = unused.Y - sweep.model(decay).predict(unused.X).reshape(
                unused.Y.shape
            )
        return residuals

    def _refit_scores(self, folds: Folds) -> Any:
        """For any other scorer, a fitted estimator for each fold and alpha, from one factorization per fold."""
        from sklearn.linear_model import Ridge

        source, scorer = self.source, scorer_of(self.estimator)
        fitter = Fitter(source, self.options, [Everything()], Sampling(1, 0))
        fitted, failures = Ridge(fit_intercept=self.options.fit_intercept), []
        fitted.n_features_in_ = source.n_features

        def grade(path: Path, index: int, test: Chunk) -> list[float]:
            model = path.model(np.full(source.n_targets, index))
            pairs = (
                zip(model.coef, model.intercept, strict=True) if self.per_target else [(model.coef, model.intercept)]
            )
            scores = []
            for (fitted.coef_, fitted.intercept_), truth in zip(pairs, self._by_target(test.Y), strict=True):
                fitted.alpha = self.alphas[index]
                try:
                    scores.append(self._grade(scorer, fitted, test.X, truth, test.numbers))
                except ValueError as error:  # a logarithmic score fails on negative predictions, at some alphas only
                    failures.append(error)
                    scores.append(np.nan)
            return scores

        for split in folds.unblocked().splits:
            spectrum = fitter.fit(split.train, lambda _: self.alphas[0])
            assert spectrum is not None
            path = spectrum.path(self.alphas, source.layout)
            test = source.data.take(as_array(split.test.rows.within(0, source.n_rows)))
            scores = [grade(path, index, test) for index in range(len(self.alphas))]
            if failures and np.isnan(scores).all():
                raise failures[-1]
            yield scores

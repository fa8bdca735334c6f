"""Each fold's logistic models, with their scores by scikit-learn's conventions."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import get_scorer

from weightdecay.base.checks import signature_of
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import as_array
from weightdecay.data.source import Chunk
from weightdecay.data.splits import Split
from weightdecay.engines.glm.fitting.design import linear_sums
from weightdecay.engines.glm.fitting.learner import Models
from weightdecay.estimators.common import ScorerCalls
from weightdecay.families.logistic import Logistic

_CHUNK_CELLS = 2**17
_LARGEST_LOSS = -np.log(np.finfo(np.float64).eps)  # scikit-learn clips probabilities


class FoldResult(NamedTuple):
    """In the order of `alphas`."""

    scores: np.ndarray
    path: np.ndarray  # (alphas, outputs, features + 1)
    iterations: np.ndarray


@dataclass(eq=False)
class FoldRecord:
    blank: Any  # an estimator for a fold's coefficients to be put into
    data: Chunk
    family: Logistic
    scoring: Any
    grade: ScorerCalls
    alphas: np.ndarray
    places: np.ndarray  # among the decays
    found: dict[Split, FoldResult] = field(default_factory=dict)

    def add(self, split: Split, models: Models, iterations: np.ndarray) -> None:
        models = Models(*(values[self.places] for values in models))
        test = self.data.take(as_array(split.test.rows.within(0, len(self.data))))
        is_plain = self.scoring in ("accuracy", "neg_log_loss") and self.grade.params.keys() <= {"sample_weight"}
        scores = self._plain_scores(models, test) if is_plain else np.array(self._scorer_scores(models, test))
        self.found[split] = FoldResult(scores, np.dstack([models.coef, models.intercept]), iterations[self.places])

    def _plain_scores(self, models: Models, test: Chunk) -> np.ndarray:
        """All strengths at once. Calling scikit-learn's scorer for each would take longer than the fits."""
        weights = np.broadcast_to(self.grade.params.get("sample_weight", 1.0), len(self.data))[test.numbers]
        if not weights.any():
            raise InputError("A fold's test rows all have weight 0, so it has no score. Drop such rows, or shuffle.")
        total = np.zeros(len(self.alphas))
        for rows in slices(len(test), max(_CHUNK_CELLS // models.intercept.size, 256)):
            y = test.Y[rows, 0].astype(np.float64)
            forecast = self.family.forecast(y, linear_sums(test.X[rows], *models))
            by_row = forecast.choice == y if self.scoring == "accuracy" else -np.minimum(forecast.loss, _LARGEST_LOSS)
            total += (by_row * weights[rows]).sum(axis=1)  # a matrix product would round equal scores apart
        return total / weights.sum()

    def _scorer_scores(self, models: Models, test: Chunk) -> list[float]:
        classes, fitted, scores = self.family.classes, self.blank, []
        scorer, truth = _told_the_classes(get_scorer(self.scoring), classes), classes[test.Y[:, 0].astype(np.intp)]
        for alpha, coef, intercept in zip(self.alphas, *models, strict=True):
            fitted.__dict__.update(classes_=classes, alpha=alpha, coef_=coef, intercept_=intercept)
            scores.append(self.grade(scorer, fitted, test.X, truth, test.numbers))
        return scores


def _told_the_classes(scorer: Any, classes: np.ndarray) -> Any:
    """A fold's test rows may lack a class, which a metric can't know by itself."""
    takes = signature_of(scorer._score_func).parameters if hasattr(scorer, "_score_func") else {}
    if "labels" not in takes:
        return scorer
    told = copy(scorer)
    positive = {"pos_label": classes[-1]} if len(classes) == 2 and "pos_label" in takes else {}
    told._kwargs = {"labels": classes} | positive | scorer._kwargs
    return told

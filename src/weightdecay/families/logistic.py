"""Classes. The target is the position of a row's class in `classes`, and ℓ = -log p of that class."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from weightdecay.base.devices import Array, like, namespace, positions
from weightdecay.base.errors import InputError
from weightdecay.base.text import printable
from weightdecay.families.likelihood import LARGEST_EXPONENT, Descent, Likelihood, Terms

MAX_CLASSES = 5000
_FEW_CLASSES = 10
_LARGEST_IN_FLOAT32 = 50.0
_ABSENT = np.exp(-100.0)  # the share that stands in for 0, for a class with no rows


class Forecast(NamedTuple):
    """What models say of rows, as arrays (models, rows)."""

    loss: np.ndarray
    choice: np.ndarray  # the position of the likeliest class
    confidence: np.ndarray  # the probability of the second of two classes, or else of the choice
    evidence: np.ndarray  # (models, outputs, rows); it rises with the probability of the output's class


class Logistic(Likelihood):
    name = "logistic"
    loss_name = error_name = "log loss"
    skill_name = "D²"
    baseline_name = "the base rates"
    explanation = (
        "Log loss is the mean of −log p for the true class, so it punishes confident mistakes. AUC is the chance that "
        "a row of a class is ranked above a row outside it. The base rate is the accuracy of always naming the "
        "commonest class."
    )
    effect_name = "odds ratio"
    lack = "hold only one class"

    def __init__(self, classes: Any) -> None:
        self.classes = np.asarray(classes)

    def names(self, target: str) -> list[str]:
        """Of each class's probability."""
        return [f"{target}={label}" for label in self.classes.tolist()]

    def statistics(self, y: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
        return (y[:, None] == np.arange(len(self.classes))).astype(np.float64)

    def null_curvature(self, sums: np.ndarray) -> float:
        return float((sums * (1 - sums / sums.sum())).mean())

    def _log_shares(self, sums: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(sums / sums.sum(axis=-1, keepdims=True), _ABSENT))

    @abstractmethod
    def forecast(self, y: np.ndarray, eta: np.ndarray) -> Forecast: ...


class TwoClasses(Logistic):
    """η is the log odds of the second class."""

    coefficient_meaning = "the change in the log odds"

    def terms(self, y: Array, eta: Array) -> Terms:
        """With the margin m = ±η, which is positive for a wrong answer, ℓ = log(1 + eᵐ)."""
        xp, sign = namespace(eta), 1 - 2 * y
        margin, limit = eta * sign, LARGEST_EXPONENT if eta.itemsize == 8 else _LARGEST_IN_FLOAT32
        odds = margin.clip(-limit, limit)
        total = 1 + xp.exp(odds, out=odds)
        loss = _log_of_sum(total, 1, odds)
        xp.maximum(loss, margin, out=loss)  # past the clip, the loss is the margin itself

        right = 1 / total
        wrong = xp.multiply(odds, right, out=odds)
        right *= wrong
        wrong *= sign
        return Terms(loss[:, 0], slope=wrong, curvature=right)

    def predict(self, eta: np.ndarray) -> np.ndarray:
        return softmax(np.hstack([np.zeros_like(eta), eta]))

    def residuals(self, Y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return Y - prediction[:, 1:]

    def null_intercept(self, sums: np.ndarray) -> np.ndarray:
        return np.diff(self._log_shares(sums))

    def forecast(self, y: np.ndarray, eta: np.ndarray) -> Forecast:
        loss, slope, *_ = self.terms(y, eta)
        return Forecast(loss, choice=eta[:, 0] > 0, confidence=slope[:, 0] + y, evidence=eta)


class ManyClasses(Logistic):
    """Each class has an output, and the probabilities are their softmax. Adding the same to all changes nothing."""

    coefficient_meaning = "the change in the log odds of a class, against the average class,"

    def __init__(self, classes: Any) -> None:
        super().__init__(classes)
        self.n_outputs = len(self.classes)

    def terms(self, y: Array, eta: Array) -> Terms:
        """1 - p would lose its digits where the model is sure, so it is summed from the other classes."""
        own, shifted = _cells_of(y), _below_zero(eta + 0)
        odds, is_top = namespace(eta).exp(shifted), shifted == 0
        beside_top = (odds * ~is_top).sum(axis=1, keepdims=True)
        beside_top += is_top.sum(axis=1, keepdims=True) - 1
        total = 1 + beside_top
        p, rest = odds / total, (beside_top + (1 - odds)) / total
        slope = p + 0
        slope[own] = -rest[own]
        return Terms(_log_of_sum(total, 1, beside_top)[:, 0] - shifted[own], slope, curvature=p * rest, coupling=p)

    def descent(self, y: Array, eta: Array, weights: Array) -> Descent:
        """In place, since this is where the time goes.

        A class's curvature Σp(1 - p) is taken as Σ(1 - p) over its own rows, which has the same expectation.
        """
        xp, own = namespace(eta), _cells_of(y)
        weights = xp.ones_like(y)[None] if weights is None else weights
        own_eta = _below_zero(eta)[own]
        slope = xp.exp(eta, out=eta)
        own_odds = slope[own]
        slope[own] = 0
        others = slope.sum(axis=1)  # p - 1 would lose its digits where the model is sure
        total = others + own_odds
        slope[own] = -others
        factor = weights / total
        slope *= factor[:, None]
        is_class = y[:, None] == like(np.arange(self.n_outputs, dtype=np.float64), y)
        curvature = (others * factor) @ (is_class * xp.ones_like(y)[:, None])
        return Descent(((_log_of_sum(total, own_odds, others) - own_eta) * weights).sum(axis=-1), slope, curvature)

    def predict(self, eta: np.ndarray) -> np.ndarray:
        return softmax(eta)

    def residuals(self, Y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return 1 - np.take_along_axis(prediction, Y.astype(np.intp), axis=1)

    def null_intercept(self, sums: np.ndarray) -> np.ndarray:
        """Those of the classes that have rows add up to 0."""
        logs = self._log_shares(sums)
        return logs - logs.mean(axis=-1, keepdims=True, where=sums > 0)

    def forecast(self, y: np.ndarray, eta: np.ndarray) -> Forecast:
        log_p = _below_zero(eta.copy())
        choice = (log_p == 0).argmax(axis=1)
        total = np.exp(log_p).sum(axis=1)
        log_p -= np.log(total)[:, None]
        return Forecast(-log_p[_cells_of(y)], choice=choice, confidence=1 / total, evidence=log_p)


def logistic(classes: Any) -> Logistic:
    return TwoClasses(classes) if len(classes) == 2 else ManyClasses(classes)


def require_sensible_classes(labels: Sequence[Any], n_rows: int, target: str, advice: str) -> None:
    if len(labels) < 2:
        found = f"only one class, {printable(repr(labels[0]), 60)}" if labels else "no rows"
        raise InputError(f"{target} has {found}, so there is nothing to tell apart.")
    if len(labels) > max(n_rows / 2, _FEW_CLASSES) or len(labels) == n_rows:
        raise InputError(
            f"{target} has {len(labels):,} classes in {n_rows:,} rows, too few rows each to learn from. {advice}"
        )
    if len(labels) > MAX_CLASSES:
        raise InputError(f"{target} has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. {advice}")


def softmax(eta: np.ndarray) -> np.ndarray:
    odds = np.exp(_below_zero(eta.copy()))
    return odds / odds.sum(axis=1, keepdims=True)


def _log_of_sum(total: Array, large: Array, small: Array) -> Array:
    """log(large + small), with what rounding took from their `total` put back. log1p would take three times as long."""
    lost = total - large
    lost -= small
    lost /= total
    logarithm = namespace(total).log(total)
    logarithm -= lost
    return logarithm


def _below_zero(eta: Array) -> Array:
    """Shifts the outputs in place so that the largest is 0, and no exponential overflows."""
    eta -= namespace(eta).amax(eta, axis=1, keepdims=True)
    return eta


def _cells_of(y: Array) -> tuple[slice, Array, Array]:
    """An index for each row's own class."""
    return slice(None), positions(y), namespace(y).arange(len(y), device=y.device)

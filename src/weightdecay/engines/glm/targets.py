"""The caller's labels, counts, exposures and weights, as the numbers that the engine works on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.checks import positive_number
from weightdecay.base.devices import untensored
from weightdecay.base.errors import InputError
from weightdecay.base.text import listing
from weightdecay.data.arrays import as_exposure, as_numbers, as_weights, require_finite
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic, require_sensible_classes
from weightdecay.families.tweedie import LogLink


def as_labels(y: Any) -> np.ndarray:
    labels = np.asarray(untensored(y))
    if labels.dtype.kind == "U" and not isinstance(y, np.ndarray):  # NumPy would spell a NaN among text as "nan"
        labels = np.asarray(y, object)
    return _one_column(labels)


def _one_column(values: np.ndarray) -> np.ndarray:
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise InputError(
            f"y must have shape (rows,), not {values.shape}: a GLM has one target, and a class is one label."
        )
    return values.ravel()


def _distinct(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different labels, and each row's position among them."""
    if labels.dtype.kind == "O":
        import pandas as pd

        codes, distinct = pd.factorize(labels)
        is_missing = codes < 0
    else:
        distinct, codes = np.unique(labels, return_inverse=True)
        is_missing = (distinct != distinct)[codes] if labels.dtype.kind != "f" else ~np.isfinite(labels)
    if is_missing.any():
        raise InputError("y has a missing or infinite label. Drop those rows, or give them a class of their own.")
    return distinct, codes


@dataclass(frozen=True)
class ClassTotals:
    n_rows: int
    weights: dict[Any, float]  # by label
    dtype: np.dtype

    @staticmethod
    def of(y: Any, sample_weight: Any = None) -> ClassTotals:
        labels = as_labels(y)
        distinct, codes = _distinct(labels)
        totals = np.bincount(codes, as_weights(sample_weight, len(codes)), len(distinct))
        return ClassTotals(len(codes), dict(zip(distinct.tolist(), totals.tolist(), strict=True)), labels.dtype)

    def __add__(self, other: ClassTotals) -> ClassTotals:
        both = {label: self.weights.get(label, 0) + weight for label, weight in other.weights.items()}
        return ClassTotals(self.n_rows + other.n_rows, self.weights | both, np.result_type(self.dtype, other.dtype))

    def classes(self) -> np.ndarray:
        try:
            labels = sorted(self.weights)
        except TypeError:
            kinds = listing(sorted({type(label).__name__ for label in self.weights}))
            raise InputError(
                f"The labels in y are of several types ({kinds}). Make them all text, or all numbers."
            ) from None
        require_sensible_classes(labels, self.n_rows, "y", "If these are counts or amounts, use another family.")
        return np.array(labels, self.dtype)

    def factors(self, classes: np.ndarray, class_weight: Any) -> np.ndarray | None:
        """What `class_weight` multiplies each class's rows by."""
        if class_weight is None:
            return None
        labels = classes.tolist()
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.array([self.weights[label] for label in labels])
            return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        if not isinstance(class_weight, Mapping):
            raise InputError(f'class_weight must be "balanced" or a dict from label to weight, not {class_weight!r}.')
        if unknown := [repr(label) for label in class_weight if label not in self.weights]:
            raise InputError(f"class_weight names {listing(unknown)}, and y has {listing(list(map(repr, labels)))}.")
        return np.array(
            [positive_number("A class's weight", class_weight.get(each, 1), or_zero=True) for each in labels]
        )


@dataclass(frozen=True, eq=False)
class Encoding:
    family: Likelihood
    class_factors: np.ndarray | None = None

    def __call__(self, y: Any, sample_weight: Any = None, exposure: Any = None) -> tuple[np.ndarray, np.ndarray | None]:
        """A chunk's Y and weights."""
        target = self._positions(self.family, y) if isinstance(self.family, Logistic) else self._amounts(y)
        weights = as_weights(sample_weight, len(target))
        if self.class_factors is not None:
            weights = self.class_factors[target] * (1 if weights is None else weights)
        if exposure is None:
            return np.array([target], np.float64).T, weights
        assert isinstance(self.family, LogLink)
        log_exposure = np.log(as_exposure(exposure, len(target)))
        return np.array([target, log_exposure], np.float64).T, self.family.weights_with(log_exposure, weights)

    @staticmethod
    def _positions(family: Logistic, y: Any) -> np.ndarray:
        distinct, codes = _distinct(as_labels(y))
        position_of = {label: position for position, label in enumerate(family.classes.tolist())}
        if unknown := [repr(label) for label in distinct.tolist() if label not in position_of]:
            raise InputError(f"The held-out y has {listing(unknown)}, which no training row has.")
        return np.array([position_of[label] for label in distinct.tolist()], np.intp)[codes]

    def _amounts(self, y: Any) -> np.ndarray:
        amounts, family = _one_column(as_numbers(y, "y")), self.family
        assert isinstance(family, LogLink)
        require_finite(amounts[:, None], "y")
        if (is_impossible := family.is_impossible(amounts)).any():
            raise InputError(f"y holds {float(amounts[is_impossible].min()):g}: {family.demand}")
        return amounts

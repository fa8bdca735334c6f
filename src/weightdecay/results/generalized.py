"""Fitted models of classes, counts and amounts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_exposure, in_memory
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic
from weightdecay.results.linear import LinearModel, StoredPath


@dataclass(frozen=True, eq=False)
class ClassModel(LinearModel):
    """`coef` is (features,) for the log odds of the second of two classes, and otherwise (classes, features)."""

    family: Logistic = field(kw_only=True)

    @property
    def classes(self) -> np.ndarray:
        return self.family.classes

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes`."""
        return self.family.predict(super().predict(X).reshape(-1, self.family.n_outputs))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each row."""
        return self.classes[self.predict_proba(X).argmax(axis=1)]


@dataclass(frozen=True, eq=False)
class AmountModel(LinearModel):
    """The mean is exposure·exp(X @ coef + intercept)."""

    family: Likelihood = field(kw_only=True)
    has_exposure: bool = field(kw_only=True)

    def predict(self, X: Any, exposure: Any = None) -> np.ndarray:
        """Without `exposure`, the mean for one unit of it."""
        if exposure is None:
            return self.family.predict(super().predict(X))
        if not self.has_exposure:
            raise InputError("This model was fitted without an exposure, so its mean is not for one unit of it.")
        if np.ndim(exposure):
            X, exposure = in_memory({"X": X, "exposure": exposure})
        means = self.predict(X)
        return means * as_exposure(exposure, len(means), or_zero=True)


@dataclass(frozen=True, eq=False)
class GlmPath(StoredPath):
    """Its arrays have an entry for each output where a `StoredPath` has one for each target."""

    family: Likelihood
    has_exposure: bool

    def output_labels(self, n_targets: int) -> list[str]:
        target = self.layout.target_label(0)
        return self.family.names(target)[-self.family.n_outputs :] if isinstance(self.family, Logistic) else [target]

    def model(self, index: np.ndarray) -> LinearModel:
        coef, intercept = self.coefs[index[0]].copy(), self.intercepts[index[0]].copy()
        if len(coef) == 1:
            coef, intercept = coef[0], intercept[0].item()
        parts = coef, intercept, self.layout.feature_names, self.layout.target_names
        if isinstance(self.family, Logistic):
            return ClassModel(*parts, family=self.family)
        return AmountModel(*parts, family=self.family, has_exposure=self.has_exposure)

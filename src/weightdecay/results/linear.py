"""Fitted linear models: one, and one for each strength."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.devices import is_sparse
from weightdecay.data.arrays import Layout, Names, as_features, ceil_divide, require_finite, row_chunks


@dataclass(frozen=True, eq=False)
class LinearModel:
    """`X @ coef.T + intercept`, in the input's units. `coef` is (features,) or (targets, features)."""

    coef: np.ndarray
    intercept: Any
    feature_names: Names | None = None
    target_names: Names | None = None

    def predict(self, X: Any) -> np.ndarray:
        """A DataFrame's columns are matched by name if the model was trained on one."""
        features = as_features(X, names=self.feature_names, width=self.coef.shape[-1])
        with np.errstate(invalid="ignore", over="ignore"):
            if is_sparse(features) or features.dtype == self.coef.dtype or len(features) == 0:
                product = features @ self.coef.T
            else:  # converting X whole would copy it
                product = np.concatenate([features[rows] @ self.coef.T for rows in row_chunks(features)])
        if not np.isfinite(product).all():
            require_finite(features, "X", self.feature_names)
        return product + self.intercept


@dataclass(frozen=True, eq=False)
class LinearPath(ABC):
    """A linear model for each strength. `scale` turns a coefficient into the one that was penalised."""

    layout: Layout
    scale: np.ndarray  # (p,)

    @abstractmethod
    def parameters(self, index: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients (k, p) and intercepts (k,) for k pairs of a strength's index and a target."""

    def output_labels(self, n_targets: int) -> list[str]:
        """A name for each set of coefficients that a model has."""
        return [self.layout.target_label(target) for target in range(n_targets)]

    def model(self, index: np.ndarray) -> LinearModel:
        """`index` picks a strength for each target."""
        coef, intercept = self.parameters(index, np.arange(len(index)))
        if self.layout.flat_target:
            coef, intercept = coef[0], intercept[0].item()
        return LinearModel(coef, intercept, self.layout.feature_names, self.layout.target_names)


@dataclass(frozen=True, eq=False)
class StoredPath(LinearPath):
    coefs: np.ndarray  # (A, T, p)
    intercepts: np.ndarray  # (A, T)

    def parameters(self, index: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.coefs[index, targets], self.intercepts[index, targets]


SAMPLE_ROWS = 400
SAMPLE_TARGETS = 6


@dataclass(frozen=True, eq=False)
class HeldOutSample:
    """Held-out predictions for a bounded number of rows and the first few targets."""

    truth: np.ndarray  # (t, m)
    residuals: np.ndarray  # (t, A, m): truth minus prediction
    numbers: np.ndarray  # (m,)


def sample_stride(n_rows: int) -> int:
    return ceil_divide(n_rows, SAMPLE_ROWS)

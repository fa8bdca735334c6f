"""With more features than rows, the optimum lies in the span of the rows. Their principal components then do as well.

For the penalised features D, the weights W and W^½·D·Dᵀ·W^½ = U·diag(s)·Uᵀ, the directions V = Dᵀ·W^½·U/√s are
orthonormal. So a model v on the n columns D·V is the model V·v on D, with the same penalty.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.base.devices import eigh, host
from weightdecay.data.arrays import Layout
from weightdecay.data.scaling import Options, shares
from weightdecay.data.source import ArraySource, Chunk, Source
from weightdecay.data.wide import Columns, row_products
from weightdecay.engines.glm.fitting.census import Census

_DOMINANT = 1e5  # times the variance of the n-th largest column. Such columns would erase the others from D·Dᵀ
_MOSTLY_FILLED = 0.9
_EPSILON = 2.0**-52


@dataclass(frozen=True, eq=False)
class Components:
    source: Source  # the components, and then the dominant columns as they are
    columns: Columns
    dual: np.ndarray  # W^½·U/√s
    dominant: np.ndarray

    @staticmethod
    def of(rows: Chunk, census: Census, options: Options, device: Any) -> Components:
        dominant = _dominant_columns(census, options)
        if len(dominant):  # an infinite scale takes a column out
            scale = np.ones(rows.X.shape[1])
            scale[dominant] = np.inf
            options = replace(options, standardize=True, scale=scale)
        kernel, columns = row_products(rows, options, device)
        share = shares(len(rows), rows.weights)
        if options.fit_intercept:
            kernel -= share @ kernel
            kernel -= (kernel @ share)[:, None]
        root = np.sqrt(share)[:, None]
        values, vectors = eigh(root * kernel * root.T, device)
        kept = values > 8 * _EPSILON * len(rows) ** 0.5 * values[-1]
        dual = root * vectors[:, kept] / np.sqrt(values[kept])

        # A column of zeros is there in case no other is.
        Z = np.hstack([np.zeros((len(rows), 1)), kernel @ dual, host(rows.X[:, dominant])])
        narrow = Chunk(Z, rows.Y, rows.weights, range(len(rows)))
        source = ArraySource.of(narrow, Layout(None, None, True), device).for_many_passes()
        return Components(source, columns, dual, dominant)

    def widened(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Models of the narrow rows as models of the given ones."""
        flat, n_components = coef.reshape(-1, coef.shape[-1])[:, 1:], self.dual.shape[1]
        wide = self.columns.coefficients(self.dual @ flat[:, :n_components].T).T
        shift = wide @ self.columns.scaling.x.mean
        wide[:, self.dominant] = flat[:, n_components:]
        return wide.reshape(*intercept.shape, -1), intercept - shift.reshape(intercept.shape)


def _dominant_columns(census: Census, options: Options) -> np.ndarray:
    squares = census.variance + (0 if options.fit_intercept else census.columns.centre.mean**2)
    if options.standardize or not squares.any():
        return np.arange(0)
    largest = np.argsort(-squares)[: min(census.n_rows, np.count_nonzero(squares))]
    return largest[squares[largest] > _DOMINANT * squares[largest[-1]]]


@dataclass(frozen=True, eq=False)
class FilledColumns:
    """Hashed text leaves many columns empty. Their coefficients are 0, and need not be carried through every step."""

    source: ArraySource
    kept: np.ndarray
    width: int

    @staticmethod
    def of(source: ArraySource) -> FilledColumns | None:
        X = source.data.X
        kept = np.flatnonzero(np.bincount(X.indices, minlength=X.shape[1]))
        if not 0 < len(kept) < _MOSTLY_FILLED * X.shape[1]:
            return None
        places = np.zeros(X.shape[1], X.indices.dtype)
        places[kept] = np.arange(len(kept))
        narrow = type(X)((X.data, places[X.indices], X.indptr), (X.shape[0], len(kept)))
        return FilledColumns(
            ArraySource.of(replace(source.data, X=narrow), source.layout, source.device), kept, X.shape[1]
        )

    def widened(self, coef: np.ndarray, intercept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        wide = np.zeros((*intercept.shape, self.width))
        wide[..., self.kept] = coef
        return wide, intercept

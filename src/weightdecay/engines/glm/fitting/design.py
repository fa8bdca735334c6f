"""The coordinates in which every fit is solved, whatever the penalty's own scale is.

The design is Z = [(X - centre)/spread, 1], and a model is θ, of shape (outputs, features + 1), so that η = Zθᵀ.
Z is never made for a gradient: the coefficients are scaled instead, and the centre is taken off after the product.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weightdecay.base.devices import Array, empty_beside, host, index_for, is_sparse, like, namespace
from weightdecay.data.scaling import Centre, Options, spread
from weightdecay.data.sparse import subtract_sparse, times_sparse
from weightdecay.engines.glm.fitting.census import Census

# A mean below this many spreads is left in. It may come of one huge cell, and would then drown the other rows.
_SMALL_MEAN = 0.5
_HUGE_MEAN = 100  # spreads; taking it off after a product would lose digits


@dataclass(frozen=True, eq=False)
class Design:
    origin: np.ndarray  # the part of the centre that is taken off before a product: mostly 0
    shift: np.ndarray  # and the rest
    factor: np.ndarray  # 1/spread, or 0 for a column that can't be of use
    options: Options

    @staticmethod
    def of(census: Census, options: Options) -> Design:
        centre, variance, zero = census.columns.centre, census.variance, np.zeros(len(census.variance))
        if not options.fit_intercept:
            return Design(zero, zero, _inverse_root(variance + centre.mean**2), options)
        factor = _inverse_root(variance)
        size = np.abs(centre.mean) * factor
        origin = np.where(size > _HUGE_MEAN, centre.origin, 0)
        return Design(
            origin, np.where(size > _SMALL_MEAN, (centre.origin - origin) + centre.offset, 0), factor, options
        )

    @cached_property
    def has_origin(self) -> bool:
        return bool(self.origin.any())

    @cached_property
    def _centred(self) -> np.ndarray:
        return np.flatnonzero(self.shift)

    def penalty_shape(self, training: Census) -> np.ndarray:
        """The penalty is α/2·Σ shape·θ². With `standardize`, a fit takes its scales from its own training rows."""
        scale = spread(training.variance, 1.0) if self.options.standardize else 1.0
        is_used = self.factor > 0
        if self.options.fit_intercept:
            is_used &= training.variance > 0  # a constant's coefficient is 0 under any penalty
        return np.append(np.where(is_used, (scale * self.factor) ** 2, 1.0), 0.0)

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts for rows that have been through `moved`."""
        coef = theta[..., :-1] * like(self.factor, theta)
        return coef, theta[..., -1] - coef[..., self._centred] @ like(self.shift[self._centred], theta)

    def in_units(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients and intercepts for rows as they were given."""
        coef, intercept = self.coefficients(theta)
        return coef, intercept - coef @ self.origin

    def moved(self, X: Array) -> Array:
        if not self.has_origin:
            return X
        if is_sparse(X):
            return subtract_sparse(X, Centre(self.origin, np.zeros_like(self.origin)))[0]
        return X - like(self.origin, X)

    def gradient(self, products: Array, totals: Array) -> Array:
        """slope·Z, from the slopes' `products` with the moved rows and their `totals`."""
        gradient = empty_beside(totals, (*totals.shape, len(self.factor) + 1))
        namespace(totals).multiply(products, like(self.factor, totals), out=gradient[..., :-1])
        if len(centred := self._centred):
            shifts = like(self.shift[centred] * self.factor[centred], totals)
            gradient[..., index_for(centred, totals)] -= totals[..., None] * shifts
        gradient[..., -1] = totals * self.options.fit_intercept
        return gradient

    def columns(self, X: Array) -> Array:
        """Zᵀ, (features + 1, rows)."""
        X = self.moved(host(X).astype(np.float64, copy=False) if is_sparse(X) else X)
        Z = empty_beside(X, (X.shape[1] + 1, len(X)))
        Z[:-1] = X.T
        if self.shift.any():
            Z[:-1] -= like(self.shift[:, None], X)
        Z[:-1] *= like(self.factor[:, None], X)
        Z[-1] = float(self.options.fit_intercept)
        return Z


class Standardized:
    """Stands in for a `Design` where the rows are Z already."""

    def coefficients(self, theta: np.ndarray) -> tuple[np.ndarray, None]:
        return theta, None

    def moved(self, Z: np.ndarray) -> np.ndarray:
        return Z

    def gradient(self, products: np.ndarray, totals: None) -> np.ndarray:
        return products

    def columns(self, Z: np.ndarray) -> np.ndarray:
        return Z.T


def _inverse_root(squares: np.ndarray) -> np.ndarray:
    return (squares > 0) / spread(squares, 1.0)


def times(vectors: Array, X: Array) -> Array:
    return times_sparse(vectors, X) if is_sparse(X) else vectors @ X


def linear_sums(X: Array, coef: Array, intercept: Array, offset: Array = 0.0) -> Array:
    """η, (models, outputs, rows), for coefficients of shape (models, outputs, features)."""
    eta = times(like(coef.reshape(-1, coef.shape[-1]), X), X.T)
    if intercept is not None:
        eta += like(intercept.reshape(-1, 1), X)
    if not isinstance(offset, float):
        eta += offset
    return eta.reshape(*coef.shape[:2], -1)

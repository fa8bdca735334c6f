"""Summaries of rows that merge: sums of products for the fast route, and a triangle for the careful one.

Both are about the weighted means, and both only ever add rows. Taking a fold out by subtraction would lose
the other folds to one large cell.
"""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import Array, host, is_sparse, like
from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.data.scaling import Centre, centre, column_squares, merge, shares
from weightdecay.data.source import Chunk
from weightdecay.data.sparse import centre_sparse, scale_rows

_NARROWEST_PANEL, _PANELS = 32, 16  # LAPACK's block size, and the most blocks


@dataclass(frozen=True, eq=False)
class Means:
    count: int
    weight: float
    x: Centre
    y: Centre

    def merged(self, other: Means) -> tuple[Means, np.ndarray, np.ndarray]:
        """The joint means, and the one extra row (x, y) that accounts for the gap between the two parts."""
        x, x_gap = merge(self.x, self.weight, other.x, other.weight)
        y, y_gap = merge(self.y, self.weight, other.y, other.weight)
        return Means(self.count + other.count, self.weight + other.weight, x, y), x_gap, y_gap

    def row(self) -> tuple[np.ndarray, np.ndarray]:
        """The extra row (x, y) that turns sums about the means into sums about zero."""
        return self.weight**0.5 * self.x.mean, self.weight**0.5 * self.y.mean


def _centred(chunk: Chunk, values: Array, again: bool = False) -> tuple[Array, Centre]:
    """Centred, and each row times the root of its weight."""
    centred, middle = centre(values, chunk.weights)
    if again:  # what rounding leaves of a mean vanishes when squared, but could pass for a direction of its own
        left = shares(len(chunk), chunk.weights) @ centred
        centred -= left
        middle = middle.moved(left)
    if chunk.weights is not None:
        centred *= like(np.sqrt(chunk.weights)[:, None], centred)
    return centred, middle


def _means(chunk: Chunk, x: Centre, y: Centre) -> Means:
    return Means(len(chunk), float(len(chunk) if chunk.weights is None else chunk.weights.sum()), x, y)


@dataclass(frozen=True, eq=False)
class Moments:
    means: Means
    xx: np.ndarray  # (p, p)
    xy: np.ndarray  # (p, T)
    yy: np.ndarray  # (T,)

    @staticmethod
    def of(chunk: Chunk) -> Moments:
        Y, y_centre = _centred(chunk, like(chunk.Y, chunk.X))
        if is_sparse(chunk.X):
            X, pending, x_centre = centre_sparse(chunk.X, chunk.weights)
            X = scale_rows(X, None if chunk.weights is None else np.sqrt(chunk.weights))
        else:
            X, x_centre = _centred(chunk, chunk.X)
        moments = Moments(_means(chunk, x_centre, y_centre), host(X.T @ X), host(X.T @ Y), column_squares(Y))
        if is_sparse(X):
            moments.xx[:] -= np.outer(moments.means.weight * pending, pending)
        if not moments.xx.trace() + moments.yy.sum() < LARGEST_VALUE**2:
            chunk.require_finite()
        return moments

    def __add__(self, other: Moments) -> Moments:
        means, x, y = self.means.merged(other.means)
        total = self.with_row(x, y, means)
        total.xx[:] += other.xx
        total.xy[:] += other.xy
        total.yy[:] += other.yy
        return total

    def with_row(self, x: np.ndarray, y: np.ndarray, means: Means) -> Moments:
        xx = x[:, None] * x
        xx += self.xx
        return Moments(means, xx, self.xy + x[:, None] * y, self.yy + y * y)


@dataclass(frozen=True, eq=False)
class Triangle:
    """At most p rows (R, RY) with the same least-squares problem as the centred rows, from Householder QR."""

    means: Means
    R: np.ndarray  # (≤ p, p)
    RY: np.ndarray  # (≤ p, T)
    leftover: np.ndarray  # (T,): squares of the targets that no feature reaches

    @staticmethod
    def of(chunk: Chunk) -> Triangle:
        chunk.require_finite()
        (X, x_centre), (Y, y_centre) = _centred(chunk, host(chunk.X), again=True), _centred(chunk, chunk.Y)
        return Triangle(_means(chunk, x_centre, y_centre), *_reduce(X, Y))

    def __add__(self, other: Triangle) -> Triangle:
        means, x, y = self.means.merged(other.means)
        R, RY, leftover = _reduce(np.vstack([self.R, other.R, x]), np.vstack([self.RY, other.RY, y]))
        return Triangle(means, R, RY, self.leftover + other.leftover + leftover)


def _reduce(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    from scipy.linalg import lapack

    width = X.shape[1]
    if len(X) <= width or width == 0:
        return X[:width], Y[:width], column_squares(Y[width:])
    reflectors, factors, _ = lapack.dgeqrt(min(max(_NARROWEST_PANEL, width // _PANELS), width), X, overwrite_a=True)
    rotated, _ = lapack.dgemqrt(reflectors, factors, Y, trans="T")
    return np.triu(reflectors[:width]), rotated[:width].copy(), column_squares(rotated[width:])

"""The objective of many fits at once, so that they share each pass over the rows.

A fit minimizes  Σ weight·ℓ(y, Zθᵀ) + ½·Σ penalty·(θ - pull)²  over its own training rows. `pull` is 0 but at decay 0.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from weightdecay.base.devices import Array, empty_beside, host, like, namespace
from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import Everything, Span
from weightdecay.data.source import ArraySource, Chunk, Job, Source
from weightdecay.engines.glm.fitting.census import offsets
from weightdecay.engines.glm.fitting.design import Design, linear_sums
from weightdecay.families.likelihood import Likelihood, Terms

_CHUNK_CELLS = 2**16  # of η, whose few copies then stay in a core's cache
_LEAST_ROWS = 256  # fewer don't pay for adding up a gradient
_SPARSE_CHUNK_CELLS = 2**22
_HESSIAN_CELLS = 2**18

# Costs, in the time of one multiply-add of a matrix product.
LOSS_COST = 200  # of one value of η
_CELL_COST, _STREAMED_CELL_COST = 20, 400  # of reading a cell
_CALL_COST = 10**7


@dataclass(frozen=True, eq=False)
class Fits:
    """The first axis of each array runs over the fits."""

    alphas: np.ndarray  # the total strength, decay·Σweights
    penalty: np.ndarray  # (fits, 1, features + 1)
    sets: np.ndarray | None = None  # which line of `Objective.uses` gives each fit's rows
    left_out: np.ndarray | None = None  # or the one row that each goes without
    pull: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.alphas)

    def __getitem__(self, chosen: Any) -> "Fits":
        return replace(self, **{name: values[chosen] for name, values in vars(self).items() if values is not None})


class Point(NamedTuple):
    """Where each fit stands."""

    theta: np.ndarray  # (fits, outputs, features + 1)
    loss: np.ndarray  # without the penalty
    value: np.ndarray  # with it
    gradient: np.ndarray
    curvature: np.ndarray  # (fits, outputs): about the sum of ℓ″ over the rows

    def take(self, chosen: np.ndarray) -> "Point":
        return Point(*(values[chosen] for values in self))


@dataclass(frozen=True, eq=False)
class _Models:
    """All that a worker needs to know of the fits."""

    family: Likelihood
    design: Design
    coef: np.ndarray
    intercept: np.ndarray
    uses: np.ndarray | None
    fits: Fits

    def weights(self, chunk: Chunk) -> Array:
        """Each fit's weight on each row, or None if all are 1."""
        weights, sets, left_out = (
            None if chunk.weights is None else chunk.weights[None],
            self.fits.sets,
            self.fits.left_out,
        )
        if sets is not None and self.uses is not None:
            rows = slice(chunk.index.start, chunk.index.stop) if isinstance(chunk.index, range) else chunk.index
            uses = self.uses[:, rows].astype(np.float64)
            weights = (uses if weights is None else uses * weights)[sets]
        elif left_out is not None:
            weights = np.where(chunk.numbers == left_out[:, None], 0.0, 1.0 if weights is None else weights)
        return None if weights is None else like(weights, chunk.X)

    def descent(self, chunk: Chunk) -> tuple[np.ndarray, ...]:
        X, Y = self.design.moved(chunk.X), like(chunk.Y, chunk.X)
        eta = linear_sums(X, self.coef, self.intercept, offsets(Y))
        loss, slope, curvature = self.family.descent(Y[:, 0], eta, self.weights(chunk))
        products = slope.reshape(-1, len(chunk)) @ X
        return host(loss), host(products), host(slope.sum(axis=-1)), host(curvature)

    def hessians(self, chunk: Chunk) -> np.ndarray:
        Y = like(chunk.Y, chunk.X)
        eta = linear_sums(self.design.moved(chunk.X), self.coef, self.intercept, offsets(Y))
        return host(_hessians(self.design.columns(chunk.X), self.family.terms(Y[:, 0], eta), self.weights(chunk)))


def _hessians(Z: Array, terms: Terms, weights: Array) -> Array:
    """Σ weight·(ℓ″ ⊗ zzᵀ) over the columns z of Z, for each fit."""
    xp, (n_fits, n_outputs, n_rows), width = namespace(Z), terms.curvature.shape, len(Z)
    root_weights = 1.0 if weights is None else xp.sqrt(weights)[:, None]
    roots = xp.sqrt(terms.curvature) * root_weights
    coupling = None if terms.coupling is None else terms.coupling * root_weights
    hessians = empty_beside(Z, (n_fits, n_outputs * width, n_outputs * width))
    for some in slices(n_fits, _HESSIAN_CELLS // (n_outputs * width * n_rows)):
        if coupling is not None:
            scaled = (coupling[some, :, None] * Z).reshape(-1, n_outputs * width, n_rows)
            hessians[some] = -(scaled @ scaled.mT)
        for output, block in enumerate(slices(n_outputs * width, width)):
            scaled = roots[some, output, None] * Z
            hessians[some, block, block] = scaled @ scaled.mT
    return hessians


@dataclass(frozen=True, eq=False)
class Objective:
    source: Source
    family: Likelihood
    design: Design
    uses: np.ndarray | None = None  # (sets, rows): how often each set of training rows holds each row

    @property
    def size(self) -> int:
        """Of one fit's θ."""
        return self.family.n_outputs * (self.source.n_features + 1)

    def at(self, fits: Fits, theta: np.ndarray) -> Point:
        """One pass."""
        n_sums = len(fits) * self.family.n_outputs
        if self.source.is_sparse:
            chunk_rows = _SPARSE_CHUNK_CELLS // n_sums
        else:
            chunk_rows = min(_CHUNK_CELLS // n_sums, 4 * _CHUNK_CELLS // self.source.n_features)
        work = self._models(fits, theta).descent
        loss, products, totals, curvature = self._run(work, fits, chunk_rows, len(fits) * self.gradient_cost)

        gradient = self.design.gradient(products.reshape(*totals.shape, -1), totals)
        distance = theta if fits.pull is None else theta - fits.pull
        push = fits.penalty * distance
        gradient += push
        return Point(theta, loss, loss + dot(push, distance) / 2, gradient, curvature)

    def hessians(self, fits: Fits, theta: np.ndarray) -> np.ndarray:
        """Without the penalty, (fits, size, size). One pass."""
        chunk_rows = max(_HESSIAN_CELLS // max(self.size, len(fits) * self.family.n_outputs), 4 * self.size)
        return self._run(self._models(fits, theta).hessians, fits, chunk_rows, len(fits) * self.hessian_cost)

    def gram(self) -> np.ndarray:
        """ZᵀWZ over all rows. One pass."""
        width = self.source.n_features + 1
        job = Job(partial(_gram, self.design), max(_HESSIAN_CELLS // width, 4 * width), cost=width * (width // 2 + 40))
        return self.source.run([job])[0]

    def _models(self, fits: Fits, theta: np.ndarray) -> _Models:
        rows_only = replace(fits, penalty=fits.alphas, pull=None)  # the penalty need not travel
        return _Models(self.family, self.design, *self.design.coefficients(theta), self.uses, rows_only)

    def _run(self, work: Any, fits: Fits, chunk_rows: int, cost: int) -> Any:
        # A source that can't keep its rows in order refuses a job that picks them by position.
        by_position = self.uses is not None or fits.left_out is not None
        rows: Any = Span(0, self.source.n_rows) if by_position else Everything()
        row_cost = cost // self.source.n_rows + _CELL_COST * self.source.row_cost
        return self.source.run([Job(work, max(chunk_rows, _LEAST_ROWS), rows, row_cost)])[0]

    @cached_property
    def gradient_cost(self) -> int:
        """For one fit."""
        per_output = self.source.n_rows * (2 * self.source.row_cost + LOSS_COST) + LOSS_COST * self.source.n_features
        return self.family.n_outputs * per_output

    @cached_property
    def hessian_cost(self) -> int:
        """For one fit, with its inverse."""
        return self.source.n_rows * self.size * (self.size // 2 + _CELL_COST) + 2 * self.size**3 + self.gradient_cost

    @property
    def is_streamed(self) -> bool:
        return not isinstance(self.source, ArraySource)

    @cached_property
    def pass_cost(self) -> int:
        """What a pass costs however few the fits are."""
        cell_cost = _STREAMED_CELL_COST if self.is_streamed else _CELL_COST
        return _CALL_COST + self.source.n_rows * self.source.row_cost * cell_cost


def _gram(design: Design, chunk: Chunk) -> np.ndarray:
    Z = design.columns(chunk.X)
    if chunk.weights is not None:
        Z *= like(np.sqrt(chunk.weights), Z)
    return host(Z @ Z.T)


def dot(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each fit."""
    return np.vecdot(left.reshape(len(left), -1), right.reshape(len(right), -1))

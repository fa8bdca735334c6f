"""The passes over the rows that fits share: for their gradients, and for their Hessians.

Most iterations need only a few digits, so rows in memory get a float32 copy, on which a pass takes a third of the time.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, empty_beside, host, index_for, is_sparse, is_tensor, like, namespace
from weightdecay.base.machine import has_memory
from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import Everything, Span
from weightdecay.data.source import ArraySource, Chunk, Job, Source
from weightdecay.engines.glm.fitting.design import Design, Standardized, linear_sums, times
from weightdecay.families.likelihood import Likelihood, offsets

_CHUNK_BYTES = 2**20  # of η; with less, threads wait on each other between NumPy's calls
_LEAST_ROWS = 256  # fewer don't pay for adding up a gradient
_SPARSE_CHUNK_CELLS = 2**22
_WIDEST_WEIGHT = 1e9  # that leaves float32 room for the products
_HESSIAN_CELLS = 2**18

# Costs, in the time of one multiply-add of a matrix product.
LOSS_COST = 200  # of one value of η
CELL_COST = 15  # of reading or scaling a cell


@dataclass(frozen=True, eq=False)
class Membership:
    """Which rows each fit trains on. With neither field, all of them."""

    uses: np.ndarray | None = None  # (sets, rows): how often each set of training rows holds each row
    sets: np.ndarray | None = None  # each fit's
    left_out: np.ndarray | None = None  # or the one row that each fit goes without

    def weights(self, chunk: Chunk, dtype: Any) -> Array:
        """Each fit's weight on each row, or None if all are 1."""
        X = chunk.X
        weights = None if chunk.weights is None else like(chunk.weights[None].astype(dtype, copy=False), X)
        if self.uses is not None:
            uses = self.uses[:, chunk.places]
            uses = like(uses, X) if is_tensor(X) else uses.astype(dtype)
            weights = (uses if weights is None else uses * weights)[self.sets]
        elif self.left_out is not None:
            numbers = chunk.numbers
            weights = like(np.ones(len(chunk), dtype), X) if weights is None else weights
            weights = namespace(X).tile(weights, (len(self.left_out), 1))
            places = numbers.searchsorted(self.left_out).clip(max=len(chunk) - 1)
            fits = np.flatnonzero(numbers[places] == self.left_out)
            weights[index_for(fits, X), index_for(places[fits], X)] = 0
        return weights


@dataclass(frozen=True, eq=False)
class Rows:
    source: Source
    design: Design | Standardized
    family: Likelihood
    dtype: Any = np.float64

    def in_float32(self) -> Rows | None:
        """None for rows that aren't in this machine's memory, or don't fit it or float32."""
        source, design = self.source, self.design
        if not (isinstance(source, ArraySource) and source.device is None and isinstance(design, Design)):
            return None
        X, Y, weights = source.data.X, source.data.Y, source.data.weights
        if weights is not None and not 1 / _WIDEST_WEIGHT < weights.max() < _WIDEST_WEIGHT:
            return None
        if not has_memory(8 * (X.nnz if is_sparse(X) else X.size)) or (is_sparse(X) and design.has_origin):
            return None
        new_design: Design | Standardized
        if is_sparse(X):
            copy, new_design = type(X)((X.data.astype(np.float32), X.indices, X.indptr), X.shape), design
        else:
            copy, new_design = np.zeros((source.n_rows, source.n_features + 1), np.float32, order="F"), Standardized()
            job = Job(partial(_fill, copy, design), max(2**15 // source.n_features, 32), cost=80 * source.n_features)
            source.run([job])
        chunk = Chunk(copy, np.asfortranarray(Y, np.float32), weights, source.data.index)
        return Rows(ArraySource.of(chunk, source.layout, None), new_design, self.family, np.float32)

    @property
    def matrix(self) -> np.ndarray | None:
        """Z, if it is at hand."""
        is_held = isinstance(self.design, Standardized) and isinstance(self.source, ArraySource)
        return self.source.data.X if is_held else None  # type: ignore[attr-defined]

    def descent(self, theta: Array, members: Membership) -> tuple[np.ndarray, Array, np.ndarray]:
        """Each fit's loss, gradient and rough curvature, without the penalty."""
        source, n_sums = self.source, theta.shape[0] * theta.shape[1]
        chunk_cells = _CHUNK_BYTES // np.dtype(self.dtype).itemsize
        chunk_rows = min(chunk_cells // n_sums, 2 * chunk_cells // source.n_features)
        if source.is_sparse:
            chunk_rows = _SPARSE_CHUNK_CELLS // n_sums
        cost = n_sums * (2 * source.row_cost + LOSS_COST)
        work = self._models(theta, members).descent
        loss, products, totals, curvature = self._run(work, members, chunk_rows, cost, row_cells=n_sums)
        return loss, self.design.gradient(products.reshape(*theta.shape[:2], -1), totals), curvature

    def hessians(self, theta: Array, members: Membership, n_blocks: int) -> np.ndarray:
        """Without the penalty, (fits, blocks, side, side): whole, or the block of each output."""
        size, n_sums = theta.shape[1] * theta.shape[2], theta.shape[0] * theta.shape[1]
        side = size // n_blocks
        chunk_rows = max(_HESSIAN_CELLS // max(side, 4 * n_sums), 4 * side)
        cost = len(theta) * size * (side // 2 + CELL_COST)
        work = partial(self._models(theta, members).hessians, n_blocks)
        return self._run(work, members, chunk_rows, cost, row_cells=side + 2 * n_sums)

    def gram(self) -> np.ndarray:
        """ZᵀWZ."""
        width = self.source.n_features + 1
        chunk_rows, cost = max(_HESSIAN_CELLS // width, 4 * width), width * (width // 2 + CELL_COST)
        return self._run(partial(_gram, self.design), Membership(), chunk_rows, cost, row_cells=0)

    def _models(self, theta: Array, members: Membership) -> _Models:
        coef, intercept = self.design.coefficients(theta)
        coef = coef if is_tensor(coef) else coef.astype(self.dtype, copy=False)
        return _Models(self.family, self.design, coef, intercept, members, self.dtype)

    def _run(self, work: Any, members: Membership, chunk_rows: int, cost: int, row_cells: int) -> Any:
        # A source that can't keep its rows in order refuses a job that picks them by position.
        by_position = members.uses is not None or members.left_out is not None
        rows: Any = Span(0, self.source.n_rows) if by_position else Everything()
        cost += CELL_COST * self.source.row_cost
        as_stored = self.dtype == np.float32
        job = Job(work, max(chunk_rows, _LEAST_ROWS), rows, cost, as_stored, row_cells)
        return self.source.run([job])[0]


def _fill(copy: np.ndarray, design: Design, chunk: Chunk) -> None:
    copy[chunk.places] = design.columns(chunk.X).T


@dataclass(frozen=True, eq=False)
class _Models:
    """All that a worker needs to know of the fits. Its chunks' results are added up in float64."""

    family: Likelihood
    design: Design | Standardized
    coef: Array
    intercept: Array
    members: Membership
    dtype: Any

    def descent(self, chunk: Chunk) -> tuple[Array, ...]:
        X, Y = self.design.moved(chunk.X), like(chunk.Y, chunk.X)
        eta = linear_sums(X, self.coef, self.intercept, offsets(Y))
        loss, slope, curvature = self.family.descent(Y[:, 0], eta, self.members.weights(chunk, self.dtype))
        totals = None if self.intercept is None else self._beside_coef(slope.sum(axis=-1))
        products = times(slope.reshape(-1, len(chunk)), X)
        return _doubles(loss), products if is_sparse(X) else self._beside_coef(products), totals, _doubles(curvature)

    def _beside_coef(self, values: Array) -> Array:
        return values if is_tensor(self.coef) else _doubles(values)

    def hessians(self, n_blocks: int, chunk: Chunk) -> np.ndarray:
        Y = like(chunk.Y, chunk.X)
        terms = self.family.terms(
            Y[:, 0], linear_sums(self.design.moved(chunk.X), self.coef, self.intercept, offsets(Y))
        )
        Z, weights = self.design.columns(chunk.X), self.members.weights(chunk, self.dtype)
        root_weights = 1.0 if weights is None else namespace(Z).sqrt(weights)[:, None]
        blocks = _outer_products(Z, (namespace(Z).sqrt(terms.curvature) * root_weights)[:, :, None])
        if n_blocks == blocks.shape[1]:
            return _doubles(blocks)
        whole = -_outer_products(Z, (terms.coupling * root_weights)[:, None])
        for output, own in enumerate(slices(whole.shape[-1], len(Z))):
            whole[:, 0, own, own] = blocks[:, output]
        return _doubles(whole)


def _doubles(values: Array) -> np.ndarray:
    return host(values).astype(np.float64, copy=False)


def _gram(design: Design | Standardized, chunk: Chunk) -> np.ndarray:
    Z = design.columns(chunk.X)
    if chunk.weights is not None:
        Z = Z * like(np.sqrt(chunk.weights), Z)
    return _doubles(Z @ Z.T)


def _outer_products(Z: Array, factors: Array) -> Array:
    """Σ (f ⊗ z)(f ⊗ z)ᵀ over the rows, for `factors` f of shape (fits, blocks, length, rows) and the columns z of Z."""
    n_fits, n_blocks, length, n_rows = factors.shape
    side, factors = length * len(Z), factors.reshape(-1, length, 1, n_rows)
    products = empty_beside(Z, (len(factors), side, side))
    for some in slices(len(factors), _HESSIAN_CELLS // (side * n_rows)):
        scaled = (factors[some] * Z).reshape(-1, side, n_rows)
        products[some] = scaled @ scaled.mT
    return products.reshape(n_fits, n_blocks, side, side)

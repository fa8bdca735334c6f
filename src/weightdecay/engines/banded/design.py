"""What is fitted: rows become cells, and cells become the columns Z whose weights are penalised.

For an array, a cell is a column. For a curve, the cells are its knots, of which a row touches two, and a basis turns
them into columns whose weights are all alike under the prior. The first cell and the first weight are the intercept.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from weightdecay.base.devices import Array, is_sparse


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    encode: Callable[[Array], Array]  # a chunk's X as (rows, cells), dense or CSR
    filled: int  # about how many cells of a row are not 0
    bases: Sequence[np.ndarray | int]  # for each run of cells, (cells, weights); a number stands for the identity
    groups: np.ndarray  # of each weight
    shape: np.ndarray  # a weight's penalty is its group's strength times this; 0 for the intercept
    kinds: np.ndarray  # of each group; strengths of one kind are drawn a little towards each other
    head_start: np.ndarray | float = 1.0  # for each group, how much weaker than the others it starts
    n_levels: int = 0  # so many of the last cells are weights of their own, and no row has two of them

    @property
    def n_weights(self) -> int:
        return len(self.groups)

    @property
    def n_groups(self) -> int:
        return len(self.kinds)

    def penalty(self, strengths: np.ndarray) -> np.ndarray:
        return strengths[..., self.groups] * self.shape

    def by_group(self, values: np.ndarray) -> np.ndarray:
        """Sums of a value for each weight, without the intercept's."""
        return np.bincount(self.groups[1:], values[1:], self.n_groups)

    def runs(self, n_cells: int | None = None) -> Iterator[tuple[slice, slice, np.ndarray | None]]:
        """The cells, weights and basis of each run, as far as `n_cells`."""
        cell = weight = 0
        for basis in self.bases:
            if cell == n_cells:
                return
            height, width = (basis, basis) if isinstance(basis, int) else basis.shape
            yield slice(cell, cell + height), slice(weight, weight + width), None if isinstance(basis, int) else basis
            cell, weight = cell + height, weight + width

    @cached_property
    def basis(self) -> Array:
        """All the bases along the diagonal of one sparse matrix, (cells, weights)."""
        data, indices, lengths = [], [], [np.zeros(1, np.intp)]
        for cells, weights, basis in self.runs():
            own, height = np.arange(weights.start, weights.stop), cells.stop - cells.start
            data.append(np.ones(height) if basis is None else basis.ravel())
            indices.append(own if basis is None else np.tile(own, height))
            lengths.append(np.full(height, 1 if basis is None else len(own)))
        return sparse.csr_array((np.concatenate(data), np.concatenate(indices), np.concatenate(lengths).cumsum()))

    @cached_property
    def _is_plain(self) -> bool:
        return all(isinstance(basis, int) for basis in self.bases)

    @cached_property
    def _transposed_basis(self) -> Array:
        return self.basis.T

    def tables(self, theta: np.ndarray) -> np.ndarray:
        """The value of each cell, (cells, models), for weights of shape (..., weights)."""
        weights = theta.reshape(-1, self.n_weights).T
        return weights if self._is_plain else self.basis @ weights

    def sums(self, cells: Array, theta: np.ndarray) -> np.ndarray:
        """η = Zθ, with the rows in place of the weights on the last axis."""
        return np.ascontiguousarray((cells @ self.tables(theta)).T).reshape(*theta.shape[:-1], -1)

    def products(self, cells: Array, values: np.ndarray) -> np.ndarray:
        """Zᵀv, with the weights in place of the rows on the last axis."""
        by_cell = cells.T @ values.reshape(-1, values.shape[-1]).T
        return (self._transposed_basis @ by_cell).T.reshape(*values.shape[:-1], -1)

    def columns(self, cells: Array) -> np.ndarray:
        """A new dense Z, (rows, weights), for all the cells or for those before the levels."""
        runs = list(self.runs(cells.shape[1]))
        if self._is_plain:
            return cells.toarray() if is_sparse(cells) else cells.copy()
        cells = cells.toarray() if is_sparse(cells) else cells
        Z = np.empty((len(cells), runs[-1][1].stop))
        for own, weights, basis in runs:
            Z[:, weights] = cells[:, own] if basis is None else cells[:, own] @ basis
        return Z

"""What one pass tells of a set of rows: the columns' means and spreads, and the model without features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from weightdecay.base.devices import is_sparse
from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.data.rowsets import Everything, RowSet
from weightdecay.data.scaling import Scatter
from weightdecay.data.source import BlockSums, Chunk, Job, Source
from weightdecay.data.sparse import sparse_scatter
from weightdecay.data.splits import Folds
from weightdecay.families.likelihood import Likelihood, offsets

_CHUNK_CELLS = 2**17
_SPARSE_CHUNK_ROWS = 2**15
_BLOCK_CELLS = 2**24  # past this, folds are counted one at a time


@dataclass(frozen=True, eq=False)
class Census:
    n_rows: int  # of a weight above 0
    weight_squares: float
    columns: Scatter
    sums: np.ndarray  # of the family's statistics, with weights
    counts: np.ndarray  # of the rows in which each statistic is above 0: a class's rows, or the targets above 0

    @staticmethod
    def of(family: Likelihood, chunk: Chunk) -> Census:
        columns = (sparse_scatter if is_sparse(chunk.X) else Scatter.of)(chunk.X, chunk.weights)
        if not columns.squares.sum() + (columns.centre.mean**2).sum() < LARGEST_VALUE**2:
            chunk.require_finite()
        statistics = family.statistics(chunk.Y[:, 0], offsets(chunk.Y))
        weights = chunk.row_weights
        return Census(
            len(chunk), float(weights @ weights), columns, weights @ statistics, np.ones(len(chunk)) @ (statistics > 0)
        )

    def __add__(self, other: Census) -> Census:
        return Census(*map(add, vars(self).values(), vars(other).values(), strict=True))

    def of_columns(self, kept: np.ndarray) -> Census:
        return replace(self, columns=Scatter(self.weight, self.columns.centre[kept], self.columns.squares[kept]))

    @property
    def effective_rows(self) -> float:
        return self.weight**2 / self.weight_squares

    @property
    def weight(self) -> float:
        return self.columns.weight

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.columns.squares, 0) / self.weight

    @property
    def can_be_fitted(self) -> bool:
        """Two classes have rows. For counts and amounts, the same test says that some target is above 0."""
        return bool(np.count_nonzero(self.counts) >= 2)


def take_censuses(source: Source, family: Likelihood, folds: Folds | None = None) -> list[Census | None]:
    """Of all rows, and then of each fold's training rows. None stands for rows that all have weight 0."""
    chunk_rows = _SPARSE_CHUNK_ROWS if source.is_sparse else max(_CHUNK_CELLS // source.n_features, 64)

    def run(sets: Sequence[RowSet]) -> list[Census | None]:
        cost = 30 * source.row_cost
        return list(source.run([Job(partial(Census.of, family), chunk_rows, rows, cost) for rows in sets]))

    if folds is None:
        return run([Everything()])
    trains = [split.train for split in folds.splits]
    if len(folds.blocks) * source.n_features > _BLOCK_CELLS or any(train.blocks is None for train in trains):
        return run([Everything(), *(train.rows for train in trains)])
    blocks, everything = BlockSums(run(folds.blocks)), np.ones(len(folds.blocks), np.bool_)
    return [blocks.union(everything), *(blocks.union(train.blocks) for train in trains if train.blocks is not None)]

"""What the routes need to know of any set of rows, each part of it found in one pass and only once."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.data.rowsets import Everything, RowSet
from weightdecay.data.scaling import Options
from weightdecay.data.source import BlockSums, Chunk, Job, Source
from weightdecay.data.splits import Subset
from weightdecay.data.wide import Columns, row_products
from weightdecay.engines.ridge.moments import Moments, Triangle
from weightdecay.results.consumers import Consumers

MAX_SIDE = 30_000  # the smaller of rows and features
_SPARSE_WORK = 2**23  # for a chunk of sparse rows, whose dense moments cost the same however few they are
_SQUARES_HELD = 7  # matrices of that side, at the peak of an eigendecomposition


def summary_rows(n_features: int, n_targets: int) -> int:
    """Rows per chunk: enough that merging costs little, and no more than a cache or memory holds easily."""
    return max(min(max(2**17 // (n_features + 1), 4096), 2**23 // (n_features + n_targets)), n_features, 64)


def require_room(n_rows: int, n_features: int, n_targets: int) -> None:
    side = min(n_rows, n_features)
    n_bytes = 8 * side * (_SQUARES_HELD * side + 4 * n_targets)
    job = f"An exact fit of {n_rows:,} rows × {n_features:,} features"
    if side > MAX_SIDE:
        raise InputError(
            f"{job} would need about {n_bytes / 1e9:,.0f} GB of memory: the smaller of the two may be "
            f"at most {MAX_SIDE:,}. sweep_sgd has no such limit."
        )
    require_memory(n_bytes, job)


class NoWeightError(Exception):
    """Every row of a set has weight 0."""


class Summaries:
    """`blocks` divide the rows so that every training set is a union of them; each is summarized once."""

    def __init__(self, source: Source, options: Options, blocks: list[RowSet], consumers: Consumers) -> None:
        self.source, self.options, self.consumers, self._blocks = source, options, consumers, blocks
        self.all_rows = Subset(Everything(), source.n_rows, np.ones(len(blocks), np.bool_))
        self.chunk_rows = summary_rows(source.n_features, source.n_targets)
        self._moment_rows = max(
            self.chunk_rows, _SPARSE_WORK // (source.row_cost + 10 * source.n_targets) * source.is_sparse
        )

    def is_wide(self, n_rows: int) -> bool:
        return self.source.n_features >= max(n_rows - self.options.fit_intercept, 1)

    def moments(self, rows: Subset) -> Moments:
        return self._own(rows, Moments.of) if rows.blocks is None else _found(self._block_moments.union(rows.blocks))

    def triangle(self, rows: Subset) -> Triangle:
        import scipy.linalg  # noqa: F401  (loaded before the pass, so that its threads are limited too)

        return self._own(rows, Triangle.of) if rows.blocks is None else _found(self._block_triangles.union(rows.blocks))

    def row_products(self, rows: Subset) -> tuple[np.ndarray, Columns]:
        """The product of every two rows, and the rows themselves."""
        return self._all_row_products if rows is self.all_rows else self._row_products(rows)

    @cached_property
    def block_summaries(self) -> list[Any]:
        """Each block's moments and the rows that consumers want, or None where it has no weight."""
        work = partial(_moments_and_wanted_rows, self.consumers if len(self._blocks) > 1 else None)
        return list(self.source.run([Job(work, self._moment_rows, block) for block in self._blocks]))

    @cached_property
    def _block_moments(self) -> BlockSums:
        return BlockSums([None if summary is None else summary[0] for summary in self.block_summaries])

    @cached_property
    def _block_triangles(self) -> BlockSums:
        return BlockSums(list(self.source.run([Job(Triangle.of, self.chunk_rows, rows) for rows in self._blocks])))

    @cached_property
    def _all_row_products(self) -> tuple[np.ndarray, Columns]:
        return self._row_products(self.all_rows)

    def _own(self, rows: Subset, work: Callable[[Chunk], Any]) -> Any:
        return _found(self.source.run([Job(work, self.chunk_rows, rows.rows)])[0])

    def _row_products(self, rows: Subset) -> tuple[np.ndarray, Columns]:
        return row_products(_found(self.source.gather(rows.rows, rows.count)), self.options, self.source.device)


def _found(summary: Any) -> Any:
    if summary is None:
        raise NoWeightError
    return summary


def _moments_and_wanted_rows(consumers: Consumers | None, chunk: Chunk) -> tuple[Moments, list[Chunk]]:
    wanted = np.arange(0) if consumers is None else consumers.wanted(chunk.numbers)
    return Moments.of(chunk), [chunk.take(wanted).dense()] if len(wanted) else []

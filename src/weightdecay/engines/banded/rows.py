"""A set of rows as a design sees them, and the passes over it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.data.rowsets import RowSet
from weightdecay.data.source import ArraySource, Chunk, Job, Source, total_of
from weightdecay.data.splits import Subset
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.quadratic.problem import Quadratic, Working
from weightdecay.engines.banded.quadratic.tall import Moments, Tall
from weightdecay.engines.banded.quadratic.wide import Wide

MAX_SIDE = 12_000  # the smaller of rows and weights, without the largest column's levels
_CHUNK_CELLS, _HELD_CELLS = 2**22, 2**23  # that are filled
_WIDE = 1.5  # weights for each row
_ENCODING = 500  # the multiply-adds that filling a cell is worth

Work = Callable[[Chunk, Array], Any]  # of a chunk and its cells
Linearize = Callable[[Chunk, Array], tuple[Sequence[Working], np.ndarray]]  # the problems, and some sums beside them


@dataclass(frozen=True, eq=False)
class Rows:
    source: Source
    subset: Subset
    design: Design

    def total(self, work: Work, n_sums: int = 1) -> Any:
        """`work` makes about `n_sums` values for each row."""
        if self._held is not None and self.subset.count * n_sums <= _HELD_CELLS:
            with np.errstate(all="ignore"):
                return total_of(work(*each) for each in self._held)
        return self._run(work, n_sums)

    def _run(self, work: Work, n_sums: int) -> Any:
        return self.source.run([_job(self.design, work, n_sums, self.subset.rows)])[0]

    @cached_property
    def _held(self) -> list[tuple[Chunk, Array]] | None:
        """Few rows are encoded only once."""
        is_few = isinstance(self.source, ArraySource) and self.subset.count * self.design.filled <= _HELD_CELLS
        return self._run(_kept, 1) or [] if is_few else None

    def quadratics(
        self, linearize: Linearize, n_outputs: int, is_separate: bool = False
    ) -> tuple[list[Quadratic], np.ndarray]:
        """With `is_separate`, each output has a problem of its own."""
        design = self.design
        if not is_wide(design, self.subset.count, n_outputs if is_separate else 1):
            moments, sums = self.total(partial(_moments, design, linearize), n_outputs)
            return [Tall(design, each) for each in moments], sums
        parts, sums = self.total(partial(_columns, design, linearize), n_outputs)
        Z, by_problem = np.concatenate([Z for Z, _ in parts]), zip(*(problems for _, problems in parts), strict=True)
        return [Wide(design, Z, Working(*map(np.hstack, zip(*each, strict=True)))) for each in by_problem], sums


def _job(design: Design, work: Work, n_sums: int, rows: RowSet) -> Job:
    chunk_rows = max(_CHUNK_CELLS // (design.filled + 4 * n_sums), 256)
    return Job(partial(_encoded, design.encode, work), chunk_rows, rows, _ENCODING * (design.filled + n_sums))


def moments_job(design: Design, linearize: Linearize, n_outputs: int, rows: RowSet) -> Job:
    return _job(design, partial(_moments, design, linearize), n_outputs, rows)


def is_wide(design: Design, n_rows: int, n_problems: int = 1) -> bool:
    """Whether products of rows are the smaller form. A problem that is too large in either is refused."""
    size = design.n_weights - design.n_levels
    by_rows = size > _WIDE * n_rows and not design.n_levels
    side, job = n_rows if by_rows else size, f"Learning strengths for {size:,} weights from {n_rows:,} rows"
    if side > MAX_SIDE:
        raise InputError(f"{job} needs a matrix of side {side:,}, and the limit is {MAX_SIDE:,}. Use fewer columns.")
    require_memory(8 * side * (2 + 2 * n_problems) * (side + size), job)
    return by_rows


def _encoded(encode: Callable[[Array], Array], work: Work, chunk: Chunk) -> Any:
    return work(chunk, encode(chunk.X))


def _kept(chunk: Chunk, cells: Array) -> list[tuple[Chunk, Array]]:
    return [(chunk, cells)]


def _moments(design: Design, linearize: Linearize, chunk: Chunk, cells: Array) -> tuple[Any, np.ndarray]:
    problems, sums = linearize(chunk, cells)
    return tuple(Moments.of(design, cells, each) for each in problems), sums


def _columns(design: Design, linearize: Linearize, chunk: Chunk, cells: Array) -> tuple[Any, np.ndarray]:
    problems, sums = linearize(chunk, cells)
    return [(design.columns(cells), problems)], sums

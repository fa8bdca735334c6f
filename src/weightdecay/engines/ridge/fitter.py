"""Factorize any set of training rows by the cheapest route that is accurate."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.data.rowsets import Everything, RowSet
from weightdecay.data.source import Chunk, Job, Source, combine
from weightdecay.data.splits import Subset
from weightdecay.engines.ridge import dominant, narrowing, tall, wide
from weightdecay.engines.ridge.columns import Columns, kernel_of
from weightdecay.engines.ridge.moments import Moments, Triangle
from weightdecay.engines.ridge.residuals import Sampling
from weightdecay.engines.ridge.spectrum import Options, Path, Spectrum

MAX_SIDE = 30_000  # the smaller of rows and features
_UNSEEN_MARGIN = 100  # on a fold's gate: its test rows may lie where the penalty alone decides the model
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


class _BlockSums:
    """Summaries of disjoint blocks, and of any union of them in a logarithmic number of merges."""

    def __init__(self, summaries: list[Any]) -> None:
        self._runs = {(index, index + 1): summary for index, summary in enumerate(summaries)}
        self._count = len(summaries)

    def union(self, members: np.ndarray, start: int = 0, stop: int | None = None) -> Any:
        stop = self._count if stop is None else stop
        chosen = np.count_nonzero(members[start:stop])
        if chosen == 0:
            return None
        whole = chosen == stop - start
        if whole and (start, stop) in self._runs:
            return self._runs[start, stop]
        middle = (start + stop) // 2
        total = combine(self.union(members, start, middle), self.union(members, middle, stop))
        if whole:
            self._runs[start, stop] = total
        return total


class Fitter:
    """`blocks` divide the rows so that every training set is a union of them; each is summarized once."""

    def __init__(self, source: Source, options: Options, blocks: list[RowSet], sampling: Sampling) -> None:
        self.source, self.options, self.sampling, self._blocks = source, options, sampling, blocks
        self.all_rows = Subset(Everything(), source.n_rows, np.ones(len(blocks), np.bool_))
        self.chunk_rows = summary_rows(source.n_features, source.n_targets)

    def is_wide(self, n_rows: int) -> bool:
        return self.source.n_features >= max(n_rows - self.options.fit_intercept, 1)

    def fit(self, rows: Subset, least_alpha: Callable[[float], float], careful: bool = False) -> Spectrum | None:
        """None if no row has weight. `least_alpha` gives the weakest penalty from the rows' total weight."""
        if self.is_wide(rows.count):
            found = self.whole_kernel if rows is self.all_rows else self._kernel(rows)
            return found and self._fit_wide(*self._centred(*found), least_alpha(found[1].frame.weight), careful)
        if not (careful or (self.options.lone_rows and least_alpha(1.0) == 0)):
            moments = self._summary(rows, Moments.of, lambda: self._block_moments)
            if moments is None:
                return None
            alpha = least_alpha(moments.means.weight)
            if fast := tall.from_moments(moments, self.options, alpha, self.source.device):
                return fast
        import scipy.linalg  # noqa: F401  (loaded before the pass, so that its threads are limited too)

        triangle = self._summary(rows, Triangle.of, lambda: self._block_triangles)
        return None if triangle is None else tall.from_triangle(triangle, self.options)

    def path(self, rows: Subset, alphas: np.ndarray) -> tuple[Path, bool] | None:
        """The models of a fold, and whether their gains must be applied exactly."""
        source = self.source
        if not self.is_wide(rows.count):
            spectrum = self.fit(rows, lambda _: alphas[0] / _UNSEEN_MARGIN)
        elif found := self._kernel(rows):
            kernel, columns = self._centred(*found)
            few = source.n_features * source.n_targets * len(alphas) <= 2 * rows.count**2
            plain = few and source.device is None and not len(dominant.dominant_columns(columns, alphas[0]))
            if plain and (path := kernel.path(alphas, source.layout, columns.coefficients)):
                return path, True
            spectrum = self._fit_wide(kernel, columns, alphas[0], careful=False)
        else:
            spectrum = None
        return None if spectrum is None else (spectrum.path(alphas, source.layout), spectrum.noise == 0)

    def _centred(self, matrix: np.ndarray, columns: Columns) -> tuple[wide.Kernel, Columns]:
        return wide.Kernel.of(matrix, columns.Y, columns.chunk.weights, columns.frame, self.options), columns

    def _fit_wide(self, kernel: wide.Kernel, columns: Columns, alpha: float, careful: bool) -> Spectrum:
        spectrum = None
        if len(largest := dominant.dominant_columns(columns, alpha)):
            spectrum = dominant.around(largest, columns, self.options, alpha)
        if not (spectrum or careful):
            spectrum = wide.from_columns(kernel, columns, alpha)
        return spectrum or narrowing.carefully(columns, self.options)

    @cached_property
    def whole_kernel(self) -> tuple[np.ndarray, Columns] | None:
        return self._kernel(self.all_rows)

    @cached_property
    def block_summaries(self) -> list[Any]:
        """Each block's moments and sampled rows, or None where it has no weight."""
        work = partial(_moments_and_sample, self.sampling if len(self._blocks) > 1 else None)
        return list(self.source.run([Job(work, self.chunk_rows, block) for block in self._blocks]))

    @cached_property
    def _block_moments(self) -> _BlockSums:
        return _BlockSums([summary and summary[0] for summary in self.block_summaries])

    @cached_property
    def _block_triangles(self) -> _BlockSums:
        return _BlockSums(list(self.source.run([Job(Triangle.of, self.chunk_rows, rows) for rows in self._blocks])))

    def _summary(self, rows: Subset, work: Callable[[Chunk], Any], sums: Callable[[], _BlockSums]) -> Any:
        if rows.blocks is None:
            return self.source.run([Job(work, self.chunk_rows, rows.rows)])[0]
        return sums().union(rows.blocks)

    def _kernel(self, rows: Subset) -> tuple[np.ndarray, Columns] | None:
        chunk = self.source.gather(rows.rows, rows.count)
        return None if chunk is None else kernel_of(chunk, self.options, self.source.device)


def _moments_and_sample(sampling: Sampling | None, chunk: Chunk) -> tuple[Moments, list[Chunk]]:
    picked = np.arange(0) if sampling is None else sampling.rows(chunk)
    return Moments.of(chunk), [chunk.take(picked).dense()] if len(picked) else []

"""Where rows come from. The engine only asks a source to run jobs on chunks and add up the results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, cells_at_once, fits_easily, host, is_card, is_sparse, is_tensor, on_device
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback, Progress
from weightdecay.base.threads import in_threads, single_threaded_blas, thread_count, threads_for
from weightdecay.data.arrays import Layout, Names, ceil_divide, require_finite, slices
from weightdecay.data.copies import copies_in
from weightdecay.data.rowsets import Everything, RowSet, as_array
from weightdecay.data.sparse import row_view

_PART_WORK = 10**10  # a thread's share between two looks at Ctrl-C
_SPARSE_COST = 10  # of a filled cell, against a dense one


@dataclass(frozen=True, eq=False)
class Chunk:
    """Rows in memory, with their numbers in the whole data."""

    X: Array
    Y: np.ndarray
    weights: np.ndarray | None
    index: np.ndarray | range
    feature_names: Names | None = None

    def __len__(self) -> int:
        return len(self.index)

    @property
    def numbers(self) -> np.ndarray:
        return as_array(self.index)

    @property
    def row_weights(self) -> np.ndarray:
        """1 for each row, if there are no weights."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def places(self) -> slice | np.ndarray:
        """An index for these rows in an array of all rows."""
        return slice(self.index.start, self.index.stop) if isinstance(self.index, range) else self.index

    def take(self, rows: slice | np.ndarray) -> Chunk:
        index = self.index[rows] if isinstance(rows, slice) and rows.step is None else self.numbers[rows]
        weights = None if self.weights is None else self.weights[rows]
        X = row_view(self.X, rows) if is_sparse(self.X) and isinstance(index, range) else self.X[rows]
        return Chunk(X, self.Y[rows], weights, index, self.feature_names)

    def members(self, numbers: np.ndarray | range) -> Chunk:
        """The rows with these numbers, out of a run of consecutive rows, less those of weight 0."""
        first = self.index[0]
        if isinstance(numbers, range):
            chunk = self.take(slice(numbers.start - first, numbers.stop - first))
        else:
            rows = numbers - first
            weights = None if self.weights is None else self.weights[rows]
            chunk = Chunk(_rows_of(self.X, rows), _rows_of(self.Y, rows), weights, numbers, self.feature_names)
        if chunk.weights is None or chunk.weights.all():
            return chunk
        chunk.take(np.flatnonzero(chunk.weights == 0)).require_finite()  # no job will see them
        return chunk.take(np.flatnonzero(chunk.weights))

    def dense(self) -> Chunk:
        return replace(self, X=host(self.X))

    def require_finite(self) -> None:
        require_finite(self.X, "X", self.feature_names, self.index)
        require_finite(self.Y, "y", None, self.index)


def _rows_of(array: Array, rows: np.ndarray) -> Array:
    quick = isinstance(array, np.ndarray) and array.flags.c_contiguous  # `take` would copy any other array whole
    return array.take(rows, axis=0) if quick else array[rows]


def join(chunks: Sequence[Chunk]) -> Chunk:
    if len(chunks) == 1:
        return chunks[0]
    X, Y, index = (np.concatenate(parts) for parts in zip(*((host(c.X), c.Y, c.numbers) for c in chunks), strict=True))
    weights = None if chunks[0].weights is None else np.concatenate([c.weights for c in chunks])
    return Chunk(X, Y, weights, index, chunks[0].feature_names)


@dataclass(frozen=True)
class Job:
    """Apply `work` to `rows`, a chunk at a time. Results must add with +; tuples add part by part."""

    work: Callable[[Chunk], Any]
    chunk_rows: int
    rows: RowSet = Everything()  # noqa: RUF009  (immutable)
    cost: int | None = None  # multiply-adds for each row; by default those of a features × features summary
    as_stored: bool = False  # in place of float64
    row_cells: int = 128  # that the work holds for each row beside its features, which limits a chunk on a card
    is_for_cores: bool = False  # a card can do little of the work, so the cores share the rows as usual

    def rows_at_once(self, part: Chunk, device: Any) -> int:
        if not is_card(device) or is_sparse(part.X):
            return self.chunk_rows
        most = cells_at_once(device) // (part.X.shape[1] + part.Y.shape[1] + self.row_cells)
        return min(self.chunk_rows, most // thread_count()) if self.is_for_cores else most


def combine(left: Any, right: Any) -> Any:
    """Add two results, where None stands for no rows."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return tuple(map(combine, left, right, strict=True))
    return left + right


def total_of(results: Iterable[Any]) -> Any:
    return reduce(combine, results, None)


def run_on_part(jobs: Sequence[Job], device: Any, part: Chunk) -> tuple[Any, ...]:
    """Each job's result on a run of consecutive rows."""
    results = []
    with np.errstate(all="ignore"):  # bad values are found by their results, and then named
        for job in jobs:
            total = None
            members = job.rows.within(part.index[0], part.index[-1] + 1) if len(part) else range(0)
            for piece in slices(len(members), job.rows_at_once(part, device)):
                chunk = part.members(members[piece])
                if len(chunk) and job.as_stored:
                    total = combine(total, job.work(chunk))
                elif len(chunk):
                    X, Y = on_device(chunk.X, device), chunk.Y.astype(np.float64, copy=False)
                    total = combine(total, job.work(Chunk(X, Y, chunk.weights, chunk.index, chunk.feature_names)))
            results.append(total)
    return tuple(results)


class BlockSums:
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


def add_up(work: Callable[[Any], Any], items: Sequence[Any], threads: int, callback: Callback | None = None) -> Any:
    """The sum of `work` over `items`. Threads take them in waves, so few results are held at once."""
    total = None
    for wave in slices(len(items), threads):
        if len(items[wave]) == 1:
            results = [work(items[wave.start])]
        else:
            with single_threaded_blas():
                results = in_threads(work, items[wave])
        for result in results:
            total = combine(total, result)
        if callback:
            callback(Progress(wave.stop, len(items)))
    return total


@dataclass(eq=False, kw_only=True)
class Source(ABC):
    n_rows: int
    n_features: int
    n_targets: int
    layout: Layout
    device: Any = None
    callback: Callback | None = None
    filled: int | None = None  # cells in a row, where chunks that are read are sparse

    @abstractmethod
    def run(self, jobs: Sequence[Job]) -> Sequence[Any]:
        """One pass over the data: each job's total, or None if it met no row."""

    @property
    def is_sparse(self) -> bool:
        return self.filled is not None

    @property
    def row_cost(self) -> int:
        """Of a row's product with one vector, in dense multiply-adds."""
        return self.n_features if self.filled is None else _SPARSE_COST * self.filled

    def copies(self) -> int:
        """How many rows are known to be copies of another, after a first pass."""
        return 0

    def for_many_passes(self) -> Source:
        """The same rows, on their card if they fit it."""
        return self

    def gather(self, rows: RowSet, count: int) -> Chunk | None:
        """About `count` rows, all in memory."""
        require_memory(16 * count * self.n_features, f"Holding {count:,} rows of {self.n_features:,} features")
        (chunks,) = self.run([Job(_keep, count, rows)])
        return None if chunks is None else join(chunks)


def run_in_memory(jobs: Sequence[Job], device: Any, data: Chunk, callback: Callback | None = None) -> tuple[Any, ...]:
    """Like `run_on_part`, on all cores where that pays."""
    n_features, sparse = data.X.shape[1], is_sparse(data.X)
    if stated_cost := sum(job.cost or 0 for job in jobs):
        work, square_side = len(data) * stated_cost, 0.0
    else:
        work = len(data) * (_row_cost(data.X) + 32) * (n_features + 32 + 8 * data.Y.shape[1])
        square_side = n_features / 2 if sparse else n_features  # SciPy's sparse products use one core
    is_short = threads_for(work) == 1 and work <= _PART_WORK
    if is_short or not (device is None or sparse or all(job.is_for_cores for job in jobs)):
        return run_on_part(jobs, device, data)
    threads = threads_for(work, square_side)
    n_waves = max(1, min(work // (threads * _PART_WORK), len(data) // (threads * 8192)))
    parts = list(slices(len(data), ceil_divide(len(data), threads * n_waves)))
    return add_up(lambda rows: run_on_part(jobs, device, data.take(rows)), parts, threads, callback)


def _row_cost(X: Array) -> int:
    return _SPARSE_COST * X.nnz // max(X.shape[0], 1) if is_sparse(X) else X.shape[1]


def _keep(chunk: Chunk) -> list[Chunk]:
    return [chunk.dense()]


@dataclass(eq=False, kw_only=True)
class ArraySource(Source):
    """Arrays in memory or mapped from disk, sparse matrices and tensors."""

    data: Chunk

    @staticmethod
    def of(data: Chunk, layout: Layout, device: Any) -> ArraySource:
        n_rows, n_features = data.X.shape
        return ArraySource(
            data=data, n_rows=n_rows, n_features=n_features, n_targets=data.Y.shape[1], layout=layout, device=device
        )

    def run(self, jobs: Sequence[Job]) -> Sequence[Any]:
        return run_in_memory(jobs, self.device, self.data, self.callback)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.data.X)

    @property
    def row_cost(self) -> int:
        return _row_cost(self.data.X)

    def copies(self) -> int:
        return copies_in(self.data.X, self.data.Y, self.data.weights)

    def for_many_passes(self) -> Source:
        X = self.data.X
        if self.is_sparse or not is_card(self.device) or (is_tensor(X) and X.device == self.device):
            return self
        if not fits_easily(8 * self.n_rows * self.n_features, self.device):
            return self
        return replace(self, data=replace(self.data, X=on_device(X, self.device)))

    def gather(self, rows: RowSet, count: int) -> Chunk | None:
        chunk = self.data.members(rows.within(0, self.n_rows))
        return replace(chunk, Y=chunk.Y.astype(np.float64, copy=False)) if len(chunk) else None


@dataclass(eq=False, kw_only=True)
class StreamSource(Source):
    """Rows that are read again for each pass, as consecutive parts."""

    parts: Callable[[], Iterable[Chunk]]

    def run(self, jobs: Sequence[Job]) -> Sequence[Any]:
        total = (None,) * len(jobs)
        for part in self.parts():
            total = combine(total, run_in_memory(jobs, self.device, part))
            if self.callback and len(part):
                self.callback(Progress(part.index[-1] + 1, self.n_rows))
        return total

    @property
    def n_bytes(self) -> int:
        return self.n_rows * (8 * self.n_features if self.filled is None else 24 * self.filled)

    def in_memory(self) -> ArraySource:
        X = np.empty((self.n_rows, 0 if self.is_sparse else self.n_features))
        Y, weights, sparse_parts = np.empty((self.n_rows, self.n_targets)), [], []
        for part in self.parts():
            if self.is_sparse:
                sparse_parts.append(part.X)
            else:
                X[part.places] = part.X
            Y[part.places] = part.Y
            weights += [] if part.weights is None else [part.weights]
        if self.is_sparse:
            from scipy.sparse import vstack

            X = vstack(sparse_parts, format="csr")
        whole = Chunk(X, Y, np.concatenate(weights) if weights else None, range(self.n_rows))
        return ArraySource.of(whole, self.layout, self.device)


@dataclass(eq=False, kw_only=True)
class TargetsOnly(Source):
    """Another source's rows without their features: the model that predicts the mean."""

    inner: Source

    def run(self, jobs: Sequence[Job]) -> Sequence[Any]:
        return self.inner.run([replace(job, work=partial(_without_features, job.work)) for job in jobs])


def _without_features(work: Callable[[Chunk], Any], chunk: Chunk) -> Any:
    return work(replace(chunk, X=np.empty((len(chunk), 0))))

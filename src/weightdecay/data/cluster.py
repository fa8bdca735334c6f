"""Rows that live on Dask workers. Jobs go to the rows, and only their totals come back."""

import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.devices import host
from weightdecay.base.errors import InputError, needs_extra
from weightdecay.base.threads import single_threaded_blas, thread_count
from weightdecay.data.arrays import Layout, as_features, as_numbers, as_weights, column_names, slices
from weightdecay.data.copies import Fingerprints, are_copies, n_repeats
from weightdecay.data.pairing import PERSIST, paired
from weightdecay.data.rowsets import Everything
from weightdecay.data.source import Chunk, Job, Source, run_on_part, total_of

with needs_extra("dask", "Work on a cluster"):
    import dask

_FAN_IN = 4
_PRINTED_ROWS = 2**15  # about this many fingerprints travel, however many rows there are
_PATIENCE = 5  # seconds, for a scheduler to answer and again for it to have a worker

# By Dask's default, glibc hands back every freed array, and mapping them anew doubles the time.
_HEAP = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
_DAEMON = "distributed.worker.daemon"  # a daemon can't start a DataLoader's workers
_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"


@contextmanager
def connected(address: str, n_workers: int | None = None) -> Iterator[Any]:
    """An active client for a running scheduler, or for "local" a new cluster on loopback."""
    with needs_extra("dask", "A cluster"):
        from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if address == "local":
            loopback = {
                "host": "127.0.0.1",
                "dashboard_address": "127.0.0.1:0",
                "scheduler_kwargs": {"dashboard": False},
            }
            stack.callback(_restore_environment, dict(os.environ))
            stack.enter_context(dask.config.set({_ENVIRONMENT: dask.config.get(_ENVIRONMENT) | _HEAP, _DAEMON: False}))
            address = stack.enter_context(
                LocalCluster(
                    n_workers=n_workers or thread_count(),
                    threads_per_worker=1,
                    silence_logs=logging.CRITICAL,
                    **loopback,
                )
            )
        try:
            client = stack.enter_context(Client(address, timeout=_PATIENCE))
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError as error:
            raise InputError(
                f"The Dask scheduler at {address} has no workers. Start one with `dask worker`."
            ) from error
        yield client


def _restore_environment(before: dict[str, str]) -> None:
    """Dask sets its workers' variables in this process, and leaves them there."""
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update(before)


def add_up_on_workers(work: Callable[..., Any], parts: Sequence[dict[str, Any]]) -> Any:
    """The sum of `work(**part)`, added in order, so that the answer doesn't depend on which worker did what."""
    shared = dask.delayed(_Sealed(work), traverse=False)  # sent once to each worker, not once for each part
    totals = [
        dask.delayed(_call)(
            shared,
            _Sealed({k: v for k, v in part.items() if not dask.is_dask_collection(v)}),
            **{k: v for k, v in part.items() if dask.is_dask_collection(v)},
        )
        for part in parts
    ]
    while len(totals) > 1:
        totals = [dask.delayed(total_of)(totals[group]) for group in slices(len(totals), _FAN_IN)]
    with single_threaded_blas():  # Dask's own threads fill the cores
        return totals[0].compute() if totals else None


def kept_on_workers(parts: Sequence[Sequence[Callable[[], Any]]], n_bytes: int) -> list[Any]:
    """Each part's results, held by the workers if they have room for `n_bytes`. Otherwise the parts as they are."""
    from distributed import get_client

    workers = get_client().scheduler_info(n_workers=-1)["workers"].values()
    if n_bytes > sum(worker["memory_limit"] or 0 for worker in workers) / 2:
        return list(parts)
    return list(dask.persist(*(dask.delayed(_results)(_Sealed(part)) for part in parts)))


def _results(calls: _Sealed) -> list[Any]:
    return [call() for call in calls.content]


class _Sealed:
    """Dask looks inside lists and dataclasses for tasks; it leaves this alone."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _call(work: _Sealed, plain: _Sealed, **computed: Any) -> Any:
    with single_threaded_blas():
        return work.content(**plain.content, **computed)


def _run(jobs: Sequence[Job], device: Any, read: Callable[..., Iterable[Chunk]], **part: Any) -> Any:
    """The jobs' totals, and then the rows' checksums."""
    totals = total_of((*run_on_part(jobs, device, chunk), _checksums(chunk)) for chunk in read(**part))
    return totals or (None,) * (len(jobs) + 1)


def _checksums(chunk: Chunk) -> np.ndarray:
    """Of the first feature and the first target: one that ignores the order of the rows, and one that doesn't."""
    keys = Fingerprints.of(chunk.X[:, :1], chunk.Y[:, :1]).rows
    return np.array([keys.sum(), keys @ chunk.numbers.astype(np.uint64)])


@dataclass(eq=False, kw_only=True)
class ClusterSource(Source):
    """A worker gets its rows from `read(**part)`. Each pass reads them again, and must find them the same."""

    read: Callable[..., Iterable[Chunk]]
    parts: list[dict[str, Any]]
    seeks_copies: bool = False  # on the first pass
    _first_checksums: Any = None
    _fingerprints: Any = None

    def run(self, jobs: Sequence[Job]) -> Sequence[Any]:
        is_first = self._first_checksums is None
        extra = [Job(partial(_sampled_prints, self._stride), _PRINTED_ROWS)] if is_first and self.seeks_copies else []
        *totals, checksums = add_up_on_workers(partial(_run, [*jobs, *extra], self.device, self.read), self.parts)
        if is_first:
            self._first_checksums = checksums
            self._fingerprints = totals.pop() if extra else None
        same_rows, same_order = checksums == self._first_checksums
        by_position = any(job.rows != Everything() for job in jobs)
        if not same_rows or (by_position and not same_order):
            raise InputError(f"Dask gave other rows, or another order of rows, when they were read again. {PERSIST}")
        return totals

    @property
    def _stride(self) -> int:
        return math.ceil(self.n_rows / _PRINTED_ROWS)

    def copies(self) -> int:
        """Estimated from a share of the rows, if there are many."""
        if not self._fingerprints:
            return 0
        numbers, parts = zip(*self._fingerprints, strict=True)
        rows, prints = np.concatenate(numbers), Fingerprints.joined(list(parts))

        def features_at(positions: np.ndarray) -> np.ndarray:
            (chunks,) = self.run([Job(partial(_features_of, rows[positions]), _PRINTED_ROWS)])
            return np.concatenate(chunks)

        repeats = n_repeats(prints.rows)
        return repeats * self._stride if repeats and are_copies(prints, self.n_features, features_at) else 0


def _sampled_prints(stride: int, chunk: Chunk) -> list[tuple[np.ndarray, Fingerprints]]:
    """Rows are picked by their fingerprints, so copies are picked together."""
    prints = Fingerprints.of(chunk.X, chunk.Y)
    kept = prints.rows <= (2**64 - 1) // stride
    return [(chunk.numbers[kept], prints[kept])]


def _features_of(numbers: np.ndarray, chunk: Chunk) -> list[np.ndarray]:
    return [host(chunk.X[np.flatnonzero(np.isin(chunk.numbers, numbers))])]


Encode = Callable[..., tuple[np.ndarray, np.ndarray | None]]  # from a block of each input but X, to Y and the weights


def plain_targets(y: Any, sample_weight: Any = None) -> tuple[np.ndarray, np.ndarray | None]:
    Y = as_numbers(y, "y")
    return Y.reshape(len(Y), -1), as_weights(sample_weight, len(Y))


class DaskRows:
    """X, y and other inputs with a value for each row, of which None stands for one that isn't given."""

    def __init__(self, inputs: dict[str, Any], groups: Any) -> None:
        rows = paired({name: values for name, values in inputs.items() if values is not None}, apart=groups)
        self._features, self._targets = features, targets = rows.shapes["X"], rows.shapes["y"]
        if len(features) != 2 or 0 in features or len(targets) > 2:
            raise InputError(
                f"X must be (rows, features) and y (rows,) or (rows, targets), not {features} and {targets}."
            )
        self._layout = Layout(column_names(inputs["X"]), column_names(inputs["y"]), flat_target=len(targets) == 1)
        starts = np.cumsum([0, *rows.sizes]).tolist()
        self._parts = [
            {"start": starts[index], "size": size} | {name: blocks[index] for name, blocks in rows.blocks.items()}
            for index, size in enumerate(rows.sizes)
            if size
        ]

    def total(self, work: Callable[..., Any], names: Sequence[str]) -> Any:
        """Of `work` on each block of the named inputs."""
        return add_up_on_workers(work, [{name: part[name] for name in names if name in part} for part in self._parts])

    def source(self, device: Any, encode: Encode = plain_targets, n_targets: int | None = None) -> ClusterSource:
        return ClusterSource(
            read=partial(_read_block, self._layout.feature_names, encode),
            parts=self._parts,
            n_rows=self._features[0],
            n_features=self._features[1],
            n_targets=n_targets or math.prod(self._targets[1:]),
            layout=self._layout,
            device=device,
            seeks_copies=True,
        )


def _read_block(names: Any, encode: Encode, start: int, size: int, X: Any, **others: Any) -> list[Chunk]:
    X = as_features(X)
    if not X.shape[0] == others["y"].shape[0] == size:
        raise InputError(f"A Dask block had {size} rows, and has {X.shape[0]} when it is read again. {PERSIST}")
    return [Chunk(X, *encode(**others), range(start, start + size), names)]

"""Rows that live on Dask workers. Jobs go to the rows, and only their totals come back."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError, needs_extra
from weightdecay.base.threads import single_threaded_blas, thread_count
from weightdecay.data.arrays import Layout, as_features, as_numbers, as_weights, column_names, slices
from weightdecay.data.source import Chunk, Job, Source, run_on_part, total_of

with needs_extra("dask", "Work on a cluster"):
    import dask
    import dask.array as da

_FAN_IN = 4
_PATIENCE = 5  # seconds, for a scheduler to answer and again for it to have a worker

# By Dask's default, glibc hands back every freed array, and mapping them anew doubles the time.
_HEAP = {"MALLOC_TRIM_THRESHOLD_": 2**27, "MALLOC_MMAP_THRESHOLD_": 2**25}
_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """An active client for a running scheduler, or for "local" a new cluster on loopback."""
    with needs_extra("dask", "--cluster"):
        from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if address == "local":
            loopback = {
                "host": "127.0.0.1",
                "dashboard_address": "127.0.0.1:0",
                "scheduler_kwargs": {"dashboard": False},
            }
            stack.callback(_restore_environment, dict(os.environ))
            stack.enter_context(dask.config.set({_ENVIRONMENT: dask.config.get(_ENVIRONMENT) | _HEAP}))
            address = stack.enter_context(
                LocalCluster(n_workers=thread_count(), threads_per_worker=1, silence_logs=logging.CRITICAL, **loopback)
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
    return totals[0].compute() if totals else None


class _Sealed:
    """Dask looks inside lists and dataclasses for tasks; it leaves this alone."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _call(work: _Sealed, plain: _Sealed, **computed: Any) -> Any:
    with single_threaded_blas():  # Dask's own threads fill the cores
        return work.content(**plain.content, **computed)


def _run(jobs: Sequence[Job], device: Any, read: Callable[..., Iterable[Chunk]], **part: Any) -> Any:
    return total_of(run_on_part(jobs, device, chunk) for chunk in read(**part)) or (None,) * len(jobs)


@dataclass(eq=False, kw_only=True)
class ClusterSource(Source):
    """A worker gets its rows from `read(**part)`."""

    read: Callable[..., Iterable[Chunk]]
    parts: list[dict[str, Any]]

    def run(self, jobs: Sequence[Job]) -> Sequence[Any]:
        return add_up_on_workers(partial(_run, jobs, self.device, self.read), self.parts)


def dask_source(X: Any, y: Any, sample_weight: Any, device: Any) -> ClusterSource:
    features, targets = _as_array(X, "X"), _as_array(y, "y")
    if features.ndim != 2 or 0 in features.shape or targets.ndim not in (1, 2):
        raise InputError(
            f"X must be (rows, features) and y (rows,) or (rows, targets), not {features.shape} and {targets.shape}."
        )
    sizes, n_rows = features.chunks[0], features.shape[0]
    columns = {"X": features, "Y": targets}
    if sample_weight is not None:
        columns["weights"] = _as_array(sample_weight, "sample_weight")
    blocks = {}
    for name, array in columns.items():
        if array.shape[:1] != (n_rows,):
            raise InputError(
                f"X has {n_rows} rows, but {'y' if name == 'Y' else 'sample_weight'} has shape {array.shape}."
            )
        blocks[name] = array.rechunk((sizes, *array.shape[1:])).to_delayed().ravel()

    layout = Layout(
        column_names(X),
        column_names(y) if hasattr(y, "iloc") or hasattr(y, "loc") else None,
        targets.ndim == 1,
    )
    starts = np.cumsum([0, *sizes]).tolist()
    return ClusterSource(
        read=partial(_read_block, layout.feature_names),
        parts=[
            {"start": starts[i]} | {name: each[i] for name, each in blocks.items()}
            for i, size in enumerate(sizes)
            if size
        ],
        n_rows=n_rows,
        n_features=features.shape[1],
        n_targets=1 if targets.ndim == 1 else targets.shape[1],
        layout=layout,
        device=device,
    )


def _as_array(values: Any, name: str) -> Any:
    if hasattr(values, "to_dask_array"):
        steps = {type(step).__name__ for step in values.optimize(fuse=False).expr.walk()}
        if any(step == "DiskShuffle" or "P2P" in step for step in steps):
            raise InputError(
                f"{name} comes from a Dask shuffle (merge, set_index or the like), whose rows arrive in another order "
                "each time, so features would meet the wrong targets. Run frame = frame.persist(), and take X and y "
                "from that."
            )
        try:
            return values.astype(np.float64).to_dask_array(lengths=True)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} must hold only numbers: {error}") from error
    if not dask.is_dask_collection(values):
        return da.from_array(as_numbers(values, name), name=False)
    return values[...].copy().compute_chunk_sizes() if np.isnan(values.shape).any() else values


def _read_block(names: Any, start: int, X: Any, Y: Any, weights: Any = None) -> list[Chunk]:
    X = as_features(X)
    n_rows = X.shape[0]
    targets = as_numbers(Y, "y").reshape(n_rows, -1)
    return [Chunk(X, targets, as_weights(weights, n_rows), range(start, start + n_rows), names)]

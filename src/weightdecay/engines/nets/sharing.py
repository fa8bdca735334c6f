"""Whole runs on Dask workers. Each prepares the same session for itself, and sends back what it has trained."""

import secrets
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle

from weightdecay.base.devices import torch_device
from weightdecay.base.errors import InputError
from weightdecay.data.arrays import ceil_divide
from weightdecay.data.cluster import connected
from weightdecay.engines.nets.keeping.checkpoint import MANIFEST, Checkpoint
from weightdecay.engines.nets.keeping.models import as_tensors
from weightdecay.engines.nets.plan import Plan
from weightdecay.engines.nets.runner import Runner
from weightdecay.engines.nets.session import Session, exclusively, prepare


@dataclass(eq=False)
class _Order:
    """Dask holds one on each worker, for as long as the sweep needs it."""

    options: bytes
    devices: list[str]
    plans: list[Plan]
    checkpoint: Checkpoint | None
    session: Session | None = None

    def __reduce__(self) -> Any:
        return _Order, (self.options, self.devices, self.plans, self.checkpoint)


def _train(order: _Order, repeat: int, group: list[int]) -> bytes:
    from distributed import get_worker

    name, checkpoint = get_worker().name, order.checkpoint
    device = order.devices[name % len(order.devices) if isinstance(name, int) else 0]
    with exclusively():
        order.session = order.session or prepare(cloudpickle.loads(order.options), torch_device(device))
        is_shared = checkpoint is not None and (checkpoint.folder / MANIFEST).exists()
        runner = Runner(replace(order.session, plans=order.plans), checkpoint if is_shared else None, None)
        runner.run(repeat, group)
    runs = [runner.finished[repeat, index] for index in group]
    if not is_shared:
        runs = [replace(run, weights=None if run.weights is None else as_tensors(run.weights)) for run in runs]
    return cloudpickle.dumps((runs, is_shared, runner.plans, runner.reasons))


@contextmanager
def _client(cluster: Any, devices: Sequence[str]) -> Iterator[Any]:
    if hasattr(cluster, "submit"):
        yield cluster
        return
    with connected("local" if cluster is None else cluster, len(devices) if cluster is None else None) as client:
        yield client


def share(runner: Runner, cluster: Any, devices: Sequence[str]) -> None:
    """Dask gives the runs of a worker that dies to another."""
    session, repeats = runner.session, range(runner.session.options.repeats)
    if not any(runner.groups(repeat, 1) for repeat in repeats):
        return
    try:
        options = cloudpickle.dumps(replace(session.options, decays=session.decays))
    except Exception as error:  # whatever the user's objects raise
        raise InputError(f"Workers need a copy of the model, the data and the functions: {error}") from error
    with _client(cluster, devices) as client:
        n_workers = max(len(client.nthreads()), 1)
        size = min(runner.plans[0].group_size, ceil_divide(len(session.decays) * len(repeats), n_workers))
        plans = [replace(plan, threads=1) for plan in runner.plans]
        with warnings.catch_warnings():
            # Scattered data would die with its worker. A task is kept by the scheduler, and can be run again.
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"sweep-{secrets.token_hex(8)}"
            order = client.submit(_Order, options, list(devices), plans, runner.checkpoint, key=key)
        waiting = deque((repeat, group) for repeat in repeats for group in runner.groups(repeat, size))
        _hand_out(client, order, waiting, runner)


def _hand_out(client: Any, order: Any, waiting: deque[tuple[int, list[int]]], runner: Runner) -> None:
    """One group at a time to each idle worker. Dask alone would queue them all where the order already is."""
    from distributed import wait

    running: dict[Any, tuple[str | None, int, list[int]]] = {}
    try:
        while waiting or running:
            workers, busy = set(client.nthreads()), {worker for worker, _, _ in running.values()}
            for worker in (sorted(workers - busy) or ([] if running else [None]))[: len(waiting)]:
                task = waiting.popleft()
                future = client.submit(
                    _train, order, *task, workers=worker, allow_other_workers=bool(worker), pure=False
                )
                running[future] = worker, *task
            for future in wait(list(running), return_when="FIRST_COMPLETED").done:
                _receive(runner, *running.pop(future)[1:], future.result())
    finally:
        client.cancel([order, *running])


def _receive(runner: Runner, repeat: int, group: list[int], answer: bytes) -> None:
    runs, is_saved, plans, reasons = cloudpickle.loads(answer)
    runner.plans, runner.reasons = min(plans, runner.plans, key=len), runner.reasons | reasons
    runner.finish(repeat, group, runs, is_saved)
    runner.report(repeat, [], has_evaluated=True)

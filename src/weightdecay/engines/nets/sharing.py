"""Whole runs on Dask workers. Each prepares the same session for itself, and sends back what it has trained."""

import secrets
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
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
from weightdecay.results.points import Point


@dataclass(eq=False)
class _Order:
    """Dask holds one on each worker, for as long as the sweep needs it."""

    options: bytes
    devices: list[str]
    width: int
    plans: list[Plan]
    checkpoint: Checkpoint | None
    session: Session | None = None

    def __reduce__(self) -> Any:
        return _Order, (self.options, self.devices, self.width, self.plans, self.checkpoint)


def _train(order: _Order, repeat: int, group: list[Point]) -> bytes:
    from distributed import get_worker

    name, checkpoint = get_worker().name, order.checkpoint
    device = order.devices[name % len(order.devices) if isinstance(name, int) else 0]
    with exclusively():
        order.session = order.session or prepare(cloudpickle.loads(order.options), torch_device(device), order.width)
        is_shared = checkpoint is not None and (checkpoint.folder / MANIFEST).exists()
        runner = Runner(replace(order.session, plans=order.plans), checkpoint if is_shared else None, None)
        runner.run(repeat, group)
    runs = [runner.finished[repeat, point] for point in group]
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


class Workers:
    """They start when a run first needs them, and stay until `stack` closes. A dead one's runs go to another."""

    def __init__(self, runner: Runner, cluster: Any, devices: Sequence[str], stack: ExitStack) -> None:
        self._runner, self._cluster, self._devices, self._stack = runner, cluster, list(devices), stack

    def run(self, points: list[Point]) -> None:
        runner, repeats = self._runner, range(self._runner.session.options.repeats)
        if not any(runner.groups(repeat, 1, points) for repeat in repeats):
            return
        client, order = self._connection
        n_workers = max(len(client.nthreads()), 1)
        size = min(runner.plans[0].group_size, ceil_divide(len(points) * len(repeats), n_workers))
        waiting = deque((repeat, group) for repeat in repeats for group in runner.groups(repeat, size, points))
        _hand_out(client, order, waiting, runner)

    @cached_property
    def _connection(self) -> tuple[Any, Any]:
        runner, session = self._runner, self._runner.session
        try:
            options = cloudpickle.dumps(session.options)
        except Exception as error:  # whatever the user's objects raise
            raise InputError(f"Workers need a copy of the model, the data and the functions: {error}") from error
        client = self._stack.enter_context(_client(self._cluster, self._devices))
        plans = [replace(plan, threads=1) for plan in runner.plans]
        with warnings.catch_warnings():
            # Scattered data would die with its worker. A task is kept by the scheduler, and can be run again.
            warnings.filterwarnings("ignore", "Sending large graph")
            key = f"sweep-{secrets.token_hex(8)}"
            order = client.submit(_Order, options, self._devices, session.width, plans, runner.checkpoint, key=key)
        self._stack.callback(client.cancel, [order])
        return client, order


def _hand_out(client: Any, order: Any, waiting: deque[tuple[int, list[Point]]], runner: Runner) -> None:
    """One group at a time to each idle worker. Dask alone would queue them all where the order already is."""
    from distributed import wait

    running: dict[Any, tuple[str | None, int, list[Point]]] = {}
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
        client.cancel(list(running))


def _receive(runner: Runner, repeat: int, group: list[Point], answer: bytes) -> None:
    runs, is_saved, plans, reasons = cloudpickle.loads(answer)
    runner.plans, runner.reasons = min(plans, runner.plans, key=len), runner.reasons | reasons
    runner.finish(repeat, group, runs, is_saved)
    runner.report(repeat, [], has_evaluated=True)

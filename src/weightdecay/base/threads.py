"""A shared pool of threads, for work that releases the GIL."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from weightdecay.base.machine import usable_cores

_NAME = "weightdecay"
_WAKING = 2 * 10**7  # multiply-adds, which take as long as waking a thread
_LARGEST_OWN_SQUARE = 2000  # past this, BLAS's own threads do better on one shared matrix


def thread_count() -> int:
    """All usable cores, or as many as the environment asks for (joblib's workers ask for few)."""
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if (value := os.environ.get(variable, "")).isdecimal() and int(value) > 0:
            return int(value)
    return usable_cores()


def threads_for(multiply_adds: float, square_side: float = 0) -> int:
    """How many threads a job is worth. `square_side` is that of a matrix of which each thread would need its own."""
    is_shared_already = threading.current_thread().name.startswith(_NAME)  # waiting on its own pool could deadlock
    is_worth_it = multiply_adds > _WAKING and square_side <= _LARGEST_OWN_SQUARE
    return thread_count() if is_worth_it and not is_shared_already else 1


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because threads don't survive a fork."""
    return ThreadPoolExecutor(size, thread_name_prefix=_NAME)


def _submit[Item, Result](work: Callable[[Item], Result], item: Item) -> Future[Result]:
    pool = _pool(thread_count(), os.getpid())
    try:
        return pool.submit(work, item)
    except BaseException:  # Ctrl-C as a thread starts hides it from the pool, and Python would wait for it at exit
        _pool.cache_clear()
        pool.shutdown(wait=False)
        raise


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], cancel: Callable[[], None] = lambda: None
) -> list[Result]:
    """Results in order. The caller only waits, so Ctrl-C reaches it at once; `cancel` then ends running work."""
    futures = []
    try:
        for item in items:
            futures.append(_submit(work, item))
        return [future.result() for future in futures]
    except BaseException:
        cancel()
        wait([future for future in futures if not future.cancel()])
        raise


def shared_product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, with the cores sharing the rows of `left`. It is for where BLAS is held to one thread."""
    threads = threads_for(left.size * right.shape[1])
    if threads == 1:
        return left @ right
    return np.concatenate(in_threads(lambda rows: rows @ right, np.array_split(left, threads)))


def ahead_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], most: int
) -> Iterator[Result]:
    """Results in order, with up to `most` being worked out while the caller uses the last."""
    pending = deque[Future[Result]]()
    try:
        for item in items:
            pending.append(_submit(work, item))
            if len(pending) > most:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


_LIMITING_BLAS = threading.Lock()


def blas_is_held() -> bool:
    return _LIMITING_BLAS.locked()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS's thread count belongs to the process, and only the thread that lowered it can restore it.

    So the first caller holds the limit for as long as it needs it, and those that come meanwhile change nothing.
    """
    if not _LIMITING_BLAS.acquire(blocking=False):
        yield
        return
    try:
        with _blas_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
            yield
    finally:
        _LIMITING_BLAS.release()


@cache
def _blas_controller(with_scipy: bool) -> Any:
    """A controller sees only the libraries that are loaded, and SciPy brings a BLAS of its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()

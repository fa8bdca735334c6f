"""A shared pool of threads, for work that releases the GIL."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """All usable cores, or as many as the environment asks for (joblib's workers ask for few)."""
    for variable in ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS"):
        if (value := os.environ.get(variable, "")).isdecimal() and int(value) > 0:
            return int(value)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, because threads don't survive a fork."""
    return ThreadPoolExecutor(size, thread_name_prefix="weightdecay")


def _submit(work: Callable[[Item], Result], item: Item) -> Future[Result]:
    pool = _pool(thread_count(), os.getpid())
    try:
        return pool.submit(work, item)
    except BaseException:  # Ctrl-C as a thread starts hides it from the pool, and Python would wait for it at exit
        _pool.cache_clear()
        pool.shutdown(wait=False)
        raise


def in_threads(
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


def ahead_in_threads(work: Callable[[Item], Result], items: Iterable[Item], most: int) -> Iterator[Result]:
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


class _BlasLimit:
    """BLAS's thread count belongs to the process, so the first user lowers it and the last restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limiter: Any = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._users == 0:
                self._limiter = _blas_controller().limit(limits=1, user_api="blas")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if self._users == 0:
                    self._limiter.restore_original_limits()


@cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  (the controller sees only libraries that are loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


single_threaded_blas = _BlasLimit()

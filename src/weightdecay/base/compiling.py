"""Numba, with a cache that may be missing, full or damaged."""

import inspect
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

import numba


def compiled(function: Callable[..., Any], uses: ModuleType | None = None) -> Any:
    # Threads come from our own pool: Numba's fallback threading layer aborts under concurrent calls.
    kernel = uncached = numba.njit(function, nogil=True)
    with suppress(RuntimeError, OSError):  # no folder that Numba can write to
        if uses:  # Numba watches only the function's own file, and names the cache after the function
            function.__qualname__ += f"_{zlib.crc32(inspect.getsource(uses).encode()):x}"
        kernel = numba.njit(function, cache=True, nogil=True)

    def call(*arguments: Any) -> Any:
        nonlocal kernel
        try:
            return kernel(*arguments)
        except OSError, EOFError, pickle.UnpicklingError:  # a full disk, or a damaged cache
            kernel = uncached
            return kernel(*arguments)

    return call

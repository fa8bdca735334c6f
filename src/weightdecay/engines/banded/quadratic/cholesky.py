"""Cholesky factors that several threads can find at once.

`scipy.linalg.lapack` holds the GIL while it works, so folds would wait for each other. SciPy exports the same
routines for compiled callers, and ctypes releases the GIL around those.
"""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack, lapack


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    capsule, pointer = cython_lapack.__pyx_capi__[name], ctypes.c_void_p
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    open_it = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return ctypes.CFUNCTYPE(None, *[pointer] * n_arguments)(open_it(capsule, name_of(capsule)))


def _in_place(name: str, matrix: np.ndarray, *flags: Any) -> None:
    assert matrix.flags.c_contiguous and matrix.dtype == np.float64
    side, info = ctypes.byref(ctypes.c_int(len(matrix))), ctypes.c_int(0)
    _routine(name, len(flags) + 4)(*flags, side, matrix.ctypes.data, side, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError("The matrix is not positive definite.")


class Cholesky:
    """S = RᵀR, with R upper triangular. It overwrites S, which LAPACK sees transposed."""

    def __init__(self, S: np.ndarray) -> None:
        _in_place("dpotrf", S, b"L")
        self._root = S

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """rows·S⁻¹."""
        return lapack.dpotrs(self._root.T, rows.T, lower=1)[0].T

    @cached_property
    def inverse_root(self) -> np.ndarray:
        """R⁻¹, so that S⁻¹ = R⁻¹R⁻ᵀ."""
        root = np.triu(self._root)
        _in_place("dtrtri", root, b"L", b"N")
        return root

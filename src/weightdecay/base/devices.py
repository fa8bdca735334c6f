"""The few steps that differ between NumPy arrays, SciPy's sparse matrices and PyTorch tensors.

Rows may be any of the three. What summarizes them is always NumPy, and `like` sends it back to the rows.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError, needs_extra

Array = Any

_SHARE_OF_CARD = 32  # for one array. Work on a chunk holds several
_UNKNOWN_CARD_BYTES = 2**33


def is_sparse(array: Array) -> bool:
    return hasattr(array, "tocsr")


def is_tensor(array: Array) -> bool:
    return hasattr(array, "detach")


def is_card(device: Any) -> bool:
    return device is not None and device.type != "cpu"


@cache
def cells_at_once(card: Any) -> int:
    """Of float64, in an array that is worked on. The more, the less time goes into starting kernels and copying."""
    cuda = sys.modules["torch"].cuda
    is_known = card.type == "cuda" and cuda.is_available()
    return (cuda.get_device_properties(card).total_memory if is_known else _UNKNOWN_CARD_BYTES) // _SHARE_OF_CARD // 8


def fits_easily(n_bytes: int, card: Any) -> bool:
    cuda = sys.modules["torch"].cuda
    return card.type == "cuda" and cuda.is_available() and n_bytes < cuda.mem_get_info(card)[0] / 4


def namespace(array: Array) -> Any:
    return sys.modules["torch"] if is_tensor(array) else np


def host(array: Array) -> np.ndarray:
    """As a dense NumPy array."""
    if isinstance(array, np.ndarray):
        return array
    if is_sparse(array):
        return array.toarray()
    require_dense_tensor(array)
    return (array.float() if str(array.dtype) == "torch.bfloat16" else array).detach().cpu().numpy()


def require_dense_tensor(tensor: Array) -> None:
    if str(tensor.layout) != "torch.strided":
        raise InputError("Sparse tensors are not supported. Pass a SciPy sparse array, or call .to_dense().")


def untensored(values: Any) -> Any:
    return host(values) if is_tensor(values) else values


def on_device(array: Array, device: Any) -> Array:
    """As float64: a tensor on `device`, or with no device as it is stored. A sparse matrix stays with SciPy."""
    if device is None or is_sparse(array):
        return array.astype(np.float64, copy=False)
    torch = sys.modules["torch"]
    if not is_tensor(array):
        array = torch.from_numpy(np.require(array, requirements=["F" if np.isfortran(array) else "C", "W"]))
    return array.to(device).to(torch.float64)


def like(values: np.ndarray, reference: Array) -> Array:
    """`values` where `reference` lives."""
    return on_device(values, reference.device) if is_tensor(reference) else values


def empty_beside(reference: Array, shape: tuple[int, ...]) -> Array:
    return reference.new_empty(shape) if is_tensor(reference) else np.empty(shape, reference.dtype)


def positions(values: Array) -> Array:
    """Whole numbers, in the type that indexes an array."""
    return values.long() if is_tensor(values) else values.astype(np.intp)


def index_for(chosen: np.ndarray, array: Array) -> Array:
    """A mask or positions, as an index for `array`."""
    return sys.modules["torch"].from_numpy(chosen).to(array.device) if is_tensor(array) else chosen


def eigh(matrix: np.ndarray, device: Any) -> tuple[np.ndarray, np.ndarray]:
    there = on_device(matrix.T, device)  # the same matrix, in the order that LAPACK reads
    values, vectors = namespace(there).linalg.eigh(there)
    return host(values), host(vectors)


def generalized_eigh(matrix: np.ndarray, metric: np.ndarray, device: Any) -> tuple[np.ndarray, np.ndarray]:
    """Solves matrix·v = s·metric·v. With metric = L·Lᵀ, that is an ordinary problem for L⁻¹·matrix·L⁻ᵀ and Lᵀv."""
    if device is None:
        import scipy.linalg

        return scipy.linalg.eigh(matrix, metric, check_finite=False)
    linalg = sys.modules["torch"].linalg
    lower = linalg.cholesky(on_device(metric, device))
    half = linalg.solve_triangular(lower, on_device(matrix, device), upper=False)
    values, vectors = linalg.eigh(linalg.solve_triangular(lower, half.T, upper=False))
    return host(values), host(linalg.solve_triangular(lower.T, vectors, upper=True))


def torch_device(device: Any) -> Any:
    """A device that PyTorch can compute on. A missing one is an error, never a quiet run on the CPU."""
    with needs_extra("torch", f"device={device!r}"):
        import torch

    try:
        probe = torch.ones(1, device=device)
        probe.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"There is no usable device {str(device)!r} here: {reason}") from error
    return probe.device


def exact_device(device: Any) -> Any:
    """A device that has float64, which exact results need."""
    found = torch_device(device)
    try:
        on_device(np.ones(1), found)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"An exact fit computes in float64, which the device {str(device)!r} lacks. Use the CPU: "
            'device="cpu", or X.cpu() for a tensor.'
        ) from error
    return found


@contextmanager
def card_memory(advice: str) -> Iterator[None]:
    """Turn PyTorch's report of a full card into a message."""
    try:
        yield
    except RuntimeError as error:
        if "torch" not in sys.modules or not isinstance(error, sys.modules["torch"].OutOfMemoryError):
            raise
        raise InputError(f"The device ran out of memory. {advice}") from error

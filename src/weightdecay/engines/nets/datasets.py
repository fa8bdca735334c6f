"""Whatever is given as `train` or `valid`, checked and made into `Batches`."""

import multiprocessing
from collections.abc import Iterable, Iterator, Mapping, Sized
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_numbers, in_memory
from weightdecay.engines.nets.batches import Batches, tensors_in

_RESIDENT_BYTES = 2**31  # tensors up to this size move to the device once


def make_batches(
    data: Any, name: str, batch_size: int, device: torch.device, dtype: torch.dtype, collate: Any = None
) -> Batches:
    if isinstance(data, Iterator):
        raise InputError(f"{name} is a one-shot iterator, and every epoch reads it again. Pass a DataLoader or a list.")
    if collate is None and isinstance(data, list) and data and _is_dict_row(data[0]):
        collate = _stacked_dicts
    if collate is not None and not isinstance(data, DataLoader):
        is_rows = isinstance(data, Dataset | list) or (
            hasattr(data, "__getitem__") and not isinstance(data, tuple | Mapping)
        )
        if not (callable(collate) and is_rows):
            raise InputError(f"collate_fn must be a function, and {name} a list of rows or a Dataset.")
        return Batches(name, data, False, batch_size, device, collate)
    if getattr(data, "num_workers", 0):
        _start_workers_with_torch()
    if getattr(data, "persistent_workers", False):
        # Workers that live on would carry their random state from one strength into the next.
        data = copy(data)
        vars(data).update(persistent_workers=False, _iterator=None)
    data = data.tensors if type(data) is TensorDataset else data
    arrays = list(data.values()) if isinstance(data, Mapping) else data
    if isinstance(arrays, tuple | list) and arrays and all(hasattr(array, "shape") for array in arrays):
        parts = in_memory({f"part {number} of {name}": array for number, array in enumerate(arrays, 1)})
        tensors = [_as_tensor(array, name, dtype) for array in parts]
        lengths = [len(tensor) for tensor in tensors]
        if len(set(lengths)) > 1 or lengths[0] == 0:
            raise InputError(
                f"{name} is empty." if not any(lengths) else f"The parts of {name} differ in rows: {lengths}."
            )
        home = device if sum(tensor.nbytes for tensor in tensors) < _RESIDENT_BYTES else tensors[0].device
        tensors = [tensor.to(home) for tensor in tensors]
        return Batches(
            name,
            dict(zip(data, tensors, strict=True)) if isinstance(data, Mapping) else tuple(tensors),
            True,
            batch_size,
            device,
        )
    if isinstance(data, Tensor | np.ndarray | str | Mapping) or not isinstance(data, Dataset | Iterable | Sized):
        raise InputError(
            f"{name} must be (X, y), a dict of tensors, a Dataset or a DataLoader, not {type(data).__name__}."
        )
    if not isinstance(data, DataLoader | IterableDataset) and isinstance(data, Sized) and len(data) == 0:
        raise InputError(f"{name} is empty.")
    return Batches(name, data, False, batch_size, device)


def _as_tensor(array: Any, name: str, dtype: torch.dtype) -> Tensor:
    if isinstance(array, Tensor):
        tensor = array.detach()
    else:  # NumPy's own types are rarely the ones that a model and a loss want
        tensor = torch.from_numpy(np.require(as_numbers(array, name), requirements=["C", "W"]))
        tensor = tensor.to(
            dtype if tensor.is_floating_point() else torch.bool if tensor.dtype == torch.bool else torch.long
        )
    if tensor.ndim == 0:
        raise InputError(f"Each part of {name} needs a first dimension of rows.")
    if tensor.is_floating_point() and tensor.numel() and tensor.max().isnan():
        raise InputError(
            f"{name} holds NaN at {tensor.isnan().nonzero()[0].tolist()}. To mask NaN in your loss, pass a DataLoader."
        )
    return tensor


def _start_workers_with_torch() -> None:
    """Each pass over a loader starts new workers. If their fork server has PyTorch, each needn't import it again."""
    if "forkserver" in multiprocessing.get_all_start_methods():
        from multiprocessing import forkserver

        server: Any = forkserver._forkserver
        if "torch" not in server._preload_modules:  # set_forkserver_preload would drop the caller's own list
            server._preload_modules = [*server._preload_modules, "torch"]


def _is_dict_row(item: Any) -> bool:
    """As a tokenizer gives it, or with a single label."""
    if not isinstance(item, Mapping):
        return False
    label = item.get("labels", item.get("label"))
    return not tensors_in(item) or isinstance(label, int | float) or getattr(label, "ndim", None) == 0


def _stacked_dicts(rows: list[Mapping[str, Any]]) -> dict[str, Tensor]:
    try:
        return {key: torch.stack([torch.as_tensor(row[key]) for row in rows]) for key in rows[0]}
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"The rows can't be stacked as they are ({error}). Pass collate_fn= to pad them.") from error

"""Batches from tensors, a Dataset or a DataLoader. Each is a copy, so in-place layers can't change the data."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_numbers, ceil_divide, in_memory
from weightdecay.engines.nets.randomness import GENERATORS

_RESIDENT_BYTES = 2**31  # tensors up to this size move to the device once
_MOST_UNSIZED, _LONGEST_COUNT = 10_000, 30  # batches and seconds, for a stream that doesn't say its length


def map_tensors(function: Callable[[Tensor], Any], batch: Any) -> Any:
    if isinstance(batch, Tensor):
        return function(batch)
    if isinstance(batch, Mapping):
        mapped: Any = copy(batch)
        for key, value in batch.items():
            mapped[key] = map_tensors(function, value)
        return mapped
    if isinstance(batch, tuple | list):
        items = [map_tensors(function, item) for item in batch]
        return batch._make(items) if hasattr(batch, "_make") else type(batch)(items)
    if is_dataclass(batch) and not isinstance(batch, type):
        return replace(
            batch, **{f.name: map_tensors(function, getattr(batch, f.name)) for f in fields(batch) if f.init}
        )
    return batch


def tensors_in(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(lambda tensor: found.append(tensor) or tensor, batch)  # type: ignore[func-returns-value]
    return found


def is_pair(batch: Any) -> bool:
    return isinstance(batch, tuple | list) and len(batch) == 2


def truth_of(batch: Any) -> Any:
    return batch[1] if is_pair(batch) else batch


def rows_in(batch: Any) -> int:
    """The commonest first dimension. In a pair it is the targets', which have the rows first even in sequences."""
    lengths = [len(tensor) for tensor in tensors_in(batch) if tensor.ndim]
    return Counter(lengths if isinstance(batch, Mapping) else lengths[::-1]).most_common(1)[0][0] if lengths else 1


@dataclass(frozen=True, eq=False)
class Batches:
    name: str
    source: Any  # tensors of equal length, a Dataset, or batches that are ready
    in_memory: bool
    batch_size: int
    device: torch.device

    def __call__(self, order: torch.Generator | None = None) -> Iterator[Any]:
        """One epoch, shuffled by `order` if there is one. A loader keeps its own order and batch size."""
        if self.in_memory:
            for rows in self._indices(order, tensors_in(self.source)[0]):
                yield map_tensors(lambda tensor: tensor.index_select(0, rows).to(self.device), self.source)  # noqa: B023
            return
        batches = self.source
        if isinstance(batches, IterableDataset):
            batches = DataLoader(batches, self.batch_size)
        elif not _is_batches(batches):
            batches = DataLoader(batches, batch_sampler=[rows.tolist() for rows in self._indices(order, batches)])
        for batch in _read_on_host(batches):
            yield map_tensors(lambda tensor: tensor.detach().to(self.device, copy=True), batch)

    def _indices(self, order: torch.Generator | None, rows: Sized) -> tuple[Tensor, ...]:
        if order is None:
            indices = torch.arange(len(rows), device="cpu")
        else:
            indices = torch.randperm(len(rows), generator=order, device="cpu")
        return indices.to(rows.device if isinstance(rows, Tensor) else "cpu").split(self.batch_size)

    def first(self) -> Any:
        for batch in self():
            return batch
        raise InputError(f"{self.name} is empty: it gives no batches.")

    @cached_property
    def count(self) -> int:
        """Batches in an epoch."""
        if self.in_memory or not (_is_batches(self.source) or isinstance(self.source, IterableDataset)):
            return ceil_divide(len(tensors_in(self.source)[0] if self.in_memory else self.source), self.batch_size)
        try:
            stated = len(self.source)
        except TypeError:
            stated = None
        if stated is not None and not isinstance(getattr(self.source, "dataset", self.source), IterableDataset):
            return stated
        most, deadline = _MOST_UNSIZED + 2 * (stated or 0), time.monotonic() + _LONGEST_COUNT
        count = 0
        for count, _ in enumerate(self(), 1):
            if count > most or (stated is None and time.monotonic() > deadline):
                raise InputError(
                    f"{self.name} seems to be endless: it has given {count:,} batches and goes on. "
                    "Cut it short with itertools.islice in its __iter__, or if it does end, give it a __len__."
                )
        return count

    @property
    def has_rows_first(self) -> bool:
        """Whether it is sure that the first dimension of each tensor counts independent rows."""
        if isinstance(self.source, DataLoader):
            return self.source.collate_fn is default_collate
        return self.in_memory or isinstance(self.source, IterableDataset) or not _is_batches(self.source)

    @property
    def generators(self) -> list[Any]:
        """The random generators that the loader, its samplers and its data set hold."""
        holders = [self.source]
        for holder in holders:
            holders += [
                getattr(holder, name) for name in ("dataset", "sampler", "batch_sampler") if hasattr(holder, name)
            ]
        attributes = [value for holder in holders for value in getattr(holder, "__dict__", {}).values()]
        return list({id(value): value for value in attributes if isinstance(value, GENERATORS)}.values())


def _read_on_host(batches: Iterable[Any]) -> Iterator[Any]:
    """A loader's sampler fails if the default device is a card, since its generator is the CPU's."""
    if torch.get_default_device().type == "cpu":
        yield from batches
        return
    with torch.device("cpu"):
        remaining = iter(batches)
    while True:
        with torch.device("cpu"):
            batch = next(remaining, None)
        if batch is None:
            return
        yield batch


def _is_batches(source: Any) -> bool:
    if not isinstance(source, list | tuple):
        return not hasattr(source, "__getitem__")
    first = source[0]  # a pair whose target is one number is a row, not a batch
    target = first[1] if isinstance(first, list | tuple) and len(first) == 2 else None
    return not (isinstance(target, int | float) or getattr(target, "ndim", None) == 0)


def make_batches(data: Any, name: str, batch_size: int, device: torch.device, dtype: torch.dtype) -> Batches:
    if isinstance(data, Iterator):
        raise InputError(f"{name} is a one-shot iterator, and every epoch reads it again. Pass a DataLoader or a list.")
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

"""Batches from tensors, a Dataset or a DataLoader. Each is a copy, so in-place layers can't change the data."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset, default_collate

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import as_numbers, ceil_divide, in_memory

_RESIDENT_BYTES = 2**31  # tensors up to this size move to the device once
_SAMPLE_BYTES = 2**28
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
    collate: Callable[[list[Any]], Any] | None = None  # the source then holds rows

    def __call__(self, order: torch.Generator | None = None) -> Iterator[Any]:
        """One epoch, shuffled by `order` if there is one. A loader keeps its own order and batch size."""
        if self.in_memory:
            for rows in self._indices(order, tensors_in(self.source)[0]):
                yield map_tensors(lambda tensor: tensor.index_select(0, rows).to(self.device), self.source)  # noqa: B023
            return
        batches = self.source
        if isinstance(batches, IterableDataset):
            batches = DataLoader(batches, self.batch_size, collate_fn=self.collate)
        elif self._is_indexed:
            indices = [rows.tolist() for rows in self._indices(order, batches)]
            batches = DataLoader(batches, batch_sampler=indices, collate_fn=self.collate)
        for batch in _read_on_host(batches):
            yield map_tensors(lambda tensor: tensor.detach().to(self.device, copy=True), batch)

    @property
    def _is_indexed(self) -> bool:
        """The source holds rows that can be picked by number."""
        return not isinstance(self.source, IterableDataset) and bool(self.collate or not _is_batches(self.source))

    @property
    def stated_count(self) -> int | None:
        """Batches in an epoch, if that is known without reading them."""
        if self.in_memory or self._is_indexed:
            return ceil_divide(len(tensors_in(self.source)[0] if self.in_memory else self.source), self.batch_size)
        is_stream = isinstance(getattr(self.source, "dataset", self.source), IterableDataset)
        return None if is_stream else _length(self.source)

    def sample(self, count: int, seed: int) -> "Batches":
        """A fixed part of `count` batches or fewer, which is held in memory."""
        if (self.stated_count or count + 1) <= count:
            return self
        order = torch.Generator().manual_seed(seed)
        if self.in_memory:
            rows = torch.cat(self._indices(order, tensors_in(self.source)[0])[:count])
            return replace(self, source=map_tensors(lambda tensor: tensor.index_select(0, rows), self.source))
        held, room = [], _SAMPLE_BYTES
        for batch in islice(self(order), count):
            held.append(map_tensors(Tensor.cpu, batch))
            if (room := room - sum(tensor.nbytes for tensor in tensors_in(batch))) < 0:
                break
        return replace(self, source=_Ready(held), collate=None)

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
        if self.stated_count is not None:
            return self.stated_count
        stated = _length(self.source)
        most, deadline = _MOST_UNSIZED + 2 * (stated or 0), time.monotonic() + _LONGEST_COUNT
        count = 0
        for count, _ in enumerate(self(), 1):
            if count > most or (stated is None and time.monotonic() > deadline):
                raise InputError(
                    f"{self.name} seems to be endless: it has given {count:,} batches and goes on. "
                    "Train by max_steps=, cut it short with itertools.islice in its __iter__, or give it a __len__."
                )
        return count

    @property
    def has_rows_first(self) -> bool:
        """Whether it is sure that the first dimension of each tensor counts independent rows."""
        if isinstance(self.source, DataLoader):
            return self.source.collate_fn is default_collate
        is_rows = self.in_memory or isinstance(self.source, IterableDataset) or self._is_indexed
        return is_rows and self.collate is None


@dataclass(frozen=True)
class _Ready:
    """Batches that can't be taken for rows."""

    batches: list[Any]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def _length(source: Any) -> int | None:
    try:
        return len(source)
    except TypeError:
        return None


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

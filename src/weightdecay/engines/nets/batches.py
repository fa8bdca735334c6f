"""Batches from tensors, a Dataset or a DataLoader. Each is a copy, so in-place layers can't change the data."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from copy import copy
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import ceil_divide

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

    def sample(self, count: int, seed: int) -> Batches:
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

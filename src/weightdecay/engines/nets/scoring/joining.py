"""Join batches, or a model's outputs for them, as if they had been one."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import fields, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class CannotJoinError(Exception):
    pass


def joined(parts: Sequence[Any], label_padding: int | None = None, loss: float | None = None, key: Any = None) -> Any:
    """Tensors join along their first dimension, inside whatever holds them.

    With `label_padding`, shorter sequences are padded: labels with that, and the rest with 0. A `loss` replaces each
    batch's own. Any other single value must be the same in every batch, and otherwise becomes None.
    """
    first = parts[0]

    def join(name: Any, values: Sequence[Any]) -> Any:
        return joined(values, label_padding, loss, name)

    if isinstance(first, Tensor) and any(part.ndim for part in parts):
        parts = [part if part.ndim else part[None] for part in parts]  # a squeezed batch of one row
        padding = label_padding if label_padding is None or key == "labels" else 0
        return torch.cat(_padded(parts, padding))
    if isinstance(first, Mapping):
        whole: Any = copy(first)
        for name in first:
            whole[name] = join(name, [part[name] for part in parts])
        return whole
    if is_dataclass(first) and not isinstance(first, type):
        names = [field.name for field in fields(first) if field.init]
        return replace(first, **{name: join(name, [getattr(part, name) for part in parts]) for name in names})
    if isinstance(first, list | tuple):
        if all(isinstance(item, str | int | float) for item in first):  # one for each row
            return [item for part in parts for item in part]
        if len({len(part) for part in parts}) > 1:
            raise CannotJoinError
        names = list(getattr(first, "_fields", [None] * len(first)))
        items = [join(name, values) for name, values in zip(names, zip(*parts, strict=True), strict=True)]
        return first._make(items) if hasattr(first, "_make") else type(first)(items)
    if key == "loss" and loss is not None:
        return torch.tensor(loss, dtype=torch.float64, device="cpu")
    return first if isinstance(first, Tensor | str | int | float) and all(part == first for part in parts) else None


def _padded(parts: Sequence[Tensor], padding: int | None) -> list[Tensor]:
    shapes = {part.shape[1:] for part in parts}
    if len(shapes) == 1:
        return list(parts)
    if padding is None or len({len(shape) for shape in shapes}) > 1:
        raise CannotJoinError
    largest = [max(sizes) for sizes in zip(*shapes, strict=True)]
    margins = ([most - size for most, size in zip(largest, part.shape[1:], strict=True)] for part in parts)
    return [
        F.pad(part, [side for margin in reversed(own) for side in (0, margin)], value=padding)
        for part, own in zip(parts, margins, strict=True)
    ]

"""Nested plain values as JSON, with their arrays set aside by name. Reading one back runs no code."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from weightdecay.base.devices import is_tensor


def packed(value: Any, arrays: dict[str, Any]) -> Any:
    """What JSON lacks becomes an object with one key, which names its kind. Arrays and tensors go into `arrays`."""
    if isinstance(value, np.ndarray) or is_tensor(value):
        arrays[name := str(len(arrays))] = value
        return {"array" if isinstance(value, np.ndarray) else "tensor": name}
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, Mapping):
        if all(isinstance(key, str) for key in value):
            return {"object": {key: packed(item, arrays) for key, item in value.items()}}
        return {"pairs": [[packed(key, arrays), packed(item, arrays)] for key, item in value.items()]}
    if isinstance(value, list | tuple):
        items = [packed(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    raise TypeError(f"a {type(value).__name__} can't be saved without running code")


def unpacked(value: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(value, list):
        return [unpacked(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    match kind:
        case "array":
            return np.asarray(arrays[content])
        case "tensor":
            return arrays[content]
        case "float":
            return float(content)
        case "object":
            return {key: unpacked(item, arrays) for key, item in content.items()}
        case "pairs":
            return {unpacked(key, arrays): unpacked(item, arrays) for key, item in content}
        case "tuple":
            return tuple(unpacked(content, arrays))
    raise ValueError(f"this release knows no kind {kind!r}")

"""What the user's objects and functions hold, however deep."""

import inspect
import random
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_DEEPEST = 8  # levels of objects inside a module
_LONGEST = 1000  # items of a container; a data set is not state


def leaves_of(*holders: Any) -> Iterator[Any]:
    """Numbers, text and random generators."""
    seen: set[int] = set()

    def walk(value: Any, depth: int) -> Iterator[Any]:
        if isinstance(value, (int, float, str, *GENERATORS)) and not isinstance(value, random.SystemRandom):
            yield value
        elif depth < _DEEPEST and id(value) not in seen and not isinstance(value, Tensor | ModuleType | type):
            seen.add(id(value))
            for part in _parts(value):
                yield from walk(part, 0 if isinstance(part, nn.Module) else depth + 1)

    for holder in holders:
        yield from walk(holder, 0)


def generators_in(*holders: Any) -> list[Any]:
    return list({id(each): each for each in leaves_of(*holders) if isinstance(each, GENERATORS)}.values())


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping | list | tuple):
        return [len(value), *(value.values() if isinstance(value, Mapping) else value)] if len(value) < _LONGEST else []
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    return _held_by(value) if isinstance(value, FunctionType) else list(getattr(value, "__dict__", {}).values())


def _held_by(function: FunctionType) -> list[Any]:
    """What a function reaches by name: in its defaults, its closure or its module."""
    try:
        names = inspect.getclosurevars(function)
    except ValueError:  # a name that is not bound yet
        return []
    by_name = names.nonlocals | names.globals  # type: ignore[operator]
    return [function.__defaults__, function.__kwdefaults__, *(by_name[name] for name in sorted(by_name))]

"""Checks on options, each with an error that names the cause."""

import inspect
import math
from annotationlib import Format
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from weightdecay.base.devices import untensored
from weightdecay.base.errors import InputError

MAX_STRENGTHS = 100_000


def signature_of(function: Any) -> inspect.Signature:
    """Of a user's function, whose annotations may name types that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def finite_number(name: str, value: Any) -> float:
    if not isinstance(value, float | Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(value)


def positive_number(name: str, value: Any, *, or_zero: bool = False) -> float:
    number = finite_number(name, value)
    if number < 0 or (number == 0 and not or_zero):
        raise InputError(f"{name} must be {'0 or more' if or_zero else 'above 0'}, not {value!r}.")
    return number


def one_of(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def strengths(values: Any, name: str = "decays") -> np.ndarray:
    """The given strengths, ascending and without repeats."""
    try:
        grid = np.array(untensored(values), dtype=np.float64, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be a list of numbers, not {values!r}.") from error
    if grid.ndim != 1 or not 0 < grid.size <= MAX_STRENGTHS:
        raise InputError(f"{name} must list 1 to {MAX_STRENGTHS:,} strengths, but has shape {grid.shape}.")
    grid = np.array(sorted(set(grid.tolist())))
    if not np.isfinite(grid).all():
        raise InputError(f"{name} holds NaN or infinity; every strength must be finite.")
    if grid[0] < 0:
        raise InputError(f"{name} holds the negative strength {grid[0]:g}; a strength is 0 or more.")
    return grid

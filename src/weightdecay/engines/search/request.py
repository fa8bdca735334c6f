"""The options that say where to look, and the trainer that looks there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.results.points import Point

DEFAULT_RUNS, MOST_RUNS = 16, 200
GRID_SIZE = 10

# Trains a round of points, given how many runs are expected in all, and returns their held-out losses.
# A run that diverged has infinity, and one that gave no answer has NaN.
Trainer = Callable[[list[Point], int], np.ndarray]


@dataclass(frozen=True, eq=False)
class Request:
    rates: np.ndarray | None  # None to search
    decays: np.ndarray | None  # None for our own
    lr_range: tuple[float, float] | None
    runs: int

    @staticmethod
    def of(lr: Any, decays: Any, lr_range: Any, runs: Any) -> Request:
        decays = None if decays is None else checks.strengths(decays)
        if isinstance(lr, str):
            checks.one_of("lr, unless it is a number or a list,", lr, ["auto"])
            runs = DEFAULT_RUNS if runs is None else checks.whole_number("runs", runs, 3)
            if runs > MOST_RUNS:
                raise InputError(f"runs={runs:,} is over the limit of {MOST_RUNS}. For more, give lr and decays lists.")
            return Request(None, decays, None if lr_range is None else _checked_range(lr_range), runs)
        if lr_range is not None or runs is not None:
            raise InputError('lr_range and runs belong to a search. Pass lr="auto" with them.')
        rates = _checked_rates(lr)
        runs = len(rates) * (GRID_SIZE + 1 if decays is None else len(decays))
        if runs > checks.MAX_STRENGTHS:
            raise InputError(f"lr and decays make {runs:,} runs, which is over the limit of {checks.MAX_STRENGTHS:,}.")
        return Request(rates, decays, None, runs)


def _checked_rates(lr: Any) -> np.ndarray:
    given = lr.tolist() if hasattr(lr, "tolist") else lr
    listed = given if isinstance(given, list | tuple | range) else [given]
    if not listed:
        raise InputError("lr is empty. Give at least one learning rate.")
    return np.unique([checks.positive_number("lr", each) for each in listed])


def _checked_range(given: Any) -> tuple[float, float]:
    if np.shape(given) != (2,):
        raise InputError(f"lr_range must be (low, high), not {given!r}.")
    low, high = (checks.positive_number("lr_range", each) for each in given)
    if low >= high:
        raise InputError(f"lr_range must be (low, high), with low below high, not {given!r}.")
    return low, high

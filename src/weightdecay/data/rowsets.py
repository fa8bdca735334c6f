"""Sets of rows, which any worker can intersect with the rows that it holds."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np

SHUFFLE_WINDOW = 2**20


def as_array(rows: np.ndarray | range) -> np.ndarray:
    return np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows


class RowSet(Protocol):
    def within(self, start: int, stop: int) -> np.ndarray | range:
        """The members from `start` up to `stop`, ascending."""


@dataclass(frozen=True)
class Everything:
    def within(self, start: int, stop: int) -> range:
        return range(start, stop)


@dataclass(frozen=True, eq=False)
class Listed:
    rows: np.ndarray  # ascending; a row may repeat

    def within(self, start: int, stop: int) -> np.ndarray:
        return self.rows[slice(*self.rows.searchsorted([start, stop]))]


@dataclass(frozen=True)
class Span:
    start: int
    stop: int

    def within(self, start: int, stop: int) -> range:
        return range(max(start, self.start), min(stop, self.stop))


@dataclass(frozen=True)
class AllBut:
    left_out: RowSet

    def within(self, start: int, stop: int) -> np.ndarray:
        kept = np.ones(stop - start, np.bool_)
        kept[as_array(self.left_out.within(start, stop)) - start] = False
        return np.flatnonzero(kept) + start


@dataclass(frozen=True)
class ShuffledFold:
    """Rows are dealt into folds a window at a time, so a worker finds its own from the seed alone.

    Within one window these are the folds of scikit-learn's `KFold(shuffle=True, random_state=seed)`.
    """

    fold: int
    n_folds: int
    n_rows: int
    seed: int

    def within(self, start: int, stop: int) -> np.ndarray:
        found = []
        for first in range(start - start % SHUFFLE_WINDOW, stop, SHUFFLE_WINDOW):
            size = min(SHUFFLE_WINDOW, self.n_rows - first)
            labels = _deal(size, self.n_folds, (self.seed + first // SHUFFLE_WINDOW) % 2**32)
            skipped = max(start - first, 0)
            found.append(np.flatnonzero(labels[skipped : stop - first] == self.fold) + first + skipped)
        return np.concatenate(found)


def fold_sizes(n_rows: int, n_folds: int) -> np.ndarray:
    return n_rows // n_folds + (np.arange(n_folds) < n_rows % n_folds)


@lru_cache(maxsize=4)
def _deal(n_rows: int, n_folds: int, seed: int) -> np.ndarray:
    labels = np.empty(n_rows, np.min_scalar_type(n_folds))
    folds = np.arange(n_folds, dtype=labels.dtype).repeat(fold_sizes(n_rows, n_folds))
    labels[np.random.RandomState(seed).permutation(n_rows)] = folds
    return labels

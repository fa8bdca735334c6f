"""Rows that repeat, and whether they are copies of one observation or equal by chance.

A copy in the training set gives away its twin in the test set. Rows that are equal by chance give nothing away.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from weightdecay.base.devices import Array, host, is_sparse
from weightdecay.data.arrays import row_chunks

_SAMPLE_ROWS, _SAMPLE_CELLS = 1000, 2**21
_BEYOND_CHANCE = 30  # times the expected number; a wide margin, as columns are not independent
_QUICK_COLUMNS = 8


@lru_cache(maxsize=8)
def multipliers(count: int, stream: int) -> np.ndarray:
    """Fixed, random and odd."""
    return np.random.default_rng(stream).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def fingerprints(values: Array, factors: np.ndarray) -> np.ndarray:
    """Σ factor·bits(cell) modulo 2⁶⁴, for each row.

    Cells are rounded to float32 first, so that the last digit of a parser or a container changes nothing.
    """
    if is_sparse(values):
        bits = type(values)((_bits(values.data).astype(np.uint64), values.indices, values.indptr), values.shape)
        return bits @ factors
    parts = [np.einsum("ij,j->i", _bits(host(values[rows])), factors) for rows in row_chunks(values)]
    return np.concatenate([np.empty(0, np.uint64), *parts])


def _bits(cells: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = cells.astype(np.float32)
        rounded += 0  # turns -0 into 0
    return rounded.view(np.uint32)


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Of each row's features, and of its targets."""

    x: np.ndarray
    y: np.ndarray

    @staticmethod
    def of(X: Array, Y: np.ndarray) -> Fingerprints:
        return Fingerprints(fingerprints(X, multipliers(X.shape[1], 0)), fingerprints(Y, multipliers(Y.shape[1], 1)))

    @staticmethod
    def joined(parts: list[Fingerprints]) -> Fingerprints:
        return Fingerprints(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))

    @property
    def rows(self) -> np.ndarray:
        return self.x + self.y

    def __getitem__(self, kept: np.ndarray) -> Fingerprints:
        return Fingerprints(self.x[kept], self.y[kept])


def n_repeats(keys: np.ndarray) -> int:
    """How many are equal to an earlier one."""
    return int(np.count_nonzero(_is_repeat(np.sort(keys))))


def _is_repeat(ordered: np.ndarray) -> np.ndarray:
    return np.append(False, ordered[1:] == ordered[:-1])


def _equal_pairs(keys: np.ndarray) -> float:
    """A run of k repeats after a first key makes k(k + 1)/2 pairs. np.unique would need four times the memory."""
    is_repeat = _is_repeat(np.sort(keys))
    edges = np.flatnonzero(np.diff(is_repeat, append=False))
    runs = edges[1::2] - edges[::2]
    return float(runs @ (runs + 1.0)) / 2


def are_copies(prints: Fingerprints, n_columns: int, features_at: Callable[[np.ndarray], np.ndarray]) -> bool:
    """Whether the rows repeat far more often than chance explains, judged by the targets or by the features.

    `features_at` gives the features of the rows at some ascending positions.
    """
    n_rows = len(prints.x)
    sample_size = min(n_rows, _SAMPLE_ROWS, max(_SAMPLE_CELLS // n_columns, 50))
    distinct_targets, sample = _distinct_targets_and_sample(prints, sample_size)
    repeats = n_rows - len(distinct_targets)
    if repeats > _BEYOND_CHANCE * _equal_pairs(prints.x) * _chance_of_equal_targets(distinct_targets):
        return True
    if not _targets_follow_features(prints, repeats):
        return False
    return repeats > _BEYOND_CHANCE * n_rows * (n_rows - 1) / 2 * _chance_of_equal_rows(features_at(sample))


def _distinct_targets_and_sample(prints: Fingerprints, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The target of each different row, and the positions of `size` rows that are the same ones in any order."""
    rows = prints.rows
    order = rows.argsort()
    rows.sort()
    is_first = ~_is_repeat(rows)
    del rows
    return prints.y[order][is_first], np.sort(order[np.arange(size) * len(order) // size])


def _chance_of_equal_targets(targets: np.ndarray) -> float:
    """For two rows that differ. One pair is added, since a small table can't show a small chance."""
    return (_equal_pairs(targets) + 1) / (len(targets) * (len(targets) - 1) / 2 + 1)


def _targets_follow_features(prints: Fingerprints, equal_rows: int) -> bool:
    """Rows with equal features that are separate observations often differ in the target. Copies never do."""
    equal_features = n_repeats(prints.x)
    shuffled = np.sort(prints.y)
    np.random.default_rng(0).shuffle(shuffled)
    shuffled += np.sort(prints.x)
    differing, by_chance = equal_features - equal_rows, equal_features - n_repeats(shuffled)
    return differing <= by_chance / 4


def _chance_of_equal_rows(features: np.ndarray) -> float:
    """If the columns were independent: the product of each one's share of equal pairs."""
    pairs = len(features) * (len(features) - 1) / 2
    chance = 1.0
    for column in features.T:
        chance *= _equal_pairs(column) / pairs
        if chance < 1e-30:
            break
    return chance


def copies_in(X: Array, Y: np.ndarray, weights: np.ndarray | None) -> int:
    """How many rows in memory are copies of an earlier one. Most data is cleared by a look at a few columns."""
    if n_repeats(Y[:, 0]) == 0:
        return 0
    used = np.arange(len(Y)) if weights is None else np.flatnonzero(weights)
    for columns in (X,) if X.shape[1] <= _QUICK_COLUMNS else (X[:, :_QUICK_COLUMNS], X):
        prints = Fingerprints.of(columns, Y)[used]
        if (repeats := n_repeats(prints.rows)) == 0:
            return 0
    return repeats if are_copies(prints, X.shape[1], lambda rows: host(X[used[rows]])) else 0

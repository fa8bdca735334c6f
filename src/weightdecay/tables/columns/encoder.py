"""From a block's cells to values and features, for many columns at once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.data.copies import fingerprints, multipliers
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Amount, Column
from weightdecay.tables.columns.number import Number
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.names import name_key

_SPARSE_FROM, _SPARSE_RATIO = 400, 15  # features, and features for each column


@dataclass(frozen=True)
class Surprises:
    """Cells of later rows that training didn't prepare the model for, by column."""

    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    far: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: Surprises) -> Surprises:
        return Surprises(self.missing + other.missing, self.unseen + other.unseen, self.far + other.far)


@dataclass(frozen=True, eq=False)
class Encoder:
    """A saved model holds these columns, so `predict` encodes exactly as `fit` did.

    Columns whose value is their feature are handled together, since a table may have very many.
    """

    columns: Sequence[Column]

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def features(self) -> list[str]:
        return [feature for column in self.columns for feature in column.features]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each column's features begin, and then their total."""
        return np.cumsum([0, *(len(column.features) for column in self.columns)])

    @cached_property
    def categories(self) -> dict[int, Category]:
        return {index: column for index, column in enumerate(self.columns) if isinstance(column, Category)}

    @cached_property
    def amounts(self) -> dict[int, Amount]:
        return {index: column for index, column in enumerate(self.columns) if isinstance(column, Amount)}

    @property
    def one_hot(self) -> tuple[range, ...]:
        """The features of each category that has one for every level."""
        full = (index for index, column in self.categories.items() if len(column.levels) > 2)
        return tuple(range(self.starts[index], self.starts[index + 1]) for index in full)

    @cached_property
    def fills(self) -> np.ndarray:
        """What stands in for each column's NaN, where one number can."""
        fills = np.full(len(self.columns), -1.0)
        fills[list(self.amounts)] = [column.fill for column in self.amounts.values()]
        return fills

    @cached_property
    def _numbers(self) -> dict[int, str]:
        return {index: column.name for index, column in self.amounts.items() if type(column) is Number}

    def values(self, block: Block) -> np.ndarray:
        """(rows, columns). It may be a view of the block, so it must not be changed."""
        places = block.places
        stored = {
            index: places[name] for index, name in self._numbers.items() if name in places and name not in block.dates
        }
        if len(stored) == len(self.columns):
            return _columns(block.numbers, list(stored.values()))
        values = np.empty((len(block), len(self.columns)), order="F")
        values[:, list(stored)] = _columns(block.numbers, list(stored.values()))
        for index, column in enumerate(self.columns):
            if index not in stored:
                values[:, index] = column.read(block)
        return values

    def filled(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            gappy = np.flatnonzero(np.isnan(values.sum(axis=0)))
        if len(gappy):
            values = values.copy(order="F")
            values[:, gappy] = np.where(np.isnan(values[:, gappy]), self.fills[gappy], values[:, gappy])
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        """(rows, features)."""
        if len(self.amounts) == len(self.columns):
            return self.filled(values)
        X, amounts = np.zeros((len(values), self.starts[-1])), list(self.amounts)
        X[:, self.starts[amounts]] = _columns(self.filled(values), amounts)
        for index, column in enumerate(self.columns):
            if index not in self.amounts:
                column.expand(values[:, index], X[:, self.starts[index] : self.starts[index + 1]])
        return X

    @property
    def is_sparse(self) -> bool:
        """Whether levels leave so many features at 0 that `sparse` is the quicker form."""
        return self.starts[-1] > max(_SPARSE_FROM, _SPARSE_RATIO * len(self.columns))

    def sparse(self, values: np.ndarray) -> Array:
        """`expand` as CSR, for training rows, whose levels are all known."""
        from scipy.sparse import csr_array

        data, index = np.array(self.filled(values), order="C"), np.tile(self.starts[:-1], (len(values), 1))
        for place, column in self.categories.items():
            level = values[:, place].astype(np.intp) - column.first_encoded
            data[:, place] = level >= 0
            index[:, place] += np.maximum(level, 0)
        starts = np.arange(0, data.size + 1, len(self.columns))
        return csr_array((data.ravel(), index.ravel(), starts), (len(values), self.starts[-1]))

    def times(self, values: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """features @ coefᵀ, (rows, targets), without making the features."""
        amounts = list(self.amounts)
        product = _columns(self.filled(values), amounts) @ coef[:, self.starts[amounts]].T
        for index in sorted(set(range(len(self.columns))) - self.amounts.keys()):
            product += self.columns[index].effect(
                values[:, index], coef[:, self.starts[index] : self.starts[index + 1]]
            )
        return product

    def fingerprints(self, values: np.ndarray, stream: int) -> np.ndarray:
        return fingerprints(self.filled(values), multipliers(len(self.columns), stream)[self._ranks])

    @cached_property
    def _ranks(self) -> np.ndarray:
        """By name, so that the order of the columns changes no fingerprint."""
        keys = list(map(name_key, self.names))
        return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))

    def surprises(self, block: Block, values: np.ndarray) -> Surprises:
        found = Surprises()
        if len(values) == 0:
            return found
        low, high = values.min(axis=0), values.max(axis=0)  # NaN where there are gaps
        usual = (low >= self._near[0]) & (high <= self._near[1])
        for index in np.flatnonzero(~usual).tolist():
            name, own = self.names[index], values[:, index]
            require_usable(block, own[:, None], [name])
            (found.missing if index in self.amounts else found.unseen)[name] = int(np.isnan(own).sum())
            found.far[name] = int(((own < self._near[0, index]) | (own > self._near[1, index])).sum())
        return found + Surprises()  # which drops the zeros

    @cached_property
    def _near(self) -> np.ndarray:
        bounds = [self.amounts[i].near if i in self.amounts else (-np.inf, np.inf) for i in range(len(self.columns))]
        return np.clip(np.array(bounds).T, -LARGEST_VALUE / 2, LARGEST_VALUE / 2)


def _columns(array: np.ndarray, chosen: list[int]) -> np.ndarray:
    """A view, if they are consecutive."""
    if chosen and chosen == list(range(chosen[0], chosen[-1] + 1)):
        return array[:, chosen[0] : chosen[-1] + 1]
    return array[:, chosen]


def require_usable(block: Block, values: np.ndarray, names: Sequence[str]) -> None:
    """Empty cells pass."""
    if len(unusable := np.argwhere(np.abs(values) >= LARGEST_VALUE)):
        row, column = unusable[0]
        raise block.error(
            row, names[column], f"{values[row, column]:g} is not a usable number. Mend or empty the cell."
        )

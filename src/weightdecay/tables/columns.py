"""How columns become features. A saved model holds these, so `predict` encodes exactly as `fit` did."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from weightdecay.tables import cells
from weightdecay.tables.block import Block
from weightdecay.tables.values import read_days, read_numbers, require_finite_cells

KINDS = ("number", "boolean", "date", "category")


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    fill: float = 0.0  # stands in for an empty cell, except in a category
    levels: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()  # of each level's training rows
    date_order: str | None = None
    lenient: bool = False  # unreadable cells count as empty

    @property
    def encoded_levels(self) -> slice:
        """The levels that get a feature: of two, only the second."""
        return slice(1 if len(self.levels) == 2 else 0, None)

    @property
    def features(self) -> list[str]:
        if self.kind != "category":
            return [self.name]
        return [f"{self.name}={level or '(empty)'}" for level in self.levels[self.encoded_levels]]

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int], dict[str, int]]:
        exact = {level: index for index, level in enumerate(self.levels)}
        folded = Counter(level.casefold() for level in self.levels)
        any_case = {level.casefold(): index for level, index in exact.items() if folded[level.casefold()] == 1}
        return exact, {cells.level_key(level): index for level, index in exact.items()}, any_case

    def level_of(self, word: str) -> int:
        """The level that a cell stands for, or -1 if training never saw it."""
        exact, by_key, any_case = self._lookups
        if word in exact:
            return exact[word]
        found = by_key.get(cells.level_key(word), any_case.get(word.casefold(), -1))
        if found < 0 and cells.is_missing(word):  # another spelling of nothing
            return next((index for index, level in enumerate(self.levels) if cells.is_missing(level)), -1)
        return found


@dataclass
class Gaps:
    """Cells that were filled in, by column."""

    missing: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)
    skipped_rows: int = 0  # blank ones, units and a footer


@dataclass(frozen=True, eq=False)
class Encoder:
    columns: list[Column]

    @cached_property
    def features(self) -> list[str]:
        return [feature for column in self.columns for feature in column.features]

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each column's features begin, and then their total."""
        return np.cumsum([0, *(len(column.features) for column in self.columns)])

    @property
    def one_hot(self) -> tuple[range, ...]:
        """The features of each category that has one for every level."""
        return tuple(range(start, stop) for start, stop in pairwise(self.starts.tolist()) if stop - start > 1)

    @cached_property
    def text_names(self) -> frozenset[str]:
        return frozenset(column.name for column in self.columns if column.kind == "category")

    def parse(self, block: Block, gaps: Gaps | None = None) -> np.ndarray:
        """(rows, columns): each cell as a number, or as the index of its level."""
        gaps = gaps or Gaps()
        stored = {name: index for index, name in enumerate(block.number_names) if name not in block.date_names}
        direct = [i for i, column in enumerate(self.columns) if column.kind in KINDS[:2] and column.name in stored]
        values = np.empty((len(block), len(self.columns)), order="F")
        values[:, direct] = block.numbers[:, [stored[self.columns[index].name] for index in direct]]
        for index in sorted(set(range(len(self.columns))) - set(direct)):
            column = self.columns[index]
            if column.kind == "category":
                text = block.texts[column.name]
                values[:, index] = np.array([column.level_of(word) for word in text.values])[text.codes]
                gaps.unseen[column.name] += int((values[:, index] < 0).sum())
            elif column.kind == "date":
                values[:, index] = read_days(block, column.name, column.date_order)
            elif column.name in block.date_names:
                raise block.error(0, column.name, "holds dates, and the model was trained on numbers.")
            else:
                values[:, index] = read_numbers(block, column.name, column.lenient, truth=column.kind == "boolean")

        with np.errstate(all="ignore"):
            suspect = np.flatnonzero(~np.isfinite(np.vecdot(values.T, values.T)))
        require_finite_cells(block, values[:, suspect], [self.columns[index].name for index in suspect])
        for index in suspect.tolist():
            empty = np.isnan(values[:, index])
            values[empty, index] = self.columns[index].fill
            gaps.missing[self.columns[index].name] += int(empty.sum())
        return values

    def expand(self, values: np.ndarray) -> np.ndarray:
        """(rows, features). An unseen level is the average of the known ones, as an empty number is their mean."""
        if not self.text_names:
            return values
        X = np.zeros((len(values), self.starts[-1]))
        plain = [index for index, column in enumerate(self.columns) if column.kind != "category"]
        X[:, self.starts[plain]] = values[:, plain]
        for index, column in enumerate(self.columns):
            if column.kind == "category":
                own, level = (
                    X[:, self.starts[index] : self.starts[index + 1]],
                    values[:, index].astype(np.intp),
                )
                rows = np.flatnonzero(level >= column.encoded_levels.start)
                own[rows, level[rows] - column.encoded_levels.start] = 1
                own[level < 0] = (np.array(column.counts) / sum(column.counts))[column.encoded_levels]
        return X

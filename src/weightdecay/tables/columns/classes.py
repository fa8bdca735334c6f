"""A target of classes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.base.text import listing
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Amount, Column
from weightdecay.tables.read.block import Block


@dataclass(frozen=True, kw_only=True)
class Classes(Amount):
    """A value is the position of the row's class, or NaN for a class that training didn't have."""

    cells: Column  # reads them, as levels, as true and false, or as numbers
    values: tuple[float, ...]  # that `cells` gives each class, ascending
    labels: tuple[Any, ...]  # as the table has them
    counts: tuple[int, ...]

    @property
    def is_text(self) -> bool:
        return isinstance(self.cells, Category)

    def read(self, block: Block) -> np.ndarray:
        found, known = replace(self.cells, name=self.name).read(block), np.array(self.values)
        positions = known.searchsorted(found).clip(max=len(known) - 1)
        return np.where(known[positions] == found, positions, np.nan)

    def describe(self, n_empty: int) -> str:
        counted = [f"{label} ({count:,})" for label, count in zip(self.labels, self.counts, strict=True)]
        return f"{len(self.labels):,} classes: {listing(counted)}"

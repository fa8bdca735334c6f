"""Ways to lay a column's values along a short row of cells. An axis's fields are also its entry in the model file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Amount, Column


class Cells(NamedTuple):
    """The cells that each row touches, in ascending order, and its share of each. Both are (touched, rows)."""

    touched: np.ndarray
    share: np.ndarray

    @staticmethod
    def whole(index: np.ndarray) -> Cells:
        return Cells(index.astype(np.int32)[None], np.ones((1, len(index))))

    @staticmethod
    def between(position: np.ndarray, size: int) -> Cells:
        below = np.minimum(position.astype(np.int32), size - 2)
        above = position - below
        return Cells(np.stack([below, below + 1]), np.stack([1 - above, above]))


@dataclass(frozen=True, kw_only=True)
class Axis(ABC):
    __pydantic_config__: ClassVar[Any] = Column.__pydantic_config__
    touched: ClassVar[int] = 1  # cells, by each row

    column: str

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def cells(self, values: np.ndarray, column: Any) -> Cells: ...

    def suits(self, column: Column) -> bool:
        return isinstance(column, Amount)


@dataclass(frozen=True, kw_only=True)
class Knots(Axis):
    """Straight between the knots, and flat beyond them."""

    touched: ClassVar[int] = 2
    type: Literal["knots"] = "knots"
    knots: tuple[float, ...]

    def __post_init__(self) -> None:
        if len(self.knots) < 2 or not (np.diff(self.knots) > 0).all():
            raise ValueError("knots must be two or more, ascending")

    @property
    def size(self) -> int:
        return len(self.knots)

    def cells(self, values: np.ndarray, column: Amount) -> Cells:
        return Cells.between(np.interp(column.filled(values), self.knots, np.arange(self.size)), self.size)


@dataclass(frozen=True, kw_only=True)
class Cycle(Axis):
    """A season, as equal steps from the start of 1970. The last cell is the first again."""

    touched: ClassVar[int] = 2
    type: Literal["cycle"] = "cycle"
    period: float  # in days
    steps: int
    whole_days: bool = False  # the time of day is dropped first

    def __post_init__(self) -> None:
        if not (self.period > 0 and 2 <= self.steps <= 10_000):
            raise ValueError("a cycle needs a period above 0, and from 2 to 10,000 steps")

    @property
    def size(self) -> int:
        return self.steps + 1

    def cells(self, values: np.ndarray, column: Amount) -> Cells:
        days = np.floor(column.filled(values)) if self.whole_days else column.filled(values)
        return Cells.between(days % self.period * (self.steps / self.period), self.size)


@dataclass(frozen=True, kw_only=True)
class Gap(Axis):
    """The second cell is for an empty value."""

    type: Literal["missing"] = "missing"

    @property
    def size(self) -> int:
        return 2

    def cells(self, values: np.ndarray, column: Amount) -> Cells:
        return Cells.whole(np.isnan(values))


@dataclass(frozen=True, kw_only=True)
class Levels(Axis):
    """A cell for each of some levels, and a last one for all others."""

    type: Literal["levels"] = "levels"
    levels: tuple[int, ...]  # positions among the column's

    @property
    def size(self) -> int:
        return len(self.levels) + 1

    def cells(self, values: np.ndarray, column: Category) -> Cells:
        cell_of = np.full(len(column.levels) + 1, len(self.levels), np.int32)
        cell_of[list(self.levels)] = np.arange(len(self.levels))
        return Cells.whole(cell_of[np.where(np.isnan(values), -1, values).astype(np.intp)])

    def suits(self, column: Column) -> bool:
        return isinstance(column, Category) and all(0 <= level < len(column.levels) for level in self.levels)


@dataclass(frozen=True, kw_only=True)
class EveryLevel(Axis):
    """For fitting only: the effects are saved as the category's own coefficients."""

    count: int

    @property
    def size(self) -> int:
        return self.count

    def cells(self, values: np.ndarray, column: Category) -> Cells:
        return Cells.whole(values)

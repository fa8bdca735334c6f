"""What every type of column offers. A column's fields are also its entry in the model file."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from weightdecay.base.text import counted, figure
from weightdecay.tables.read.block import Block, Text

_FAR = 0.5  # of the training range, beyond either end


@dataclass(frozen=True, kw_only=True)
class Column(ABC):
    """Cells become values, one for each row, and values become features."""

    __pydantic_config__: ClassVar[Any] = {"extra": "forbid", "strict": True, "allow_inf_nan": False}

    name: str
    missing: tuple[str, ...] = ()  # values that the user has said mean nothing

    @property
    @abstractmethod
    def features(self) -> list[str]: ...

    @abstractmethod
    def read(self, block: Block) -> np.ndarray:
        """Each row's value, or NaN where the model has nothing to go on."""

    @abstractmethod
    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the features (rows, features) into zeros."""

    @abstractmethod
    def effect(self, values: np.ndarray, coef: np.ndarray) -> np.ndarray:
        """features @ coefᵀ, (rows, targets), without making the features."""

    @abstractmethod
    def learnt_from(self, values: np.ndarray) -> Self:
        """The column as these of its values alone would have shaped it."""

    def read_as(self, other: Self) -> Self:
        """This column, for a table in which it is read as `other`."""
        return replace(self, name=other.name)

    @abstractmethod
    def describe(self, n_empty: int) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Amount(Column):
    """A column whose value is its one feature."""

    fill: float = 0.0  # stands in for an empty cell
    range: tuple[float, float] | None = None  # of the training values; version 1 files have none

    @property
    def features(self) -> list[str]:
        return [self.name]

    def filled(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), self.fill, values)

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        out[:, 0] = self.filled(values)

    def effect(self, values: np.ndarray, coef: np.ndarray) -> np.ndarray:
        return self.filled(values)[:, None] * coef.T

    def with_facts(self, mean: float, low: float, high: float) -> Self:
        return replace(self, fill=float(mean), range=(float(low), float(high)))

    def learnt_from(self, values: np.ndarray) -> Self:
        known = values[~np.isnan(values)]
        return self.with_facts(known.mean(), known.min(), known.max()) if len(known) else self.with_facts(0, 0, 0)

    @property
    def near(self) -> tuple[float, float]:
        """Values outside these are far from anything that the model has seen."""
        low, high = self.range or (-np.inf, np.inf)
        return low - _FAR * (high - low), high + _FAR * (high - low)

    def _fill_note(self, n_empty: int) -> str:
        return f"; {counted(n_empty, 'empty cell')} filled with the mean, {figure(self.fill)}" if n_empty else ""


def by_row(block: Block, name: str, text: Text, values: np.ndarray, complaint: str) -> np.ndarray:
    """From a value for each different cell to one for each row. A cell that is neither read nor empty is an error."""
    unread = np.isnan(values) & ~text.lexicon.missing
    if unread.any() and unread[text.codes].any():
        position = int(unread[text.codes].argmax())
        raise block.error(position, name, f"{text.word(position)[:60]!r} {complaint}")
    return values[text.codes]

"""A curve, a season, a gap's effect or a pair: a table of numbers over one or two axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np

from weightdecay.tables.columns.axes import Axis, Cells, Cycle, Gap, Knots, Levels
from weightdecay.tables.columns.encoder import Encoder

Axes = tuple[Axis, ...]


def size_of(axes: Axes) -> int:
    return math.prod(axis.size for axis in axes)


class Locator:
    """Finds some rows' cells. Terms share axes, so each is worked out once."""

    def __init__(self, encoder: Encoder, values: np.ndarray) -> None:
        self._encoder, self._values = encoder, values
        self._found: dict[Axis, Cells] = {}

    def __call__(self, axes: Axes) -> Cells:
        """In a pair's table, the second axis runs fastest."""
        if len(axes) == 1:
            return self._along(axes[0])
        first, second = map(self._along, axes)
        index, share = first.touched[:, None] * axes[1].size + second.touched, first.share[:, None] * second.share
        return Cells(*(each.reshape(len(first.touched) * len(second.touched), -1) for each in (index, share)))

    def _along(self, axis: Axis) -> Cells:
        if axis not in self._found:
            place = self._encoder.places[axis.column]
            self._found[axis] = axis.cells(np.ascontiguousarray(self._values[:, place]), self._encoder.columns[place])
        return self._found[axis]


def looked_up(cells: Cells, table: np.ndarray) -> np.ndarray:
    """(rows, k), from a table of shape (cells, k)."""
    return np.einsum("tr,trk->rk", cells.share, table.take(cells.touched, axis=0))


@dataclass(frozen=True, eq=False)
class Term:
    axes: Axes
    coef: np.ndarray  # (outputs, cells)


@dataclass(frozen=True, kw_only=True)
class SavedTerm:
    """A term as the model file has it."""

    __pydantic_config__: ClassVar[Any] = Axis.__pydantic_config__

    axes: tuple[Knots | Cycle | Gap | Levels, ...]
    coef: list[list[float]]

    def __post_init__(self) -> None:
        if len(self.axes) not in (1, 2) or {len(row) for row in self.coef} != {size_of(self.axes)}:
            raise ValueError("a term has one or two axes, and for each output a number for each of its cells")

    @staticmethod
    def of(term: Term) -> SavedTerm:
        return SavedTerm(axes=cast(Any, term.axes), coef=term.coef.tolist())

    def term(self) -> Term:
        return Term(self.axes, np.array(self.coef))


def sum_of(terms: Sequence[Term], encoder: Encoder, values: np.ndarray) -> np.ndarray | int:
    """(rows, outputs)."""
    locate = Locator(encoder, values)
    return sum(looked_up(locate(term.axes), term.coef.T) for term in terms)

"""From the engine's weights to a model in the table's own units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.tables.columns.axes import Knots
from weightdecay.tables.columns.term import Axes, Term
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.terms.pieces import Part, Piece, Structure


def parts_of(structure: Structure, theta: np.ndarray) -> Iterator[tuple[Piece, Part, np.ndarray]]:
    """Each with its table, (outputs, cells)."""
    start = 1
    for piece in structure.pieces:
        for part, width in zip(piece.parts, piece.widths, strict=True):
            own = theta[:, start : start + width]
            yield piece, part, own if part.basis is None else own @ part.basis.T
            start += width


def saved(blank: TableModel, structure: Structure, theta: np.ndarray) -> TableModel:
    """Lines and levels become coefficients, as in a linear model, and all else becomes terms."""
    encoder, tables = blank.encoder, dict[Axes, Any]()
    coef, intercept = np.zeros((len(theta), encoder.starts[-1])), theta[:, 0].copy()
    for piece, part, table in parts_of(structure, theta):
        axis = piece.axes[0]
        features = slice(*encoder.starts[encoder.places[axis.column] :][:2])
        if part.kind == "line" and isinstance(axis, Knots):
            slope = (table[:, -1] - table[:, 0]) / (axis.knots[-1] - axis.knots[0])
            nearest = int(np.abs(axis.knots).argmin())  # to 0, which loses the fewest digits
            coef[:, features] = slope[:, None]
            intercept += table[:, nearest] - slope * axis.knots[nearest]
        elif part.kind == "levels":
            coef[:, features] = table if part.basis is None else table[:, 1:]
        else:  # a curve and its detail are saved as one
            tables[piece.axes] = tables.get(piece.axes, 0) + table
    return replace(blank, coef=coef, intercept=intercept, terms=[Term(*each) for each in tables.items()])


@dataclass(frozen=True, eq=False)
class TermModels:
    """A `TableModel` for each multiplier."""

    blank: TableModel
    structure: Structure
    multipliers: np.ndarray
    thetas: np.ndarray

    def theta(self, index: np.ndarray) -> np.ndarray:
        outputs = np.arange(self.thetas.shape[1])
        return self.thetas[np.broadcast_to(index, outputs.shape), outputs]

    def model(self, index: np.ndarray) -> TableModel:
        return saved(replace(self.blank, decay=self.multipliers[index]), self.structure, self.theta(index))

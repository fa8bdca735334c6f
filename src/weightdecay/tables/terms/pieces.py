"""The terms of a model that is being fitted, as a design for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from weightdecay.base.devices import Array
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.rows import MAX_SIDE
from weightdecay.tables.columns.axes import Axis, EveryLevel, Knots
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.term import Axes, Locator, size_of

KINDS = ("line", "curve", "season", "detail", "levels", "missing", "pair")
_LINE_FIRST = 100.0  # a curve can mimic a line, and would then stop short beyond the range
MANY_LEVELS = 200  # the largest column of more is solved through its diagonal


@dataclass(frozen=True, eq=False)
class Part:
    """Weights with one strength."""

    kind: str
    basis: np.ndarray | None  # (cells, weights); None gives each cell a weight
    variances: np.ndarray | None = None  # of a curve's columns, over the rows


@dataclass(frozen=True, eq=False)
class Piece:
    """Parts over the same cells: a number's line, its curve and the curve's detail, or else just one."""

    axes: Axes
    parts: tuple[Part, ...]

    @property
    def widths(self) -> list[int]:
        return [size_of(self.axes) if part.basis is None else part.basis.shape[1] for part in self.parts]

    @property
    def basis(self) -> np.ndarray | int:
        bases = [part.basis for part in self.parts if part.basis is not None]
        return np.hstack(bases) if bases else size_of(self.axes)

    @property
    def n_levels(self) -> int:
        return self.axes[0].size if isinstance(self.axes[0], EveryLevel) else 0


@dataclass(frozen=True, eq=False)
class _Encode:
    encoder: Encoder
    terms: list[Axes]

    @property
    def filled(self) -> int:
        return 1 + sum(int(np.prod([axis.touched for axis in axes])) for axes in self.terms)

    def __call__(self, values: np.ndarray) -> Array:
        locate, shape = Locator(self.encoder, np.asfortranarray(values)), (self.filled, len(values))
        index, share = np.zeros(shape, np.int32), np.ones(shape)
        place = n_cells = 1
        for axes in self.terms:
            cells = locate(axes)
            own = slice(place, place + len(cells.touched))
            index[own], share[own] = cells.touched + n_cells, cells.share
            place, n_cells = own.stop, n_cells + size_of(axes)
        starts = np.arange(0, index.size + 1, len(index), dtype=np.int32 if index.size < 2**31 else np.int64)
        matrix = sparse.csr_array((share.T.ravel(), index.T.ravel(), starts), (len(values), n_cells))
        matrix.has_sorted_indices = True
        return matrix


@dataclass(frozen=True, eq=False)
class Structure:
    """Pieces in the design's order. Each part is a group."""

    pieces: list[Piece]
    design: Design

    @staticmethod
    def of(encoder: Encoder, pieces: Sequence[Piece]) -> Structure:
        largest = max(pieces, key=lambda piece: piece.n_levels)
        n_levels = largest.n_levels if largest.n_levels > MANY_LEVELS else 0
        ordered = sorted(pieces, key=lambda piece: piece is largest and n_levels > 0)
        encode, widths = _Encode(encoder, [piece.axes for piece in ordered]), [w for p in ordered for w in p.widths]
        design = Design(
            encode=encode,
            filled=encode.filled,
            bases=[1, *(piece.basis for piece in ordered)],
            groups=np.append(0, np.arange(len(widths)).repeat(widths)),
            shape=np.append(0, np.ones(sum(widths))),
            kinds=np.array([KINDS.index(part.kind) for piece in ordered for part in piece.parts]),
            head_start=np.array(
                [_LINE_FIRST if part.kind == "line" else 1 for piece in ordered for part in piece.parts]
            ),
            n_levels=n_levels,
        )
        return Structure(ordered, design)

    def flat_beyond(self, low: np.ndarray, high: np.ndarray, encoder: Encoder) -> Design:
        """Knots come from all rows. This design keeps curves flat past a fold's own range, as a saved model would."""
        bases: list[np.ndarray | int] = [1]
        for piece in self.pieces:
            nearest = [
                _within(axis, low[encoder.places[axis.column]], high[encoder.places[axis.column]])
                for axis in piece.axes
            ]
            cells = nearest[0] if len(nearest) == 1 else (nearest[0][:, None] * len(nearest[1]) + nearest[1]).ravel()
            parts = (p if p.kind == "line" or p.basis is None else Part(p.kind, p.basis[cells]) for p in piece.parts)
            bases.append(Piece(piece.axes, tuple(parts)).basis)
        return replace(self.design, bases=bases)

    @property
    def n_bytes(self) -> float:
        """About what one fit holds."""
        return 100.0 * min(self.design.n_weights - self.design.n_levels, MAX_SIDE) ** 2

    def by_piece(self, of_groups: np.ndarray) -> list[np.ndarray]:
        return np.split(of_groups, np.cumsum([len(piece.parts) for piece in self.pieces])[:-1])


def _within(axis: Axis, low: float, high: float) -> np.ndarray:
    """For each cell, the nearest that rows from `low` to `high` touch."""
    if not (isinstance(axis, Knots) and low <= high):
        return np.arange(axis.size)
    first, last = np.searchsorted(axis.knots, low, "right") - 1, np.searchsorted(axis.knots, high, "left")
    return np.arange(axis.size).clip(first, last)

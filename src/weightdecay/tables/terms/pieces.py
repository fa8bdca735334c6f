"""The terms of a model that is being fitted, as a design for the engine."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from weightdecay.base.devices import Array
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.rows import MAX_SIDE
from weightdecay.tables.columns.axes import EveryLevel
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.term import Axes, Locator, size_of

KINDS = ("line", "curve", "season", "detail", "levels", "missing", "pair")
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
    def of(encoder: Encoder, pieces: Sequence[Piece]) -> "Structure":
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
            n_levels=n_levels,
        )
        return Structure(ordered, design)

    @property
    def n_bytes(self) -> float:
        """About what one fit holds."""
        return 100.0 * min(self.design.n_weights - self.design.n_levels, MAX_SIDE) ** 2

    def by_piece(self, of_groups: np.ndarray) -> list[np.ndarray]:
        return np.split(of_groups, np.cumsum([len(piece.parts) for piece in self.pieces])[:-1])

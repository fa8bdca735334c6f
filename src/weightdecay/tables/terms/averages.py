"""What each column of a pair does on average, which is shown with that column and not with the pair.

A pair's table is split into f(a, b) = g(a) + h(b) + rest(a, b), with the smallest rest over the rows. The sum of all
terms stays as it was. Otherwise a column whose effect a pair has taken up would seem to do nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from weightdecay.tables.columns.axes import Axis, Cells, Cycle, Gap, Knots
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.term import Locator, size_of
from weightdecay.tables.terms.pieces import Piece

_STEADYING = 0.002  # of the rows; columns that move together could otherwise get large parts that cancel


@dataclass(frozen=True, eq=False)
class Transfer:
    """The table of the piece `target` gains spread @ part @ the table of the piece `pair`."""

    pair: int
    target: int
    part: np.ndarray  # (cells of one of the pair's axes, the pair's cells)
    spread: np.ndarray | sparse.csr_array  # (the target's cells, cells of that axis)


def transfers(pieces: Sequence[Piece], encoder: Encoder, locate: Locator) -> Iterator[Transfer]:
    singles = {_subject(piece.axes[0]): index for index, piece in enumerate(pieces) if len(piece.axes) == 1}
    for pair, piece in enumerate(pieces):
        places = np.indices([axis.size for axis in piece.axes])
        sides = [
            (axis, np.eye(axis.size)[place.ravel()])
            for axis, place in zip(piece.axes, places, strict=True)
            if len(piece.axes) == 2 and _subject(axis) in singles
        ]
        if not sides:
            continue
        rows = _as_matrix(locate(piece.axes), size_of(piece.axes))
        both = np.hstack([spread for _, spread in sides])
        weighted = both.T @ (rows.T @ rows).toarray() / rows.shape[0]
        parts = np.linalg.solve(weighted @ both + _STEADYING * np.eye(both.shape[1]), weighted)
        for (axis, spread), part in zip(sides, np.split(parts, [sides[0][0].size]), strict=False):
            single, column = singles[_subject(axis)], encoder.columns[encoder.places[axis.column]]
            cells = axis.cells(_points(pieces[single].axes[0]), column)
            yield Transfer(pair, single, part, _as_matrix(cells, axis.size))
            yield Transfer(pair, pair, part, -spread)


def _subject(axis: Axis) -> tuple[str, bool, float]:
    return axis.column, isinstance(axis, Gap), axis.period if isinstance(axis, Cycle) else 0


def _points(axis: Axis) -> np.ndarray:
    """A value of the column for each cell."""
    if isinstance(axis, Cycle):
        return np.linspace(0, axis.period, axis.size)
    return np.array(axis.knots) if isinstance(axis, Knots) else np.arange(axis.size, dtype=np.float64)


def _as_matrix(cells: Cells, n_cells: int) -> sparse.csr_array:
    touched, n_rows = cells.touched.shape
    starts = np.arange(n_rows + 1) * touched
    return sparse.csr_array((cells.share.T.ravel(), cells.touched.T.ravel(), starts), (n_rows, n_cells))

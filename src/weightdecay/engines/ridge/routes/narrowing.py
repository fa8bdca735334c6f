"""The careful route on wide data: rotate the columns into few, and factorize those."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from weightdecay.base.devices import is_sparse
from weightdecay.base.machine import require_memory
from weightdecay.data.arrays import slices
from weightdecay.data.scaling import column_squares
from weightdecay.engines.ridge.routes import careful
from weightdecay.engines.ridge.routes.route import Problem
from weightdecay.engines.ridge.spectrum import Spectrum

_OCTAVES_PER_GROUP = 8  # columns within this many doublings of each other may be mixed by a rotation
_PANEL = 64
_SPARSE_PIECE = 8  # columns per row that are made dense at once

Expand = Callable[[np.ndarray], np.ndarray]


def solve(problem: Problem) -> Spectrum:
    (_, columns), options = problem.wide, problem.data.options
    chunk, scaling = columns.chunk, replace(columns.scaling, near_zero=False)
    (n_rows, width), sparse = chunk.X.shape, is_sparse(chunk.X)
    require_memory(8 * n_rows * (width * (0.5 if sparse else 2.5) + 30 * n_rows), "The careful route on data this wide")
    A, sizes, expand = _narrowed(columns.dense, columns.norms, n_rows, _SPARSE_PIECE * n_rows if sparse else None)
    root = np.ones(n_rows) if chunk.weights is None else np.sqrt(chunk.weights)
    factors = careful.factorize(
        root[:, None] * A,
        root[:, None] * columns.Y,
        root if options.fit_intercept else None,
        careful.rank_tolerance(n_rows, min(width, 4096)),
        sizes,
    )

    def basis(matrix: np.ndarray) -> np.ndarray:
        return expand(factors.basis @ matrix) / scaling.scale[:, None]

    return Spectrum(scaling, factors.s, factors.z, column_squares(factors.hat.null_z), basis, hat=factors.hat)


def _narrowed(
    read: Callable[[np.ndarray], np.ndarray], norms: np.ndarray, n_rows: int, piece: int | None
) -> tuple[np.ndarray, np.ndarray, Expand]:
    """Fewer columns with the same kernel, their sizes, and the map from their coefficients to the features'.

    The penalty doesn't see a rotation, so each group of columns of like size is rotated into n columns.
    With a `piece` size, only that many columns are dense at once, and their rotation is found again when needed.
    """
    live = np.flatnonzero(norms)
    level = np.log2(norms.max(initial=0) / norms[live]) // _OCTAVES_PER_GROUP
    groups = [live[level == value] for value in np.unique(level)]
    pieces = [group[part] for group in groups for part in slices(len(group), piece or len(group))]
    blocks, sizes, rotations = [np.zeros((n_rows, 0))], [np.zeros(0)], []
    for members in pieces:
        if len(members) <= 2 * n_rows:
            block, size, rotation = read(members), norms[members], None
        else:
            rotation = _rotation(read(members))
            block, size = (
                np.triu(rotation[0][:n_rows]).T,
                np.full(n_rows, np.linalg.norm(norms[members]) / n_rows**0.5),
            )
        blocks.append(block)
        sizes.append(size)
        rotations.append(None if piece else rotation)

    def expand(narrow: np.ndarray) -> np.ndarray:
        from scipy.linalg import lapack

        full, start = np.zeros((len(norms), narrow.shape[1])), 0
        for members, size, rotation in zip(pieces, sizes[1:], rotations, strict=True):
            part = np.zeros((len(members), narrow.shape[1]), order="F")
            part[: len(size)] = narrow[start : start + len(size)]
            if len(size) < len(members) and part.size:
                part, _ = lapack.dgemqrt(*(rotation or _rotation(read(members))), part, overwrite_c=True)
            full[members], start = part, start + len(size)
        return full

    A, all_sizes = np.hstack(blocks), np.concatenate(sizes)
    if piece is None:
        return A, all_sizes, expand
    narrower, all_sizes, first = _narrowed(lambda members: A[:, members], all_sizes, n_rows, None)
    return narrower, all_sizes, lambda narrow: expand(first(narrow))


def _rotation(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.linalg import lapack

    return lapack.dgeqrt(min(_PANEL, len(block)), block.T, overwrite_a=True)[:2]

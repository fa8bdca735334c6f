"""At least as many features as rows: factorize the n × n kernel, or carefully, the rotated columns."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.core.arrays import slices
from weightdecay.core.backend import eigh, is_sparse
from weightdecay.core.checks import require_memory
from weightdecay.core.scaling import column_squares, shares
from weightdecay.exact import careful
from weightdecay.exact.columns import Columns
from weightdecay.exact.spectrum import EPSILON, TOLERANCE, Frame, Hat, Options, Spectrum

_OCTAVES_PER_GROUP = 8  # columns within this many doublings of each other may be mixed by a rotation
_PANEL = 64
_SPARSE_PIECE = 8  # columns per row that are made dense at once

Expand = Callable[[np.ndarray], np.ndarray]


def from_kernel(
    kernel: np.ndarray,
    Y: np.ndarray,
    weights: np.ndarray | None,
    frame: Frame,
    options: Options,
    least_alpha: float,
    device: Any,
    is_null: Callable[[np.ndarray], bool],
) -> Spectrum | None:
    """The fast route, or None where the gate forbids it. The basis multiplies kernel rows, not features.

    Repeated rows give eigenvalues of zero. `is_null` confirms on the data that they are truly so.
    """
    n_rows = len(kernel)
    share = shares(n_rows, weights)
    root = np.sqrt(share * frame.weight)
    size = 0.0
    if options.fit_intercept:
        means = kernel @ share
        size = frame.weight * abs(means @ share)  # what centring cancels still counts towards the rounding
        means -= (means @ share) / 2
        # Giving the intercept a negative eigenvalue keeps it apart from every direction of the data.
        means += kernel.diagonal() @ share / (2 * n_rows) or 1.0
        kernel = kernel - means[:, None]
        kernel -= means
    if weights is not None:
        kernel = kernel * root[:, None] * root
    s, U = eigh(kernel, device)
    noise = EPSILON * max(s[-1], -s[0], size)
    s, U = s[int(options.fit_intercept) :], U[:, int(options.fit_intercept) :]
    if len(s) == 0 or s[-1] <= noise:
        return None
    if options.fit_intercept and weights is not None:  # a heavy row's entries of U are small, but err like the rest
        noise /= np.sqrt(np.vecdot(U, U).min()) + EPSILON

    n_null = 0
    if not noise < TOLERANCE * (s[0] + least_alpha):
        n_null = int(s.searchsorted(100 * noise))
        if not (0 < n_null < len(s) and noise < TOLERANCE * s[n_null] and is_null(root[:, None] * U[:, :n_null])):
            return None
    z = U.T @ (root[:, None] * Y)
    s = np.maximum(s[n_null:], noise)
    hat = Hat(U[:, n_null:], U[:, :n_null], z[:n_null], 100 * noise / s[0])

    def basis(matrix: np.ndarray) -> np.ndarray:
        return root[:, None] * (hat.U @ (matrix / s[:, None]))

    return Spectrum(frame, s, z[n_null:], column_squares(hat.null_z), basis, noise, hat)


def annihilates(columns: Columns, vectors: np.ndarray) -> bool:
    """Whether every feature, however small, is orthogonal to the vectors but for rounding."""
    limit = 16 * careful.rank_tolerance(*columns.chunk.X.shape) * columns.norms
    mixtures = np.random.default_rng(0).standard_normal((vectors.shape[1], min(vectors.shape[1], 4)))
    products = columns.transposed_product(vectors @ (mixtures / np.linalg.norm(mixtures, axis=0)))
    return bool((np.abs(products) <= limit[:, None]).all())


def from_columns(kernel: np.ndarray, columns: Columns, options: Options, least_alpha: float) -> Spectrum | None:
    """The fast route, with a basis that gives coefficients."""
    is_null = partial(annihilates, columns)
    weights, frame = columns.chunk.weights, columns.frame
    dual = from_kernel(kernel, columns.Y, weights, frame, options, least_alpha, columns.device, is_null)
    if dual is None:
        return None
    of_rows = dual.basis
    assert callable(of_rows)
    return replace(dual, basis=lambda matrix: columns.transposed_product(of_rows(matrix)) / frame.scale[:, None])


def carefully(columns: Columns, options: Options) -> Spectrum:
    chunk, frame = columns.chunk, replace(columns.frame, near_zero=False)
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
        return expand(factors.basis @ matrix) / frame.scale[:, None]

    return Spectrum(frame, factors.s, factors.z, column_squares(factors.hat.null_z), basis, hat=factors.hat)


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

"""Wide data in which a few columns dwarf the rest, such as a timestamp beside genes.

Let B be those columns and K the kernel of the others. In K + BBᵀ rounding would erase K, so the two are never
added. The leading eigenvectors U span B + E, with E = K·U·(BᵀU)⁻¹, which a few rounds of substitution find. At
right angles to them B equals -E, so the other eigenvectors are those of K + EEᵀ there, and the fast route
can find them.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from weightdecay.data.wide import Columns, row_products
from weightdecay.engines.ridge.kernel import Kernel
from weightdecay.engines.ridge.routes import careful
from weightdecay.engines.ridge.routes.eigen import annihilates, dual_spectrum
from weightdecay.engines.ridge.routes.route import DeclinedError, Problem
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Spectrum

_GAP = 30  # the least dominant column's squares, over all the others'
_MOST, _ROWS_EACH = 100, 4
_SPREAD = 1e4  # allowed for between the others' mean eigenvalue and their least
_WORST_CONDITION = 1e4  # of the dominant columns, at equal size
_LEAST_ROOM = 1e-4  # a row with less outside U, such as one with a huge cell, needs the careful route
_ROUNDS = 15


def dominant_columns(columns: Columns, least_alpha: float) -> np.ndarray:
    """Those that would make the fast route fail its gate, if there are few."""
    n_rows, squares = len(columns.chunk), columns.norms**2
    if EPSILON * _SPREAD * squares.max() < TOLERANCE * (np.median(squares) + least_alpha):
        return np.arange(0)
    order = np.argsort(-squares, kind="stable")
    others = squares[order[::-1]].cumsum()[::-1][1 : min(_MOST, n_rows // _ROWS_EACH) + 1]
    (cuts,) = np.nonzero((squares[order[: len(others)]] > _GAP * others) & (others > 0))
    if len(cuts) and EPSILON * _SPREAD * squares.max() > TOLERANCE * (others[cuts[-1]] / n_rows + least_alpha):
        return order[: cuts[-1] + 1]
    return np.arange(0)


def solve(problem: Problem) -> Spectrum:
    (_, columns), options = problem.wide, problem.data.options
    least_alpha = problem.least_alpha(columns.scaling.weight)
    dominant = dominant_columns(columns, least_alpha)
    if len(dominant) == 0:
        raise DeclinedError("no few columns dwarf the rest")
    chunk, scaling, sizes = columns.chunk, replace(columns.scaling, near_zero=False), columns.norms[dominant]
    scale = scaling.scale.copy()
    scale[dominant] = np.inf
    matrix, rest = row_products(chunk, replace(options, standardize=True, scale=scale), columns.device)
    kernel = Kernel.of(matrix, columns.Y, chunk.weights, scaling, options)
    B = kernel.root_weights[:, None] * columns.dense(dominant)
    U, KU, E = _leading(B / sizes, sizes, kernel.matrix)
    room = (1 - np.vecdot(U, U) - kernel.n_dropped * kernel.root_weights**2 / scaling.weight).min()
    if room < _LEAST_ROOM:
        raise DeclinedError("a row lies almost wholly in the dominant columns")

    inner, outside = U.T @ KU, E - U @ (U.T @ E)
    half = KU - U @ (inner - kernel.mean_eigenvalue * np.eye(len(inner))) / 2
    matrix = np.hstack([outside, -U, -half]) @ np.hstack([outside, half, U]).T
    matrix += kernel.matrix
    cancelled = max(kernel.cancelled, float(np.linalg.norm(KU)))
    others = replace(
        kernel, matrix=matrix, n_dropped=kernel.n_dropped + len(dominant), cancelled=cancelled, least_outside=room
    )
    small = dual_spectrum(others, least_alpha, columns.device, partial(annihilates, columns))

    values, vectors = np.linalg.eigh(inner)
    within = np.hstack([U.T @ B, vectors * np.sqrt(np.maximum(values, 0))])
    large = careful.factorize(within, U.T @ kernel.Y, None, EPSILON)
    assert small.hat is not None
    hat = replace(small.hat, U=np.hstack([U @ large.hat.U, small.hat.U]))
    s, count = np.concatenate([large.s, small.s]), len(dominant)

    def basis(mixture: np.ndarray) -> np.ndarray:
        assert small.hat is not None
        along_small = small.hat.U @ (mixture[count:] / small.s[:, None])
        along_large = hat.U[:, :count] @ (mixture[:count] / large.s[:, None])
        coefficients = rest.coefficients(kernel.root_weights[:, None] * (along_small + along_large))
        own = large.basis[:count] @ mixture[:count] - E.T @ along_small
        coefficients[dominant] = own / scaling.scale[dominant, None]
        return coefficients

    return Spectrum(scaling, s, np.vstack([large.z, small.z]), small.floor, basis, hat=hat)


def _leading(unit: np.ndarray, sizes: np.ndarray, K: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """U, K·U and E, for the dominant columns unit·sizes."""
    if np.linalg.cond(unit) > _WORST_CONDITION:
        raise DeclinedError("the dominant columns are nearly dependent")
    E = np.zeros_like(unit)
    for _ in range(_ROUNDS):
        U = np.linalg.qr(unit + E / sizes)[0]
        KU = K @ U
        previous, E = E, np.linalg.solve(U.T @ unit, KU.T).T / sizes
        if np.abs((E - previous) / sizes).max() <= EPSILON * len(unit) ** -0.5:
            return U, KU, E
    raise DeclinedError("the dominant directions do not settle")

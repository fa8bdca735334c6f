"""Wide data in which some rows nearly repeat, or nearly follow from others.

The kernel's few smallest eigenvalues are then lost in its rounding, though the space of their vectors is not. So those
vectors are multiplied by the data D itself, and the singular values of B = Dᵀ·U, which squares nothing, replace them.
"""

from dataclasses import replace

import numpy as np

from weightdecay.data.scaling import column_squares
from weightdecay.engines.ridge.routes.careful import rank_tolerance
from weightdecay.engines.ridge.routes.route import DeclinedError, Problem
from weightdecay.engines.ridge.spectrum import EPSILON, Hat, Spectrum

_SURE = 1e-4  # of the largest eigenvalue; those above it have twelve digits
_MOST = 0.25  # of the directions
_EVEN = (
    100  # the columns' sizes, and the rows' weights, must lie within this factor. Rounding is relative to the largest
)
_CLEAR = 100  # times the tolerance; a singular value between that and a tenth of it may or may not be zero


def solve(problem: Problem) -> Spectrum:
    kernel, columns = problem.wide
    norms, roots = columns.norms[columns.norms > 0], kernel.root_weights[:, None]
    if len(norms) == 0 or norms.max() > _EVEN * norms.min() or roots.max() ** 2 > _EVEN * roots.min() ** 2:
        raise DeclinedError("the columns or the weights differ too much in size")
    s, U = kernel.eigen(columns.device)
    if len(s) == 0 or kernel.noise(s[-1]) > _EVEN * EPSILON * s[-1]:
        raise DeclinedError("centring has cost the kernel too many digits")
    count = int(s.searchsorted(_SURE * s[-1]))
    if not 0 < count <= _MOST * len(s):
        raise DeclinedError("the small eigenvalues are not few")
    small, large, s_large = U[:, :count], U[:, count:], s[count:]

    # Rounding has left a little of the large directions in the small ones, and D magnifies it. Take it out.
    B = columns.transposed_product(roots * small)
    mixed = large.T @ (roots * columns.product(B)) / s_large[:, None]
    B -= columns.transposed_product(roots * (large @ mixed))
    small, large = small - large @ mixed, large + small @ mixed.T
    right, singular, rotation = np.linalg.svd(B, full_matrices=False)
    small = small @ rotation.T

    tolerance = rank_tolerance(len(U), min(len(B), 4096))
    relative = singular / s[-1] ** 0.5
    rank = int((relative > _CLEAR * tolerance).sum())
    if rank < count and relative[rank] > tolerance / 10:
        raise DeclinedError("a direction is too close to rounding to tell")
    null = small[:, rank:]
    hat = Hat(np.hstack([small[:, :rank], large]), null, null.T @ kernel.Y, 100 * tolerance)
    of_small = right[:, :rank] / singular[:rank] / columns.scaling.scale[:, None]

    def basis(mixtures: np.ndarray) -> np.ndarray:
        of_large = columns.coefficients(roots * (large @ (mixtures[rank:] / s_large[:, None])))
        return of_large + of_small @ mixtures[:rank]

    values, scaling = np.concatenate([singular[:rank] ** 2, s_large]), replace(columns.scaling, near_zero=False)
    return Spectrum(scaling, values, hat.U.T @ kernel.Y, column_squares(hat.null_z), basis, hat=hat)

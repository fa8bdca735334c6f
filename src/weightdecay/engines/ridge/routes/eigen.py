"""The fast route for wide data: one eigendecomposition K = U·diag(s)·Uᵀ of the kernel."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.data.scaling import column_squares
from weightdecay.data.wide import Columns
from weightdecay.engines.ridge.kernel import Kernel
from weightdecay.engines.ridge.routes.careful import rank_tolerance
from weightdecay.engines.ridge.routes.route import DeclinedError, Problem
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Hat, Spectrum

_MAY_BE_ZERO = 100  # times the noise
_PROBES = 4


def solve(problem: Problem) -> Spectrum:
    kernel, columns = problem.wide
    least_alpha = problem.least_alpha(columns.scaling.weight)
    dual = dual_spectrum(kernel, least_alpha, columns.device, partial(annihilates, columns))
    row_weights = dual.basis
    assert callable(row_weights)
    return replace(dual, basis=lambda mixtures: columns.coefficients(row_weights(mixtures)))


def dual_spectrum(kernel: Kernel, least_alpha: float, device: Any, is_null: Callable[[np.ndarray], bool]) -> Spectrum:
    """A spectrum whose basis gives weights on the rows, not coefficients.

    The fit's relative error is about noise/(s_min + α). If that is too large, the smallest eigenvalues may be true
    zeros, as repeated rows give. `is_null` confirms that on the data, and then they can be left out.
    """
    s, U = kernel.eigen(device)
    if len(s) == 0 or s[-1] <= EPSILON * max(kernel.mean_eigenvalue, kernel.cancelled):
        raise DeclinedError("the kernel is nothing but rounding")
    noise, root_weights = kernel.noise(s[-1]), kernel.root_weights[:, None]

    n_null = 0
    if not noise < TOLERANCE * (s[0] + least_alpha):
        n_null = int(s.searchsorted(_MAY_BE_ZERO * noise))
        if not (0 < n_null < len(s) and noise < TOLERANCE * s[n_null]):
            raise DeclinedError("the kernel is too ill-conditioned for the weakest decay")
        if not is_null(root_weights * U[:, :n_null]):
            raise DeclinedError("the kernel's smallest eigenvalues are lost in rounding, and are not zero")

    z = U.T @ kernel.Y
    s = np.maximum(s[n_null:], noise)
    hat = Hat(U=U[:, n_null:], null=U[:, :n_null], null_z=z[:n_null], noise=_MAY_BE_ZERO * noise / s[0])

    def row_weights(mixtures: np.ndarray) -> np.ndarray:
        return root_weights * (hat.U @ (mixtures / s[:, None]))

    return Spectrum(kernel.scaling, s, z[n_null:], column_squares(hat.null_z), row_weights, noise=noise, hat=hat)


def annihilates(columns: Columns, vectors: np.ndarray) -> bool:
    """Whether every feature, however small, is orthogonal to the vectors but for rounding.

    A few random mixtures of the vectors stand in for all of them.
    """
    n_vectors = vectors.shape[1]
    mixtures = np.random.default_rng(0).standard_normal((n_vectors, min(n_vectors, _PROBES)))
    mixtures /= np.linalg.norm(mixtures, axis=0)
    products = columns.transposed_product(vectors @ mixtures)
    rounding = 16 * rank_tolerance(*columns.chunk.X.shape) * columns.norms
    return bool((np.abs(products) <= rounding[:, None]).all())

"""At least as many features as rows: the fast route factorizes the n × n kernel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.devices import eigh
from weightdecay.data.arrays import Layout
from weightdecay.data.scaling import column_squares, shares
from weightdecay.engines.ridge import careful
from weightdecay.engines.ridge.columns import Columns
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Frame, Hat, Options, Path, Spectrum

_FEWEST_ROWS, _ROWS_PER_MODEL = 1000, 2  # with fewer, an eigendecomposition is the cheaper


@dataclass(frozen=True, eq=False)
class Kernel:
    """Centred and weighted. The intercept has the eigenvalue -`usual`, which keeps it apart from the data's."""

    matrix: np.ndarray
    Y: np.ndarray  # centred and weighted
    root: np.ndarray  # of each row's weight
    frame: Frame
    n_apart: int  # directions with that eigenvalue
    usual: float
    cancelled: float  # what centring cancels still counts towards the rounding
    room: float  # the least share of any row that lies outside those directions

    @staticmethod
    def of(matrix: np.ndarray, Y: np.ndarray, weights: np.ndarray | None, frame: Frame, options: Options) -> "Kernel":
        share = shares(len(matrix), weights)
        root = np.sqrt(share * frame.weight)
        usual = matrix.diagonal() @ share * frame.weight / len(matrix) or 1.0
        cancelled, room = 0.0, 1.0
        if options.fit_intercept:
            means = matrix @ share
            cancelled, room = frame.weight * abs(means @ share), 1.0 if weights is None else np.sort(share)[:-1].sum()
            means += (usual / frame.weight - means @ share) / 2
            matrix = matrix - means[:, None]
            matrix -= means
        if weights is not None:
            matrix = matrix * root[:, None] * root
        return Kernel(matrix, root[:, None] * Y, root, frame, int(options.fit_intercept), usual, cancelled, room)

    def noise(self, largest: float) -> float:
        """How far rounding can move an eigenvalue. A heavy row's entries are small, but err like the rest."""
        return EPSILON * max(largest, self.usual, self.cancelled) / (self.room**0.5 + EPSILON)

    def spectrum(self, least_alpha: float, device: Any, is_null: Callable[[np.ndarray], bool]) -> Spectrum | None:
        """None where the gate forbids it. The basis multiplies kernel rows, not features.

        Repeated rows give eigenvalues of zero. `is_null` confirms on the data that they are truly so.
        """
        s, U = eigh(self.matrix, device)
        s, U, root = s[self.n_apart :], U[:, self.n_apart :], self.root[:, None]
        if len(s) == 0 or s[-1] <= EPSILON * max(self.usual, self.cancelled):
            return None
        noise, n_null = self.noise(s[-1]), 0
        if not noise < TOLERANCE * (s[0] + least_alpha):
            n_null = int(s.searchsorted(100 * noise))
            if not (0 < n_null < len(s) and noise < TOLERANCE * s[n_null] and is_null(root * U[:, :n_null])):
                return None
        z = U.T @ self.Y
        s = np.maximum(s[n_null:], noise)
        hat = Hat(U[:, n_null:], U[:, :n_null], z[:n_null], 100 * noise / s[0])

        def basis(matrix: np.ndarray) -> np.ndarray:
            return root * (hat.U @ (matrix / s[:, None]))

        return Spectrum(self.frame, s, z[n_null:], column_squares(hat.null_z), basis, noise, hat)

    def path(self, alphas: np.ndarray, layout: Layout, convert: Callable[[np.ndarray], np.ndarray]) -> Path | None:
        """As `spectrum`'s path, or None where that should be asked instead. `convert` takes weights on kernel rows.

        A fold needs no eigenvectors. Once the kernel is tridiagonal, which is a third of the work of
        finding them, each strength costs O(n).
        """
        n_rows, n_targets = self.Y.shape
        if n_rows < max(_FEWEST_ROWS, _ROWS_PER_MODEL * n_targets * len(alphas)):
            return None
        from scipy.linalg import blas, eigvalsh_tridiagonal, lapack

        # The intercept's eigenvalue turns positive. The centred targets have no part in it.
        matrix = blas.dsyr(2 * self.n_apart * self.usual / self.frame.weight, self.root, lower=True, a=self.matrix.T)
        work = int(lapack.dsytrd_lwork(n_rows, lower=True)[0])
        reflectors, diagonal, beside, factors, _ = lapack.dsytrd(matrix, lower=True, lwork=work, overwrite_a=True)
        least, largest = (
            eigvalsh_tridiagonal(diagonal, beside, "i", (end, end), check_finite=False)[0] for end in (0, n_rows - 1)
        )
        if not self.noise(largest) < TOLERANCE * (least + alphas[0]):
            return None
        reflectors = np.asfortranarray(reflectors[1:, :-1])

        def rotated(values: np.ndarray, way: str) -> np.ndarray:
            below, _, _ = lapack.dormqr("L", way, reflectors, factors, values[1:], 64 * (values.shape[1] + 65))
            return np.vstack([values[:1], below])

        right = rotated(self.Y, "T")
        solved = np.stack([lapack.dptsv(diagonal + alpha, beside, right)[2] for alpha in alphas], axis=2)
        of_rows = self.root[:, None] * rotated(solved.reshape(n_rows, -1), "N")
        return Path.spanned(layout, self.frame, convert(of_rows), np.eye(len(alphas), len(alphas) + 1))


def annihilates(columns: Columns, vectors: np.ndarray) -> bool:
    """Whether every feature, however small, is orthogonal to the vectors but for rounding."""
    limit = 16 * careful.rank_tolerance(*columns.chunk.X.shape) * columns.norms
    mixtures = np.random.default_rng(0).standard_normal((vectors.shape[1], min(vectors.shape[1], 4)))
    products = columns.transposed_product(vectors @ (mixtures / np.linalg.norm(mixtures, axis=0)))
    return bool((np.abs(products) <= limit[:, None]).all())


def from_columns(kernel: Kernel, columns: Columns, least_alpha: float) -> Spectrum | None:
    """The fast route, with a basis that gives coefficients."""
    dual = kernel.spectrum(least_alpha, columns.device, partial(annihilates, columns))
    if dual is None:
        return None
    of_rows = dual.basis
    assert callable(of_rows)
    return replace(dual, basis=lambda matrix: columns.coefficients(of_rows(matrix)))

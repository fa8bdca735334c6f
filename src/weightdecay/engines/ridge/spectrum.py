"""A factorized problem, and the models that it gives.

Let the centred, scaled and weighted features be U·diag(√s)·Vᵀ, and z = Uᵀy. With the total penalty
α = decay·Σw, and the gain g = s/(s + α):

    coefficients = V·(z·g/√s)     fitted values = U·(z·g)     leverages = U²·g + w/Σw
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weightdecay.base.machine import require_memory
from weightdecay.data.arrays import Layout
from weightdecay.data.scaling import Standardization
from weightdecay.results.linear import LinearPath

EPSILON = 2.0**-52
TOLERANCE = 2e-7  # on the fast route's relative error bound; results are promised to 1e-6
GRID_SIZE = 100
WORTH_COMPRESSING = 10**8  # multiply-adds with the gains


@dataclass(frozen=True, eq=False)
class Hat:
    """The whole left factor, for rows in memory. U and `null` span everything but the intercept."""

    U: np.ndarray  # (n, r)
    null: np.ndarray  # (n, n - 1 - r)
    null_z: np.ndarray  # nullᵀy
    noise: float  # entries of `null` this small are zero but for rounding


@dataclass(frozen=True, eq=False)
class RidgePath(LinearPath):
    """The coefficients of strength a and target t are basis @ (z[:, t] * gain[:, a])."""

    scaling: Standardization
    basis: np.ndarray  # (p, k)
    z: np.ndarray  # (k, T)
    gain: np.ndarray  # (k, A)

    def parameters(self, index: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        coef = (self.z[:, targets] * self.gain[:, index]).T @ self.basis.T
        return coef, self.scaling.y.mean[targets] - coef @ self.scaling.x.mean

    @staticmethod
    def spanned(layout: Layout, scaling: Standardization, basis: np.ndarray, curves: np.ndarray) -> RidgePath:
        """Each target in turn has K columns of `basis`, which `curves` (K, A) mix into its models."""
        n_targets = len(scaling.y.origin)
        of_target = np.eye(n_targets).repeat(len(curves), axis=0)
        return RidgePath(layout, scaling.scale, scaling, basis, of_target, np.tile(curves, (n_targets, 1)))


@dataclass(frozen=True, eq=False)
class Spectrum:
    scaling: Standardization
    s: np.ndarray  # (r,), positive
    z: np.ndarray  # (r, T)
    floor: np.ndarray  # (T,): the squared residuals that are left at α = 0
    basis: np.ndarray | Callable[[np.ndarray], np.ndarray]  # V/√s in the input's units, or a product with it
    noise: float | None = None  # how far rounding can move an eigenvalue, where only the largest are sure
    hat: Hat | None = None  # from the wide routes, whose rows are in memory

    def error(self, alpha: float) -> float:
        """A bound on the relative error of a fast route's fit, with a penalty of at least `alpha`."""
        assert self.noise is not None
        return self.noise / (self.s.min() + alpha) if len(self.s) else 0.0

    def gain(self, alphas: np.ndarray) -> np.ndarray:
        return self.s[:, None] / (self.s[:, None] + alphas)

    @cached_property
    def _z_squares(self) -> np.ndarray:
        return self.z**2

    def squared_norms(self, alphas: np.ndarray) -> np.ndarray:
        """Of the penalised coefficients, (T, A)."""
        return self._z_squares.T @ (self.gain(alphas) / (self.s[:, None] + alphas))

    def residual_squares(self, alphas: np.ndarray) -> np.ndarray:
        """On the training rows, (T, A)."""
        return self.floor[:, None] + self._z_squares.T @ (alphas / (self.s[:, None] + alphas)) ** 2

    def automatic_decays(self) -> np.ndarray:
        low, high = (self.s.min(), self.s.max()) if len(self.s) else (self.scaling.weight,) * 2
        exponents = np.linspace(np.log(low / 1000), np.log(high * 1000), GRID_SIZE)
        return np.concatenate([[0.0], np.exp(exponents) / self.scaling.weight])

    def path(self, alphas: np.ndarray, layout: Layout) -> RidgePath:
        """Models for `alphas`, then one more with no coefficients at all, which serves as the baseline."""
        scaling, z, gain = self.scaling, self.z, self.gain(np.append(alphas, np.inf))
        if not callable(self.basis):
            return RidgePath(layout, scaling.scale, scaling, self.basis, z, gain)
        rank, n_targets = z.shape
        narrow, curves = gain, np.eye(gain.shape[1])
        if self.noise is not None and len(scaling.scale) * gain.size > WORTH_COMPRESSING:
            narrow, curves = few_curves(gain)
        count = n_targets * len(curves)
        require_memory(16 * len(scaling.scale) * min(rank, count), "Holding the coefficients")
        if rank <= count:
            return RidgePath(layout, scaling.scale, scaling, self.basis(np.eye(rank)), z, gain)
        # The models span fewer directions than the data, so those become the basis.
        return RidgePath.spanned(
            layout, scaling, self.basis((z[:, :, None] * narrow[:, None]).reshape(rank, count)), curves
        )


def few_curves(gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factors (k, K) and (K, A) of the gains. These are smooth in the strength, so a small K is exact to rounding."""
    sizes = np.abs(gain).max(axis=0)
    shapes = gain / np.where(sizes > 0, sizes, 1)
    _, singular, curves = np.linalg.svd(np.linalg.qr(shapes, mode="r"), full_matrices=False)
    curves = curves[singular >= 4 * EPSILON * singular[0]]
    return shapes @ curves.T, curves * sizes

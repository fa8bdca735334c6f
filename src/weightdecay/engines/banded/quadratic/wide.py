"""The problem from products of rows, for more weights than rows.

Let A be the rows times √c, less their weighted mean, and over the root of each weight's shape. With K_g = A_g·A_gᵀ for
group g, the residuals are K⁻¹z for K = I + Σ K_g/strength_g, and the weights follow from them.
"""

from copy import copy
from functools import cached_property

import numpy as np

from weightdecay.base.machine import has_memory
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.quadratic.cholesky import Cholesky
from weightdecay.engines.banded.quadratic.problem import Optimum, Quadratic, Working

_LARGE_GROUP = 64  # weights, on average; it is then quicker to keep each K_g than to go back to the columns


class Wide(Quadratic):
    def __init__(self, design: Design, Z: np.ndarray, working: Working) -> None:
        c, pull = working
        self.design, self.totals, self.diagonal = design, c @ Z, np.einsum("i,ij,ij->j", c, Z, Z)
        root = np.sqrt(c)
        z = np.divide(pull, root, out=np.zeros_like(pull), where=root > 0)
        self.squares = np.vecdot(z, z)
        self._per_weight = 1 / self.totals[0] if self.totals[0] else 0.0  # 0 without an intercept
        self.means, self.mean_response = self.totals[1:] * self._per_weight, pull.sum(axis=1) * self._per_weight
        self.z = z - self.mean_response[:, None] * root
        self.scale, self.groups = design.shape[1:] ** -0.5, design.groups[1:]
        self.A = Z[:, 1:] - self.means
        self.A *= root[:, None]
        self.A *= self.scale
        self._constant = root * self._per_weight**0.5
        is_large = design.n_weights > _LARGE_GROUP * design.n_groups
        self._keeps_kernels = is_large and has_memory(32 * design.n_groups * len(Z) ** 2)

    @cached_property
    def kernels(self) -> np.ndarray:
        kernels = np.empty((self.design.n_groups, len(self.A), len(self.A)))
        for group, kernel in enumerate(kernels):
            own = self.A.compress(self.groups == group, axis=1)
            np.matmul(own, own.T, out=kernel)
        return kernels

    def theta(self, residuals: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        coef = residuals @ self.A * self.scale / strengths[..., self.groups]
        return np.column_stack([self.mean_response - coef @ self.means, coef])

    def only(self, response: int) -> Wide:
        if self._keeps_kernels:
            _ = self.kernels  # made now, so that the copies share them
        one, own = copy(self), slice(response, response + 1)
        one.z, one.squares, one.mean_response = self.z[own], self.squares[own], self.mean_response[own]
        return one

    def _optimum(self, strengths: np.ndarray, floor: float) -> Optimum:
        variances = 1 / strengths[self.groups]
        if self._keeps_kernels:
            K = np.tensordot(1 / strengths, self.kernels, 1)
        else:
            scaled = self.A * np.sqrt(variances)
            K = scaled @ scaled.T
        # Centring leaves one direction empty. No response lies along it, and filling it keeps K well conditioned.
        K += np.outer(self._constant, self._constant * K.trace() / len(K))
        K.flat[:: len(K) + 1] += max(1, floor * K.trace())
        factor = Cholesky(K)

        def solve(rows: np.ndarray) -> np.ndarray:
            """By Woodbury's identity."""
            alone = (rows[:, 1:] - rows[:, :1] * self.means) * self.scale * variances
            coef = (alone - factor.solve(alone @ self.A.T) @ self.A * variances) * self.scale
            return np.column_stack([rows[:, 0] * self._per_weight - coef @ self.means, coef])

        def dof() -> np.ndarray:
            """trace(K⁻¹K_g)/strength_g."""
            if self._keeps_kernels:
                return np.tensordot(self.kernels, factor.inverse_root @ factor.inverse_root.T) / strengths
            whitened = self.A.T @ factor.inverse_root
            return np.bincount(self.groups, np.vecdot(whitened, whitened), len(strengths)) / strengths

        residuals = factor.solve(self.z)
        return Optimum(self.theta(residuals, strengths), np.vecdot(residuals, residuals), solve, dof)

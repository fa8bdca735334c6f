"""Many responses at strengths of their own, by conjugate gradients in coordinates where M is nearly diagonal."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg import eigh

from weightdecay.base.machine import require_memory
from weightdecay.data.source import total_of
from weightdecay.engines.banded.evidence import Estimate
from weightdecay.engines.banded.quadratic.problem import Quadratic
from weightdecay.engines.banded.quadratic.tall import Tall
from weightdecay.engines.banded.quadratic.wide import Wide

_RIDGE = 1e-13  # of the trace, which keeps rounding from making K indefinite
_ROUGH, _ROUNDING = 1e-10, 1e-26  # the squared relative errors that float32 and float64 can reach
_CORRELATED = 100  # how far the residual may understate the error, where groups overlap
_MOST_STEPS = 150  # a response that needs more gets a factorization of its own


class Together(ABC):
    """Row t of x solves M(strengths[t])·x = b[t]. Strengths are (responses, groups)."""

    problem: Quadratic
    b: np.ndarray
    x: np.ndarray
    allowance: np.ndarray  # the squared residual of the equations that would match the noise

    @abstractmethod
    def times(self, x: np.ndarray, strengths: np.ndarray) -> np.ndarray: ...

    def roughly_times(self, x: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        return self.times(x, strengths)

    @abstractmethod
    def diagonal(self, strengths: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def objective(self, strengths: np.ndarray) -> np.ndarray:
        """Residual squares plus the penalty."""

    @abstractmethod
    def squares(self, strengths: np.ndarray) -> np.ndarray:
        """‖θ_g‖², as it is penalised."""

    @abstractmethod
    def theta(self, strengths: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def dof(self, strengths: np.ndarray) -> np.ndarray:
        """Of each group, roughly."""

    def solve(self, strengths: np.ndarray, tolerance: float) -> None:
        """From the last solution, until predictions are right to about `tolerance` of the noise."""
        active, scale = np.arange(len(self.x)), 1 / self.diagonal(strengths)
        whole = np.vecdot(self.b, self.b * scale)
        goal = np.maximum(tolerance**2 * self.allowance, _ROUNDING * whole)
        times = self.roughly_times if (goal >= _ROUGH * whole).all() else self.times
        residual = self.b - times(self.x, strengths)
        direction = residual * scale
        size = np.vecdot(residual, direction)
        for _ in range(_MOST_STEPS):
            if not (is_left := size > goal[active]).all():
                active, residual, direction, scale, size = (
                    each[is_left] for each in (active, residual, direction, scale, size)
                )
            if len(active) == 0:
                return
            change = times(direction, strengths[active])
            length = (size / np.vecdot(direction, change))[:, None]
            self.x[active] += length * direction
            residual -= length * change
            scaled = residual * scale
            size, before = np.vecdot(residual, scaled), size
            direction = scaled + (size / before)[:, None] * direction
        for response in active:
            self.x[response] = np.linalg.solve(self.matrix(strengths[response]), self.b[response])

    @abstractmethod
    def matrix(self, strengths: np.ndarray) -> np.ndarray:
        """M, for one response."""


class _ByWeights(Together):
    """x is the weights, in the eigenvectors of each group's own block."""

    def __init__(self, problem: Tall, pooled: Estimate) -> None:
        self.problem, design, moments = problem, problem.design, problem.moments
        self._groups, scale = design.groups[1:], design.shape[1:] ** -0.5
        per_weight = 1 / moments.H[0, 0] if moments.H[0, 0] else 0.0
        self._means, self._mean_response = moments.H[0, 1:] * per_weight, moments.b[:, 0] * per_weight
        H = moments.H[1:, 1:] - np.outer(moments.H[0, 1:], self._means)
        covariance = pooled.optima[0].solve(np.eye(design.n_weights))[1:, 1:] / scale / scale[:, None]
        self._rotation, self._spectra = np.zeros_like(H), []
        for group, strength in enumerate(pooled.strengths):
            own = np.flatnonzero(self._groups == group)
            block, units = np.ix_(own, own), scale[own, None]
            self._rotation[block] = units * np.linalg.eigh(units * H[block] * units.T)[1]
            shares = (1 - strength * np.linalg.eigvalsh(covariance[block])).clip(0, 1 - 1e-12)
            self._spectra.append(strength * shares / (1 - shares))
        self._H = self._rotation.T @ H @ self._rotation
        self.b = (moments.b[:, 1:] - moments.b[:, :1] * self._means) @ self._rotation
        self.x = pooled.theta[:, 1:] / scale**2 @ self._rotation
        self.allowance = np.maximum(pooled.optima[0].residual_squares, 0) / _CORRELATED
        self._members = (self._groups[:, None] == np.arange(design.n_groups)).astype(np.float64)

    def times(self, x: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        return x @ self._H + x * strengths.take(self._groups, axis=1)

    def diagonal(self, strengths: np.ndarray) -> np.ndarray:
        return np.maximum(self._H.diagonal(), 0) + strengths.take(self._groups, axis=1)

    def matrix(self, strengths: np.ndarray) -> np.ndarray:
        return self._H + np.diag(strengths[self._groups])

    def objective(self, strengths: np.ndarray) -> np.ndarray:
        return self.problem.squares - np.vecdot(self.x, 2 * self.b - self.times(self.x, strengths))

    def dof(self, strengths: np.ndarray) -> np.ndarray:
        """Σ s/(s + strength), where s is the group's spectrum as the others leave it at their pooled strengths."""
        return np.column_stack([1 / (s + own[:, None]) @ s for s, own in zip(self._spectra, strengths.T, strict=True)])

    def squares(self, strengths: np.ndarray) -> np.ndarray:
        return self.x**2 @ self._members

    def theta(self, strengths: np.ndarray) -> np.ndarray:
        coef = self.x @ self._rotation.T
        return np.column_stack([self._mean_response - coef @ self._means, coef])


class _ByRows(Together):
    """x is the residuals, in coordinates where the pooled K is I, and a contrast of the groups is diagonal too.

    The contrast parts directions that belong to different groups, which K's own eigenvectors would mix.
    """

    problem: Wide

    def __init__(self, problem: Wide, pooled: Estimate) -> None:
        n_groups, identity = len(pooled.strengths), np.eye(len(problem.A))
        require_memory(24 * (n_groups + 1) * identity.size, "A kernel for each group of features")
        contrast = np.linspace(1, 2, n_groups)[pooled.dof.argsort().argsort()]
        K, other = (np.tensordot(each / pooled.strengths, problem.kernels, 1) for each in (1, contrast))
        self.problem, self._basis = problem, eigh(other, K + identity + _RIDGE * K.trace() * identity)[1]
        self._kernels = self._basis.T @ np.concatenate([identity[None], problem.kernels]) @ self._basis
        self._diagonals = np.maximum(self._kernels.diagonal(axis1=1, axis2=2), 0)
        self.b = problem.z @ self._basis
        self.x = self.b.copy()
        self.allowance = np.vecdot(self.b, self.b) ** 2 / (problem.squares + 1e-300)
        self._sizes = self._diagonals.max(axis=1) + 1e-300
        self._rough_kernels = (self._kernels / self._sizes[:, None, None]).astype(np.float32)

    @staticmethod
    def _factors(strengths: np.ndarray) -> np.ndarray:
        """On each kernel, of which the first is the noise's."""
        return np.insert(1 / strengths, 0, 1, axis=-1)

    def times(self, x: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        return _mixed(x, self._kernels, self._factors(strengths))

    def roughly_times(self, x: np.ndarray, strengths: np.ndarray) -> np.ndarray:
        sizes, factors = np.abs(x).max(axis=1, keepdims=True) + 1e-300, self._factors(strengths) * self._sizes
        return sizes * _mixed((x / sizes).astype(np.float32), self._rough_kernels, factors.astype(np.float32))

    def diagonal(self, strengths: np.ndarray) -> np.ndarray:
        return self._factors(strengths) @ self._diagonals

    def matrix(self, strengths: np.ndarray) -> np.ndarray:
        return np.tensordot(self._factors(strengths), self._kernels, 1)

    def objective(self, strengths: np.ndarray) -> np.ndarray:
        return np.vecdot(self.x, self.b)

    def dof(self, strengths: np.ndarray) -> np.ndarray:
        """trace(K⁻¹K_g)/strength, with each matrix taken as its diagonal."""
        return 1 / self.diagonal(strengths) @ self._diagonals[1:].T / strengths

    def squares(self, strengths: np.ndarray) -> np.ndarray:
        return np.column_stack([np.vecdot(self.x @ K, self.x) for K in self._kernels[1:]]).clip(0) / strengths**2

    def theta(self, strengths: np.ndarray) -> np.ndarray:
        return self.problem.theta(self.x @ self._basis.T, strengths)


def _mixed(x: np.ndarray, kernels: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return total_of((x * own[:, None]) @ K for K, own in zip(kernels, factors.T, strict=True))


def together(problem: Quadratic, pooled: Estimate) -> Together:
    if isinstance(problem, Wide):
        return _ByRows(problem, pooled)
    assert isinstance(problem, Tall)
    return _ByWeights(problem, pooled)

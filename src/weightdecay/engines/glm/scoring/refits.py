"""Real fits without one row each, as far as it takes to predict that row."""

from dataclasses import dataclass, replace

import numpy as np

from weightdecay.base.devices import host
from weightdecay.data.arrays import ceil_divide, slices
from weightdecay.data.rowsets import Listed
from weightdecay.data.source import Chunk
from weightdecay.engines.glm.fitting.objective import Fits, dot, largest
from weightdecay.engines.glm.fitting.path import Paths
from weightdecay.engines.glm.optimizer.lbfgs import Optimum, Standing, minimize
from weightdecay.engines.glm.optimizer.preconditioner import Downdate, Preconditioner
from weightdecay.engines.glm.scoring.one_step import Anchors, curvature_matrices
from weightdecay.families.likelihood import Likelihood, Terms, offsets

_TOLERANCE = 0.005  # of the row's loss, before a last step that removes most of it
_PARABOLIC = 0.02  # how closely the objective must have fallen as a parabola would
_MOST_DOUBT = 100
# 1/(1 - leverage) magnifies rounding: past these, that of float32, and with the inflation that of the Hessian itself.
_SENSITIVE, _UNRESOLVED = 1e4, 1e11
_LONGEST_MOVE = 10.0  # beyond η's own size, for a start
_BATCH_CELLS = 2**17  # of θ


@dataclass(frozen=True, eq=False)
class Refitter:
    paths: Paths
    fits: Fits  # on all rows, by strength
    optimum: Optimum
    anchors: Anchors
    allowance: np.ndarray  # by strength: an error in a weighted loss that each refit can be allowed

    def __call__(self, strengths: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """η of each row `numbers[i]`, when it is left out at `strengths[i]`: (pairs, outputs)."""
        objective, (distinct, places) = self.paths.objective, np.unique(numbers, return_inverse=True)
        rows = objective.source.gather(Listed(distinct), len(distinct))
        assert rows is not None
        Z = objective.design.columns(host(rows.X).astype(np.float64, copy=False)).T
        rows = replace(rows, X=np.ascontiguousarray(Z))
        threads = objective.threads_for_fits(len(numbers))
        size = min(max(_BATCH_CELLS // objective.size, 128), ceil_divide(len(numbers), threads))

        def refit(batch: slice) -> np.ndarray:
            return self._refit(strengths[batch], rows.take(places[batch]))

        return np.concatenate(objective.side_by_side(refit, list(slices(len(numbers), size)), threads))

    def _refit(self, strengths: np.ndarray, rows: Chunk) -> np.ndarray:
        """Each fit has one of `rows`, whose features are the design's."""
        objective, anchors, theta = self.paths.objective, self.anchors, self.optimum.theta[strengths]
        weights = rows.row_weights
        nearest = anchors.mixture.argmax(axis=1)[strengths]
        at_anchor = _own_terms(objective.family, rows, self.optimum.theta[anchors.places[nearest]])
        terms = _own_terms(objective.family, rows, theta)

        # Woodbury's identity, with U = H⁻¹z, q = zᵀU and D = wℓ″.
        U = _inverse_times(anchors.inverses, nearest, rows.X)
        q = (U.reshape(len(rows), -1, rows.X.shape[1]) @ rows.X[:, :, None]).reshape(len(rows), len(U[0]), -1)
        D = curvature_matrices(at_anchor)[0] * weights[:, None, None]
        amplifier = np.linalg.inv((1 + 1e-13) * np.eye(len(U[0])) - D @ q)
        push = (weights * terms.slope[0]).T[:, :, None]
        step = (U.mT @ (amplifier @ push)).reshape(theta.shape)
        move = _sums(step, rows.X)
        longest = _LONGEST_MOVE + largest(_sums(theta, rows.X))
        step *= (longest / np.maximum(largest(move), longest))[:, None, None]

        fits = replace(self.fits[strengths], left_out=rows.numbers)
        preconditioner = Preconditioner(objective, self.paths.rough, np.arange(len(rows)), goal=1e-7)
        preconditioner.start_with(anchors.inverses[:, None], nearest, Downdate(U, amplifier @ D))
        value = self.optimum.loss[strengths] + dot(fits.penalty * theta, theta) / 2 - weights * terms.loss[0]
        reach = q @ amplifier
        rule = _Rule(
            objective.family, rows, self.allowance[strengths] / weights, reach, move, value, dot(push, move) / 2
        )
        magnification = largest(amplifier)
        rule.distrust(magnification * anchors.inflation[nearest] > _UNRESOLVED)
        return _eta(
            minimize(objective, fits, theta + step, preconditioner, rule, exact=magnification > _SENSITIVE).theta, rows
        )


class _Rule:
    """A refit is done when its own row's loss is known well enough.

    By Cauchy and Schwarz, √(reach·gain) bounds what is left of the row's move. But where the first step showed the
    objective to be no parabola, its curvature may have shrunk by exp(move), and that much more may be left.
    """

    def __init__(
        self,
        family: Likelihood,
        rows: Chunk,
        allowance: np.ndarray,
        reach: np.ndarray,
        move: np.ndarray,
        value: np.ndarray,
        expected_fall: np.ndarray,
    ) -> None:
        self._family, self._rows, self._allowance = family, rows, allowance
        self._value, self._expected_fall = value, expected_fall
        self._reach = np.einsum("fkk->f", reach) - (reach.mean(axis=(1, 2)) * len(move[0]) if len(move[0]) > 1 else 0)
        self._doubt = np.exp(np.minimum(largest(move), np.log(_MOST_DOUBT)))
        self._is_first = True

    def distrust(self, fits: np.ndarray) -> None:
        self._doubt[fits], self._expected_fall[fits] = 1e12, 0

    def __call__(self, standing: Standing) -> np.ndarray:
        if self._is_first:
            fall, self._is_first = self._value - standing.here.value, False
            self._doubt[np.abs(fall - self._expected_fall) < _PARABOLIC * self._expected_fall] = 1
        numbers = standing.numbers
        rows = self._rows if len(numbers) == len(self._rows) else self._rows.take(numbers)
        next_move = largest(_sums(host(standing.step), rows.X))
        left = np.maximum(np.sqrt(np.abs(self._reach[numbers] * standing.gain)), next_move)
        left *= np.minimum(self._doubt[numbers], np.where(standing.is_newton, _MOST_DOUBT, np.inf))
        loss, slope, curvature, _ = _own_terms(self._family, rows, host(standing.here.theta))
        error = left * (np.abs(slope[0]).max(axis=0) + 3 * left * curvature[0].max(axis=0))
        return (left < 0.5) & (error <= _TOLERANCE * loss[0] + self._allowance[numbers])


def _inverse_times(inverses: np.ndarray, chosen: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """H⁻¹z for each output: (rows, outputs, size)."""
    (n_rows, width), size = Z.shape, inverses.shape[1]
    U = np.empty((n_rows, size // width, size))
    for anchor in set(chosen.tolist()):
        users = chosen == anchor
        U[users] = (Z[users] @ inverses[anchor].reshape(-1, width, size)).transpose(1, 0, 2)
    return U


def _sums(theta: np.ndarray, Z: np.ndarray) -> np.ndarray:
    """Each fit's, on its own row: (fits, outputs)."""
    return np.vecdot(theta, Z[:, None])


def _eta(theta: np.ndarray, rows: Chunk) -> np.ndarray:
    return _sums(theta, rows.X) + np.reshape(offsets(rows.Y), (-1, 1))


def _own_terms(family: Likelihood, rows: Chunk, theta: np.ndarray) -> Terms:
    """As if of one model."""
    return family.terms(rows.Y[:, 0], _eta(theta, rows).T[None])

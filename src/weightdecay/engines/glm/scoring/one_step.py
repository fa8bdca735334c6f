"""Leave-one-out by one Newton step from the full fit (Rad and Maleki 2020), and how far to trust it.

With H the penalised Hessian, row i's influence on itself is q = zᵀH⁻¹z. If the row is left out, then

    reach = (1 - q·wℓ″)⁻¹·q        η moves by reach·wℓ′

That takes the other rows' losses for parabolas. At worst those flatten like an exponential, and a step of m then stands
for a true move of -log(1 - m): off by under m²/(2(1 - m)), and by any amount from m = 1 on. That bounds a row's risk.
"""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import Array, host, like, namespace
from weightdecay.data.arrays import slices
from weightdecay.data.source import Chunk
from weightdecay.engines.glm.fitting.census import Census
from weightdecay.engines.glm.fitting.design import Design, linear_sums
from weightdecay.engines.glm.fitting.objective import largest
from weightdecay.families.likelihood import Likelihood, Terms, offsets
from weightdecay.families.logistic import Logistic
from weightdecay.results.scorecard import Grader, Scorecard

_LEAST_SLACK = 1e-3  # of 1 - q·wℓ″; below it the step is mostly the fit's own error
_INFLUENCE_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class Anchors:
    """The strengths at which the Hessian is formed. Between them, log reach is taken as linear in log decay."""

    places: np.ndarray  # on the grid, ascending
    inverses: np.ndarray
    inflation: np.ndarray  # how much each inverse magnifies rounding
    mixture: np.ndarray  # (strengths, anchors)


@dataclass(frozen=True, eq=False)
class Suspects:
    """Rows whose step may be too far off at some strength."""

    rows: Chunk  # without their features
    eta: np.ndarray  # (strengths + 1, outputs, rows)
    risk: np.ndarray  # (strengths, rows): the most that the row's weighted loss may be off


@dataclass(frozen=True, eq=False)
class OneStep:
    design: Design
    theta: np.ndarray
    anchors: Anchors
    census: Census
    grader: Grader[Likelihood]
    harmless: np.ndarray  # for each strength, a risk that every unit of weight can be allowed
    quick: np.ndarray | None = None  # Z in float32, if that is accurate enough for the moves

    def __call__(self, chunk: Chunk) -> tuple[Scorecard | None, list[Suspects] | None]:
        family = self.grader.family
        if isinstance(family, Logistic) and (self.census.counts == 1).any():  # nothing else predicts such a class
            chunk = chunk.take(np.flatnonzero(self.census.counts[chunk.Y[:, 0].astype(np.intp)] > 1))
            if len(chunk) == 0:
                return None, None
        y, weights = chunk.Y[:, 0], chunk.row_weights
        offset = offsets(like(chunk.Y, chunk.X))
        fitted = host(linear_sums(self.design.moved(chunk.X), *self.design.coefficients(self.theta), offset))
        if self.quick is None:
            terms, Z = family.terms(y, fitted), self.design.columns(chunk.X)
        else:
            terms, Z = family.terms(y.astype(np.float32), fitted.astype(np.float32)), self.quick[chunk.places].T
        influence = self_influence(self.anchors.inverses.astype(terms.slope.dtype, copy=False), Z)
        move, slack = (self._move if family.n_outputs == 1 else self._move_of_many)(influence, terms, weights)

        eta = np.empty((len(fitted) + 1, *fitted.shape[1:]))
        np.add(fitted, move, out=eta[:-1])
        others = np.maximum(self.census.sums - weights[:, None] * family.statistics(y, offsets(chunk.Y)), 1e-300)
        eta[-1] = family.null_intercept(others).T + offsets(chunk.Y)

        rows = Chunk(chunk.Y[:, :0], chunk.Y, chunk.weights, chunk.index)
        if slack.min() >= _LEAST_SLACK and (_risk(*_worst_row(terms, move))[:, 0] <= self.harmless).all():
            return self.grader(rows, eta), None
        risk = _risk(terms, move)
        if slack.min() < _LEAST_SLACK:
            risk[(self.anchors.mixture > 0) @ (slack < _LEAST_SLACK)] = np.inf
        is_suspect = ~(risk <= self.harmless[:, None]).all(axis=0)
        if not is_suspect.any():
            return self.grader(rows, eta), None
        suspect, trusted = np.flatnonzero(is_suspect), np.flatnonzero(~is_suspect)
        found = Suspects(rows.take(suspect), eta[..., suspect], risk[:, suspect] * weights[suspect])
        return self.grader(rows.take(trusted), eta.take(trusted, axis=-1)) if len(trusted) else None, [found]

    def _move(self, influence: np.ndarray, terms: Terms, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q = np.maximum(influence[:, 0, 0] * weights, 1e-300)
        slack = 1 - q * terms.curvature[self.anchors.places, 0]
        reach = q / np.maximum(slack, 1e-12)
        if len(reach) < len(self.theta):
            reach = np.exp((self.anchors.mixture @ np.log(reach)).astype(terms.slope.dtype))
        return reach[:, None] * terms.slope, slack

    def _move_of_many(self, influence: np.ndarray, terms: Terms, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every strength is an anchor, and q and ℓ″ are matrices over the classes."""
        Q = influence.transpose(0, 3, 1, 2) * weights[:, None, None]
        leverage = Q @ curvature_matrices(terms)
        slack = (1 + 1e-12) * np.eye(Q.shape[-1]) - leverage
        move = np.linalg.solve(slack, Q @ terms.slope.mT[..., None])[..., 0].mT
        return move, np.abs(np.linalg.det(slack)) if (np.einsum("...ii", leverage) > 0.99).any() else np.ones((1, 1))


def curvature_matrices(terms: Terms) -> np.ndarray:
    """(models, rows, outputs, outputs)."""
    curvature = terms.curvature.mT
    if terms.coupling is None:
        return curvature[..., None]
    matrices = -terms.coupling.mT[..., None] * terms.coupling.mT[..., None, :]
    np.einsum("...ii->...i", matrices)[:] = curvature
    return matrices


def self_influence(inverses: np.ndarray, Z: Array) -> np.ndarray:
    """zᵀH⁻¹z for each column z of Z and each pair of outputs: (inverses, outputs, outputs, rows)."""
    width, n_rows = Z.shape
    n_outputs = inverses.shape[1] // width
    found = np.empty((len(inverses), n_outputs, n_outputs, n_rows))
    for some in slices(len(inverses), _INFLUENCE_CELLS // (n_outputs**2 * width * n_rows)):
        products = (like(inverses[some].reshape(-1, width), Z) @ Z).reshape(-1, n_outputs, width, n_outputs, n_rows)
        found[some] = host(namespace(Z).einsum("akjln,jn->akln", products, Z))
    return found


def _worst_row(terms: Terms, move: np.ndarray) -> tuple[Terms, np.ndarray]:
    """One that has the largest of everything, for each strength."""
    slope, curvature, move = (largest(each)[:, None, None] for each in (terms.slope, terms.curvature, move))
    return Terms(None, slope, curvature), move * min(terms.slope.shape[1], 2)


def _risk(terms: Terms, move: np.ndarray) -> np.ndarray:
    """The loss's slope after the move, times the most that the move may be off. It is for one unit of weight."""
    if move.shape[1] == 1:
        size, slope, curvature = np.abs(move[:, 0]), np.abs(terms.slope[:, 0]), terms.curvature[:, 0]
    else:
        size, slope, curvature = np.ptp(move, axis=1), np.abs(terms.slope).max(axis=1), terms.curvature.max(axis=1)
    slope += 3 * curvature * size  # the curvature grows at most threefold over a move of 1
    risk = slope * size * size / (2 - 2 * size)
    risk[~(size < 1)] = np.inf
    return risk

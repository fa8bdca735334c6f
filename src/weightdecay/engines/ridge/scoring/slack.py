"""Leave-one-out from a complete orthogonal basis, in which nothing has to be subtracted from 1.

The columns of U (one for each eigenvalue s) and of N (the directions that no model can fit) span all but the intercept.
With z = Uᵀy, and the share f = α/(s + α) of each direction that the fit leaves over, row i has

    residual = Nᵢ·Nᵀy + Σ Uᵢ·z·f          slack = 1 - leverage = ‖Nᵢ‖² + Σ Uᵢ²·f

and its leave-one-out residual is their ratio. A row with Nᵢ = 0 is interpolated: at α = 0 both are zero. But then the
factor α cancels from the ratio, so any other will do. Such rows use f = (s_min + α)/(s + α), which is never 0 and at
most 1, like the other f, so that `Gains` can compress both alike.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from weightdecay.base.devices import Array, host, index_for, like, on_device
from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import AllBut, Everything, Listed
from weightdecay.data.scaling import Standardization, column_squares
from weightdecay.data.source import Chunk, total_of
from weightdecay.data.splits import Subset
from weightdecay.engines.ridge.routes.choice import spectrum_of
from weightdecay.engines.ridge.routes.route import Problem
from weightdecay.engines.ridge.scoring.gains import Blocks, Gains
from weightdecay.engines.ridge.scoring.residuals import Scored, Scorer, divided, score
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Hat
from weightdecay.engines.ridge.summaries import Summaries

_ROWS_AT_ONCE = 512
_PERFECT = 1e-12  # of the targets' norm. Smaller residuals are the targets' own rounding, which no refit removes


@dataclass(frozen=True, eq=False)
class _Kind:
    """The rows that are interpolated, or those that are not."""

    members: np.ndarray  # marks them
    leftover: np.ndarray  # f, (directions, strengths + 1). The last column is the baseline's, which fits nothing
    is_interpolated: bool


@dataclass(frozen=True, eq=False)
class RowsInMemory:
    """`rows` are the first rows of `hat`. Any further ones stand in for data that is not scored here."""

    data: Summaries
    rows: Chunk
    hat: Hat
    s: np.ndarray
    z: np.ndarray
    alphas: np.ndarray
    scaling: Standardization

    def score(self) -> Scored:
        return self._by_formula(np.ones(len(self.rows), np.bool_), exact_gains=False)

    def score_carefully(self, known_outliers: np.ndarray | None = None) -> Scored:
        """Rows for which even this formula is in doubt are refitted literally."""
        is_refitted = self._is_doubtful()
        if known_outliers is not None:
            is_refitted[known_outliers] = True
        refits = [self._by_refit(row) for row in np.flatnonzero(is_refitted).tolist()]
        return total_of([*refits, self._by_formula(~is_refitted, exact_gains=True)])

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.rows.row_weights

    @cached_property
    def _vectors(self) -> Array:
        """U, on the card if there is one."""
        return on_device(self.hat.U, self.data.source.device)

    @cached_property
    def _kinds(self) -> tuple[_Kind, _Kind]:
        null = self.hat.null[: len(self.rows)]
        # A row that is k times as heavy as a typical one has a ‖Nᵢ‖² about k times as small by its weight alone.
        # It must be smaller still to count as zero.
        rounding = self.hat.noise**2 * np.minimum(np.median(self._weights) / self._weights, 1) if null.size else 0
        is_interpolated = np.vecdot(null, null) <= rounding

        def leftover(numerator: np.ndarray) -> np.ndarray:
            return np.column_stack([numerator / (self.s[:, None] + self.alphas), np.ones(len(self.s))])

        least_s = self.s.min() if len(self.s) else 1.0
        ordinary = _Kind(~is_interpolated, leftover(self.alphas), is_interpolated=False)
        return ordinary, _Kind(is_interpolated, leftover(least_s + self.alphas), is_interpolated=True)

    def _slack_and_residuals(
        self, kind: _Kind, gains: Gains, rows: np.ndarray, z: np.ndarray, null_z: np.ndarray
    ) -> tuple[Array, Blocks]:
        """The two formulas at the top. Each is a base from N plus a sum over U, weighted by the f in `gains`."""
        U, null = self._vectors[index_for(rows, self._vectors)], self.hat.null[rows]
        if kind.is_interpolated:
            null = np.zeros_like(null)
        return gains.apply_one(like(np.vecdot(null, null), U), U.T**2), gains.apply(like(null @ null_z, U).T, U.T, z)

    def _by_formula(self, wanted: np.ndarray, exact_gains: bool) -> Scored:
        targets_only, parts = replace(self.rows, X=self.rows.Y), []  # taking rows of a wide X would be slow
        for kind in self._kinds:
            members = np.flatnonzero(kind.members & wanted)
            gains = Gains.of(kind.leftover, len(members) * self.z.shape[1], exact_gains)
            for part in slices(len(members), _ROWS_AT_ONCE):
                rows = members[part]
                slack, residuals = self._slack_and_residuals(kind, gains, rows, self.z, self.hat.null_z)
                root_weights = like(np.sqrt(self._weights[rows]), slack)
                held_out = divided(residuals, slack * root_weights)  # which also takes the weights off
                parts.append(score(targets_only.take(rows), held_out, self.data.consumers))
        return total_of(parts)

    def _is_doubtful(self) -> np.ndarray:
        """Marks rows whose slack is so small that rounding in U would show in the loss, as with a huge cell.

        Each entry of U is off by about ε, so a residual is off by at most about 4ε·(Σ|z|·f + ‖Nᵀy‖),
        and that is divided by the slack.
        """
        n_rows, null_z = len(self.rows), self.hat.null_z
        if len(self.z) + len(null_z) < 2:  # with one direction, nothing can cancel
            return np.zeros(n_rows, np.bool_)
        # One mixture of the targets stands in for all of them. Equal shares would cancel for one-hot classes.
        target_norms = np.sqrt(column_squares(self.z) + column_squares(null_z)) + 1e-300
        mixture = (np.cos(np.arange(len(target_norms))) / target_norms)[:, None]
        z, null_z = self.z @ mixture, null_z @ mixture

        held_out, errors = np.empty((2, len(self.alphas) + 1, n_rows))
        with np.errstate(all="ignore"):
            for kind in self._kinds:
                if len(rows := np.flatnonzero(kind.members)):
                    slack, blocks = self._slack_and_residuals(kind, Gains(kind.leftover, None), rows, z, null_z)
                    ((_, residuals),) = blocks
                    size = kind.leftover.T @ np.abs(z) + (0.0 if kind.is_interpolated else np.linalg.norm(null_z))
                    held_out[:, rows] = host(residuals[0] / slack)
                    errors[:, rows] = 4 * EPSILON * size / host(slack)
            norms = np.linalg.norm(held_out, axis=1, keepdims=True)
            relative_errors = errors / np.where(norms > _PERFECT, norms, np.inf)
        return np.fmax.reduce(relative_errors) > TOLERANCE

    def _by_refit(self, position: int) -> Scored:
        """With the scales of all the rows, as the formula has them."""
        source, row = self.data.source, self.rows.take(np.array([position]))
        options = replace(self.data.options, scale=self.scaling.scale)
        others = Subset(AllBut(Listed(row.numbers)), source.n_rows - 1)
        _, spectrum = spectrum_of(
            Problem(Summaries(source, options, [Everything()], self.data.consumers), others, careful=True)
        )
        scorer = Scorer.of(spectrum.path(self.alphas, source.layout), 1, True, self.data.consumers)
        return scorer(replace(row, X=host(row.X).astype(np.float64)))

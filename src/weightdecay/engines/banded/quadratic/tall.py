"""The problem from moments, whose size doesn't grow with the rows.

No row has two levels of one column, so that column's block of ZᵀCZ is a diagonal D. With E its products with the other
weights, those solve the Schur complement H + penalty - Eᵀ(D + penalty)⁻¹E, however many levels there are.
"""

from dataclasses import dataclass, replace

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.data.source import combine
from weightdecay.data.sparse import scale_rows
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.quadratic.cholesky import Cholesky
from weightdecay.engines.banded.quadratic.gram import gram
from weightdecay.engines.banded.quadratic.problem import Optimum, Quadratic, Working


@dataclass(frozen=True, eq=False)
class Moments:
    H: np.ndarray  # ZᵀCZ, without the levels
    b: np.ndarray  # Zᵀ(c·z), (responses, weights)
    squares: np.ndarray
    D: np.ndarray | None = None
    E: Array = None  # sparse, (levels, other cells)

    @staticmethod
    def of(design: Design, cells: Array, working: Working) -> Moments:
        c, pull = working
        b, squares = design.products(cells, pull), pull**2 @ np.divide(1, c, out=np.zeros_like(c), where=c > 0)
        if not design.n_levels:
            return Moments(gram(design, cells, c), b, squares)
        others, levels = cells[:, : -design.n_levels], cells[:, -design.n_levels :]
        E = scale_rows(levels, c).T.tocsr() @ others
        return Moments(gram(design, others, c), b, squares, c @ levels.power(2), E)

    def __add__(self, other: Moments) -> Moments:
        return Moments(*map(combine, vars(self).values(), vars(other).values(), strict=True))


class Tall(Quadratic):
    def __init__(self, design: Design, moments: Moments) -> None:
        self.design, self.moments, self.squares = design, moments, moments.squares
        self.diagonal, self.totals = moments.H.diagonal(), moments.H[0]
        if moments.D is not None:
            moments.E.sort_indices()
            self.diagonal = np.append(self.diagonal, moments.D)
            self.totals = np.append(self.totals, moments.E[:, [0]].toarray())
            self._basis = design.basis[: moments.E.shape[1], : len(moments.H)]

    def only(self, response: int) -> Tall:
        own = slice(response, response + 1)
        return Tall(self.design, replace(self.moments, b=self.moments.b[own], squares=self.squares[own]))

    def _optimum(self, strengths: np.ndarray, floor: float) -> Optimum:
        design, moments, size = self.design, self.moments, len(self.moments.H)
        penalty = np.maximum(design.penalty(strengths), floor * self.diagonal)
        penalty[0] = self.diagonal[0] == 0  # a model without an intercept has a column of zeros for it
        S = moments.H.copy()
        if moments.D is not None:
            softened = moments.D + penalty[size:]
            S -= gram(design, moments.E, 1 / softened)
        S.flat[:: size + 1] += penalty[:size]
        factor = Cholesky(S)

        def solve(rows: np.ndarray) -> np.ndarray:
            if moments.D is None:
                return factor.solve(rows)
            alone = rows[:, size:] / softened
            others = factor.solve(rows[:, :size] - alone @ moments.E @ self._basis)
            return np.hstack([others, alone - (moments.E @ (self._basis @ others.T)).T / softened])

        def dof() -> np.ndarray:
            """The levels are counted as if they stood alone, which adds at most the other weights' count."""
            shares = 1 - penalty[:size] * np.vecdot(factor.inverse_root, factor.inverse_root)
            return design.by_group(shares if moments.D is None else np.append(shares, moments.D / softened))

        theta = solve(moments.b)
        return Optimum(theta, moments.squares - np.vecdot(theta, moments.b + penalty * theta), solve, dof)

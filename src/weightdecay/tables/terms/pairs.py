"""Which pairs of columns get a map, and how fine it is.

A pair's shapes are the products of its sides' shapes, and their prior variances multiply too.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from weightdecay.data.source import total_of
from weightdecay.tables.columns.term import Locator, looked_up
from weightdecay.tables.terms.catalogue import Side
from weightdecay.tables.terms.pieces import Part, Piece

FIRST_WIDTH = 12  # weights of a new pair
_COARSE_WIDTH, _NARROWEST, _WIDEST = 24, 6, 150
_SCREENED = 4  # shapes of each side
_VISIBLE = 0.15  # a shape's prior variance over that of its estimate; fainter ones would be shrunk away
_TRIED = np.geomspace(1, 3000, 6)  # such ratios, for the likeliest shape


@dataclass(frozen=True, eq=False)
class Pair:
    sides: tuple[Side, Side]
    strength: float
    width: int = FIRST_WIDTH

    def piece(self) -> Piece:
        first, second = (side.coarse if self.width <= _COARSE_WIDTH else side.fine for side in self.sides)
        sizes = np.outer(first.sizes, second.sizes)
        i, j = np.unravel_index(np.argsort(-sizes.round(9), axis=None, kind="stable")[: self.width], sizes.shape)
        basis = first.values[:, None, i] * (second.values[:, j] * sizes[i, j])
        return Piece((first.axis, second.axis), (Part("pair", basis.reshape(-1, len(i))),))


def widened(pairs: Sequence[Pair], curvature: float, room: int) -> list[Pair]:
    """Each gets the shapes that the data could show at its strength, as far as there is room for weights."""
    ratios = [np.outer(*(s.fine.sizes for s in pair.sides)) ** 2 * curvature / pair.strength for pair in pairs]
    ranked = np.sort(np.concatenate([np.zeros(room + 1), *(np.sort(each, axis=None)[-_WIDEST:] for each in ratios)]))
    least = max(ranked[-room - 1], _VISIBLE) * (1 + 1e-6)  # so that rounding can't part two equal ones
    widths = [int(np.clip(np.count_nonzero(each > least), _NARROWEST, _WIDEST)) for each in ratios]
    return [Pair(pair.sides, pair.strength, width) for pair, width in zip(pairs, widths, strict=True)]


class Screen:
    """Scores every pair at once, by what it would add to the log marginal likelihood of the residuals."""

    def __init__(self, sides: Sequence[Side], locate: Locator) -> None:
        self._sides, shapes = sides, [side.coarse for side in sides]
        self._U = np.hstack([looked_up(locate((each.axis,)), each.values[:, :_SCREENED]) for each in shapes])
        variances = [each.sizes[:_SCREENED] ** 2 for each in shapes]
        self._prior = np.outer(np.concatenate(variances), np.concatenate(variances))
        self._starts = np.cumsum([0, *map(len, variances)])[:-1]

    def best(
        self, slopes: np.ndarray, curvature: np.ndarray, known: Collection[tuple[Side, Side]], most: int, least: float
    ) -> list[Pair]:
        """`slopes` (outputs, rows) and `curvature` (rows,) are in units of the noise, and so are the strengths.

        A shape with the score b, the information h and the prior variance v gains (b²v/(1 + vh) - log(1 + vh))/2.
        """
        U, squared = self._U, self._U**2
        scores = total_of((U.T @ (U * slope[:, None])) ** 2 for slope in slopes)
        information, variances = squared.T @ (squared * curvature[:, None]), _TRIED / curvature.sum()
        gains = np.array([self._gains(scores, information, variance, len(slopes)) for variance in variances])
        gain, variance, found = np.triu(gains.max(axis=0) - least, 1), variances[gains.argmax(axis=0)], list[Pair]()
        for i, j in zip(
            *np.unravel_index(np.argsort(-gain.round(6), axis=None, kind="stable"), gain.shape), strict=True
        ):
            if gain[i, j] <= 0 or len(found) == most:
                break
            if (sides := (self._sides[i], self._sides[j])) not in known:
                found.append(Pair(sides, 1 / variance[i, j]))
        return found

    def _gains(self, scores: np.ndarray, information: np.ndarray, variance: float, n_outputs: int) -> np.ndarray:
        v = variance * self._prior
        by_shape = (scores * v / (1 + v * information) - n_outputs * np.log1p(v * information)) / 2
        return np.add.reduceat(np.add.reduceat(by_shape, self._starts, axis=0), self._starts, axis=1)

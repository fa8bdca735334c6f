"""The terms that a table's columns allow, laid out on a sample of its rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weightdecay.tables.columns.axes import Axis, EveryLevel, Gap, Knots
from weightdecay.tables.columns.category import Category
from weightdecay.tables.columns.column import Amount
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.term import Locator
from weightdecay.tables.read.names import name_key
from weightdecay.tables.terms.pieces import Part, Piece
from weightdecay.tables.terms.priors import Shapes, knots_of, levels_of, seasons_of

_CURVE_ROUGHNESS, _PAIR_ROUGHNESS = 2.0, 1.25
_FEWEST_KNOTS, _MOST_KNOTS, _ALL_KNOTS = 4, 96, 1100  # for one curve, and for all of them
_LEVEL_CELLS = 2**25  # the largest column's levels times the other weights
_YEAR_STEPS = 24
_BROAD_SHAPES = 6
_COARSE, _FINE = 8, 24  # cells along a pair's side
_WILD, _ROWS_PER_WILD = 3, 500  # times the range of the other rows, beyond it
_LONG_TAIL = 4  # standard deviations


@dataclass(frozen=True, eq=False)
class Side:
    """What a column, or a date's season, brings to a pair."""

    coarse: Shapes
    fine: Shapes


@dataclass(frozen=True, eq=False)
class Catalogue:
    encoder: Encoder
    values: np.ndarray  # of the sample
    n_rows: int  # of the table
    gappy: frozenset[str]

    @cached_property
    def _columns(self) -> list[Amount | Category]:
        """By name, so that the table's order of columns changes nothing."""
        both: list[Amount | Category] = [*self.encoder.amounts.values(), *self.encoder.categories.values()]
        return sorted(both, key=lambda column: name_key(column.name))

    @cached_property
    def locate(self) -> Locator:
        return Locator(self.encoder, self.values)

    @cached_property
    def _ordered(self) -> dict[str, np.ndarray]:
        """Each amount's values, sorted and without the gaps."""
        found = {}
        for place, column in self.encoder.amounts.items():
            ordered = np.sort(self.values[:, place])
            found[column.name] = column.filled(ordered[: max(np.count_nonzero(~np.isnan(ordered)), 1)])
        return found

    @cached_property
    def room(self) -> int:
        """For weights beside the largest column's levels, each of which has a product with each of those."""
        return _LEVEL_CELLS // max((len(column.levels) for column in self.encoder.categories.values()), default=1)

    def lines(self) -> list[Piece]:
        """The linear model's features."""
        return [
            self._levels(column) if isinstance(column, Category) else self._straight(column) for column in self._columns
        ]

    def curves(self, is_exponential: bool) -> list[Piece]:
        """Under a log link, a line through a long tail would explode on a new extreme row, so it is left out."""
        return [
            Piece(piece.axes, piece.parts[1:]) if is_exponential and self._has_long_tail(piece) else piece
            for piece in self._curves
        ]

    def _has_long_tail(self, piece: Piece) -> bool:
        line = piece.parts[0].basis
        return (
            len(piece.parts) > 1
            and piece.parts[0].kind == "line"
            and line is not None
            and np.abs(line).max() > _LONG_TAIL
        )

    @cached_property
    def _curves(self) -> list[Piece]:
        shared = min(_ALL_KNOTS, self.room) // max(len(self.encoder.amounts), 1)
        most = int(np.clip(min(max(self.n_rows**0.5 * 0.7, 10), shared), _FEWEST_KNOTS, _MOST_KNOTS))
        return [piece for column in self._columns for piece in self._pieces_of(column, most)]

    def _pieces_of(self, column: Amount | Category, most_knots: int) -> Iterator[Piece]:
        if isinstance(column, Category):
            yield self._levels(column)
            return
        axis = knots_of(column, self._ordered[column.name], most_knots)
        curve = self._smooth(axis, "curve") if axis.size > 2 else ()
        has_line = not (curve and self._has_wild_value(column))
        yield Piece((axis,), (self._line(column, axis), *curve) if has_line else curve)
        for season in self._seasons(column, _YEAR_STEPS):
            if parts := self._smooth(season, "season"):
                yield Piece((season,), parts)
        if column.name in self.gappy:
            yield Piece((Gap(column=column.name),), (Part("missing", np.array([[0.0], [1.0]])),))

    def _has_wild_value(self, column: Amount) -> bool:
        """Such as 999 among heights. A line through it would be ruled by that one row."""
        assert column.range is not None
        ordered = self._ordered[column.name]
        few = min(len(ordered) // _ROWS_PER_WILD + 1, (len(ordered) - 1) // 2)
        low, high = ordered[few], ordered[-1 - few]
        return low < high and max(column.range[1] - high, low - column.range[0]) > _WILD * (high - low)

    def _seasons(self, column: Amount, steps: int) -> Iterator[Axis]:
        if isinstance(column, Date):
            yield from seasons_of(column, self._ordered[column.name], steps)

    def _levels(self, column: Category) -> Piece:
        basis = np.array([[0.0], [1.0]]) if len(column.levels) == 2 else None
        return Piece((EveryLevel(column=column.name, count=len(column.levels)),), (Part("levels", basis),))

    def _straight(self, column: Amount) -> Piece:
        assert column.range is not None
        axis = Knots(column=column.name, knots=column.range)
        return Piece((axis,), (self._line(column, axis),))

    def _line(self, column: Amount, axis: Knots) -> Part:
        ordered, knots = self._ordered[column.name], np.array(axis.knots)
        middle = ordered[len(ordered) // 2]
        offset, spread = (ordered - middle).mean(), (ordered - middle).std()
        return Part("line", ((knots - middle - offset) / (spread or np.ptp(knots)))[:, None])

    def _smooth(self, axis: Axis, kind: str) -> tuple[Part, ...]:
        """Scaled so that weights of variance 1 give a curve of variance 1.

        The finer shapes get a strength of their own, so that a curve is only as rough as the rows demand.
        """
        shapes = Shapes.of(axis, self.locate((axis,)), _CURVE_ROUGHNESS)
        sizes = shapes.sizes / np.linalg.norm(shapes.sizes)
        basis, variances = shapes.values * sizes, sizes**2
        if sizes.size < 2 * _BROAD_SHAPES:
            return (Part(kind, basis, variances),) if sizes.size else ()
        broad, rest = slice(_BROAD_SHAPES), slice(_BROAD_SHAPES, None)
        return Part(kind, basis[:, broad], variances[broad]), Part("detail", basis[:, rest], variances[rest])

    def sides(self, names: list[str]) -> list[Side]:
        return [side for column in self._columns if column.name in names for side in self._sides_of(column)]

    @cached_property
    def _known_sides(self) -> dict[str, list[Side]]:
        return {}

    def _sides_of(self, column: Amount | Category) -> list[Side]:
        if column.name not in self._known_sides:
            both = zip(self._pair_shapes(column, _COARSE), self._pair_shapes(column, _FINE), strict=True)
            self._known_sides[column.name] = [Side(*each) for each in both if all(s.sizes.size for s in each)]
        return self._known_sides[column.name]

    def _pair_shapes(self, column: Amount | Category, size: int) -> list[Shapes]:
        if isinstance(column, Category):
            axes: list[Axis] = [levels_of(column, size)]
        else:
            axes = [knots_of(column, self._ordered[column.name], size), *self._seasons(column, size)]
        return [Shapes.of(axis, self.locate((axis,)), _PAIR_ROUGHNESS) for axis in axes]

"""Names, sizes and pictures for the terms of a fitted model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weightdecay.base.text import figure
from weightdecay.engines.banded.fit import Fit
from weightdecay.engines.banded.quadratic.problem import Optimum
from weightdecay.results.effects import Effect, Picture, Scale
from weightdecay.tables.columns.axes import Axis, Cycle, Gap, Knots, Levels
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.number import Boolean
from weightdecay.tables.columns.term import Locator, looked_up, size_of
from weightdecay.tables.terms.averages import Transfer, transfers
from weightdecay.tables.terms.pieces import Piece, Structure
from weightdecay.tables.terms.priors import YEAR

_DRAWN, _DRAWN_PAIRS = 24, 6
_SHOWN_LEVELS = 16
_SEASONS = {YEAR: "time of year", 7.0: "day of the week", 1.0: "time of day"}
_WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")  # from the first day of 1970
_FROM_MONDAY = np.roll(np.arange(7), -4)
_MONTHS = {0: "Jan", 59: "Mar", 120: "May", 181: "Jul", 243: "Sep", 304: "Nov"}  # by their first day


def name_of(axis: Axis) -> str:
    if isinstance(axis, Cycle):
        return f"{axis.column} ({_SEASONS[axis.period]})"
    return f"{axis.column} (missing)" if isinstance(axis, Gap) else axis.column


def group_labels(structure: Structure) -> list[str]:
    return [
        f"{' × '.join(map(name_of, piece.axes))}: {part.kind}" for piece in structure.pieces for part in piece.parts
    ]


@dataclass(frozen=True, eq=False)
class _Sized:
    piece: Piece
    index: int
    table: np.ndarray  # (outputs, cells), less its mean over the rows
    shares: np.ndarray
    importance: float


@dataclass(frozen=True, eq=False)
class Describer:
    encoder: Encoder
    values: np.ndarray  # of a sample of the rows
    locate: Locator  # on those
    structure: Structure
    fit: Fit

    def effects(self, theta: np.ndarray, outputs: slice, multiplier: float) -> list[Effect]:
        """For some of the outputs of θ, which is the fit at this multiplier."""
        strengths, structure = multiplier * self.fit.strengths, self.structure
        optima = [problem.optimum(strengths) for problem in self.fit.problems]
        dof = structure.by_piece(np.mean([optimum.dof() for optimum in optima], axis=0))
        decays = structure.by_piece(strengths / self.fit.weight)
        sized = [self._sized(index, table) for index, table in enumerate(self._tables(theta[outputs]))]
        found, room = [], {1: _DRAWN, 2: _DRAWN_PAIRS}
        for index in np.argsort([-each.importance for each in sized], kind="stable"):
            own, piece = sized[index], sized[index].piece
            room[len(piece.axes)] -= 1
            band = (optima[0], self.fit.noise[outputs][0]) if len(own.table) == len(piece.axes) == 1 else None
            picture = self._picture(own, band) if room[len(piece.axes)] >= 0 else None
            by_part = dict(zip((part.kind for part in piece.parts), decays[index].tolist(), strict=True))
            name, kind = " × ".join(map(name_of, piece.axes)), [each for each in by_part if each != "detail"][-1]
            found.append(Effect(name, kind, own.importance, by_part, max(float(dof[index].sum()), 0), picture))
        return found

    @cached_property
    def _weights(self) -> list[slice]:
        return [run[1] for run in self.structure.design.runs()][1:]

    @cached_property
    def _transfers(self) -> list[Transfer]:
        return list(transfers(self.structure.pieces, self.encoder, self.locate))

    def _tables(self, theta: np.ndarray) -> list[np.ndarray]:
        """(outputs, cells) for each piece, as it is shown."""
        fitted = [
            theta[:, weights] if isinstance(basis := piece.basis, int) else theta[:, weights] @ basis.T
            for piece, weights in zip(self.structure.pieces, self._weights, strict=True)
        ]
        shown = list(fitted)
        for each in self._transfers:
            shown[each.target] = shown[each.target] + fitted[each.pair] @ each.part.T @ each.spread.T
        return shown

    def _sized(self, index: int, table: np.ndarray) -> _Sized:
        piece = self.structure.pieces[index]
        cells = self.locate(piece.axes)
        by_row = looked_up(cells, table.T)
        shares = np.bincount(cells.touched.ravel(), cells.share.ravel(), size_of(piece.axes)) / len(by_row)
        if piece.n_levels:
            counts = np.array(self.encoder.categories[self.encoder.places[piece.axes[0].column]].counts)
            shares = counts / counts.sum()
        return _Sized(piece, index, table - (table @ shares)[:, None], shares, by_row.var(axis=0).mean() ** 0.5)

    def _picture(self, own: _Sized, band: tuple[Optimum, float] | None) -> Picture:
        axes, shown, remark = own.piece.axes, np.arange(own.table.shape[1]), ""
        scales = tuple(map(self._scale, axes))
        if own.piece.n_levels:
            sizes = np.abs(own.table).max(axis=0) * own.shares**0.5
            shown = np.argsort(-sizes, kind="stable")[:_SHOWN_LEVELS]
            shown = shown[own.table[0, shown].argsort(kind="stable")]
            remark = f"{len(shown)} of {len(sizes):,} levels" if len(shown) < len(sizes) else ""
            scales = (_labelled(axes[0].column, self._levels(axes[0], shown.tolist())),)
        elif len(axes) == 1 and _is_weekly(axes[0]):
            shown = _FROM_MONDAY[::-1]
            scales = (_labelled(scales[0].name, [_WEEKDAYS[day] for day in shown]),)
        se = None if band is None else self._standard_errors(own, shown, *band)
        return Picture(scales, own.table[:, shown], se, own.shares[shown], remark)

    def _standard_errors(self, own: _Sized, shown: np.ndarray, optimum: Optimum, noise: float) -> np.ndarray:
        """Of each cell against the average row, from the weights' posterior covariance noise·Σ."""
        contrasts = np.tile(-own.shares, (len(shown), 1))
        contrasts[np.arange(len(shown)), shown] += 1
        rows = np.zeros((len(shown), self.structure.design.n_weights))
        of_pairs = [(t.pair, contrasts @ t.spread @ t.part) for t in self._transfers if t.target == own.index]
        for index, of_cells in [(own.index, contrasts), *of_pairs]:
            basis = self.structure.pieces[index].basis
            rows[:, self._weights[index]] = of_cells if isinstance(basis, int) else of_cells @ basis
        return np.sqrt(noise * np.vecdot(rows, optimum.solve(rows)).clip(0))

    def _levels(self, axis: Axis, positions: list[int]) -> list[str]:
        levels = self.encoder.categories[self.encoder.places[axis.column]].levels
        return [levels[position] or "(empty)" for position in positions]

    def _scale(self, axis: Axis) -> Scale:
        name, column = name_of(axis), self.encoder.columns[self.encoder.places[axis.column]]
        if isinstance(axis, Knots):
            if axis.size == 2 and not isinstance(column, Date):
                return _labelled(name, ["false", "true"] if isinstance(column, Boolean) else [*map(figure, axis.knots)])
            rows = self.values[:, self.encoder.places[axis.column]]
            return Scale(name, np.array(axis.knots), is_date=isinstance(column, Date), rows=rows[~np.isnan(rows)])
        if isinstance(axis, Cycle):
            return Scale(name, np.linspace(0, axis.period, axis.size), _season_ticks(axis.period))
        if isinstance(axis, Levels):
            return _labelled(name, [*self._levels(axis, list(axis.levels)), "(other)"])
        return _labelled(name, ["filled", "empty"])


def _is_weekly(axis: Axis) -> bool:
    return isinstance(axis, Cycle) and axis.whole_days


def _season_ticks(period: float) -> dict[float, str]:
    if period == 1:
        return {hour / 24: f"{hour}:00" for hour in range(0, 25, 6)}
    return {float(day): label for day, label in (_MONTHS.items() if period == YEAR else enumerate(_WEEKDAYS))}


def _labelled(name: str, labels: list[str]) -> Scale:
    return Scale(name, np.arange(len(labels)), dict(enumerate(labels)), is_discrete=True)

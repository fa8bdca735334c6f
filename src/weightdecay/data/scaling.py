"""Means and spreads of columns."""

from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import Array, host, like, namespace


@dataclass(frozen=True, eq=False)
class Centre:
    """A column mean held as a row of the data plus a small offset.

    Subtracting the two in turn keeps the digits of columns such as timestamps, and leaves a constant
    column at exactly zero, so a zero sum of squares is the test for one.
    """

    origin: np.ndarray
    offset: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.offset

    def subtract_from(self, values: Array) -> Array:
        centred = values - like(self.origin, values)
        centred -= like(self.offset, values)
        return centred

    def __getitem__(self, columns: slice | np.ndarray) -> Centre:
        return Centre(self.origin[columns], self.offset[columns])

    def gap_to(self, other: Centre) -> np.ndarray:
        return (other.origin - self.origin) + (other.offset - self.offset)

    def moved(self, step: np.ndarray) -> Centre:
        return Centre(self.origin, self.offset + step)

    @staticmethod
    def zero(width: int) -> Centre:
        return Centre(np.zeros(width), np.zeros(width))


def shares(n_rows: int, weights: np.ndarray | None) -> np.ndarray:
    return np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()


def centre(values: Array, weights: np.ndarray | None = None) -> tuple[Array, Centre]:
    """A centred float64 copy of dense `values` (rows, columns), and the centre."""
    origin = host(values[0 if weights is None else int(weights.argmax())]).astype(np.float64)
    centred = values - like(origin, values)
    offset = like(shares(len(values), weights), values) @ centred
    centred -= offset
    return centred, Centre(origin, host(offset))


def column_squares(values: Array) -> np.ndarray:
    return host(namespace(values).einsum("ij,ij->j", values, values))


def spread(squares: np.ndarray, weight: float) -> np.ndarray:
    """Population standard deviations from centred sums of squares, with 1 for a constant column."""
    return np.where(squares > 0, np.sqrt(squares / weight), 1.0)


def merge(one: Centre, weight: float, other: Centre, other_weight: float) -> tuple[Centre, np.ndarray]:
    """The joint centre of two sets of rows, and the one extra row that accounts for the gap between their means.

    With that row g = √(w₁w₂/(w₁ + w₂))·(m₂ - m₁), sums of products about the joint centre are S₁ + S₂ + g·gᵀ.
    """
    if weight < other_weight:  # moving the heavier centre a little loses fewer digits
        return merge(other, other_weight, one, weight)
    share, gap = other_weight / (weight + other_weight), one.gap_to(other)
    return one.moved(share * gap), (weight * share) ** 0.5 * gap


@dataclass(frozen=True, eq=False)
class Scatter:
    """Each column's sum of squares about its mean."""

    weight: float
    centre: Centre
    squares: np.ndarray

    @staticmethod
    def of(values: Array, weights: np.ndarray | None = None) -> Scatter:
        centred, middle = centre(values, weights)
        if weights is None:
            return Scatter(len(values), middle, column_squares(centred))
        return Scatter(float(weights.sum()), middle, host(like(weights, centred) @ centred**2))

    def __add__(self, other: Scatter) -> Scatter:
        joint, gap = merge(self.centre, self.weight, other.centre, other.weight)
        return Scatter(self.weight + other.weight, joint, self.squares + other.squares + gap**2)


@dataclass(frozen=True)
class Options:
    standardize: bool
    fit_intercept: bool
    scale: np.ndarray | None = None  # in place of the rows' own standard deviations
    one_hot: tuple[range, ...] = ()  # runs of features that add up to 1 in every row
    lone_rows: bool = False  # some have leverage 1, so at decay 0 the fast route is not worth a pass over the rows

    def scale_of(self, squares: np.ndarray, weight: float, columns: slice = slice(None)) -> np.ndarray:
        if not self.standardize:
            return np.ones(len(squares))
        return spread(squares, weight) if self.scale is None else self.scale[columns]


@dataclass(frozen=True, eq=False)
class Standardization:
    """What was done to the columns before the fit."""

    count: int  # rows of positive weight
    weight: float
    x: Centre
    y: Centre
    scale: np.ndarray
    near_zero: bool = False  # no mean is large beside its spread, so it may be taken off after a product


def is_near_zero(mean: np.ndarray, squares: np.ndarray, weight: float) -> bool:
    return bool((weight * mean**2 <= 16 * squares)[squares > 0].all())

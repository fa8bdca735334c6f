"""Means and spreads of columns."""

from dataclasses import dataclass

import numpy as np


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

    def subtract_from(self, values: np.ndarray) -> np.ndarray:
        centred = values - self.origin
        centred -= self.offset
        return centred

    def gap_to(self, other: "Centre") -> np.ndarray:
        return (other.origin - self.origin) + (other.offset - self.offset)

    def moved(self, step: np.ndarray) -> "Centre":
        return Centre(self.origin, self.offset + step)

    @staticmethod
    def zero(width: int) -> "Centre":
        return Centre(np.zeros(width), np.zeros(width))


def centre(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, Centre]:
    """A centred float64 copy of `values` (rows, columns), and the centre."""
    share = np.full(len(values), 1 / len(values)) if weights is None else weights / weights.sum()
    origin = values[0 if weights is None else weights.argmax()].astype(np.float64)
    centred = values - origin
    offset = share @ centred
    centred -= offset
    return centred, Centre(origin, offset)


def column_squares(values: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", values, values)


def spread(squares: np.ndarray, weight: float) -> np.ndarray:
    """Population standard deviations from centred sums of squares, with 1 for a constant column."""
    return np.where(squares > 0, np.sqrt(squares / weight), 1.0)

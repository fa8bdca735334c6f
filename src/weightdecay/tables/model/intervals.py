"""Prediction intervals: quantiles of held-out errors, scaled by how large errors are near the row.

interval = prediction + size·(low, high),    size = exp(a curve over the prediction + terms over a few columns)
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.tables.columns.column import Column
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.term import SavedTerm, sum_of


@dataclass(frozen=True, kw_only=True)
class Intervals:
    """Of one target. Its fields are also its entry in the model file."""

    __pydantic_config__: ClassVar[Any] = Column.__pydantic_config__

    knots: list[float]  # predictions
    log_size: list[float]  # at each
    terms: list[SavedTerm]
    levels: list[float]
    low: list[float]  # at each level
    high: list[float]
    least: float | None  # no bound is below it
    zeros: list[float] | None = None  # at each knot, the share of rows that are exactly 0

    def __post_init__(self) -> None:
        if not (0 < len(self.knots) == len(self.log_size) and 0 < len(self.levels) == len(self.low) == len(self.high)):
            raise ValueError("knots and log_size must be of one length, and so must levels, low and high")
        if self.zeros is not None and len(self.zeros) != len(self.knots):
            raise ValueError("zeros and knots must be of one length")
        if (np.diff(self.knots) <= 0).any() or (np.diff(self.levels) <= 0).any():
            raise ValueError("knots and levels must ascend")

    def require_level(self, level: float) -> None:
        if level > self.levels[-1]:
            raise InputError(
                f"This model's held-out rows support an `interval=` of at most {int(1000 * self.levels[-1]) / 1000:g}."
            )

    def around(self, predictions: np.ndarray, encoder: Encoder, values: np.ndarray, level: float) -> np.ndarray:
        """(rows, 2). The prediction itself is always inside."""
        log_size = np.interp(predictions, self.knots, self.log_size)[:, None]
        log_size += sum_of([saved.term() for saved in self.terms], encoder, values)
        ends = min(np.interp(level, self.levels, self.low), 0), max(np.interp(level, self.levels, self.high), 0)
        bounds = predictions[:, None] + np.exp(log_size) * ends
        if self.zeros is not None:  # a bound just above 0 would shut them all out
            bounds[np.interp(predictions, self.knots, self.zeros) > (1 - level) / 2, 0] = 0
        return bounds if self.least is None else np.maximum(bounds, np.minimum(predictions, self.least)[:, None])

"""The problem that every step solves: minimize Σ c·(z - Zθ)² + Σ penalty·θ², for responses z that share their c."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from weightdecay.engines.banded.design import Design

_UNEVEN = 10
_FLOORS = (1e-14, 1e-12, 1e-10, 1e-7)  # of a group's curvature: the least penalty that rounding lets through


class Working(NamedTuple):
    """Some rows' part in one problem."""

    curvature: np.ndarray  # c, (rows,)
    pull: np.ndarray  # c·z, (responses, rows)


@dataclass(frozen=True, eq=False)
class Optimum:
    theta: np.ndarray  # (responses, weights)
    residual_squares: np.ndarray  # Σ c·(z - Zθ)², (responses,)
    solve: Callable[[np.ndarray], np.ndarray]  # rows times Σ = (ZᵀCZ + penalty)⁻¹
    dof: Callable[[], np.ndarray]  # of each group: Σ (1 - penalty·Σⱼⱼ) over its weights


class Quadratic(ABC):
    design: Design
    diagonal: np.ndarray  # of ZᵀCZ
    totals: np.ndarray  # Zᵀc, which is its first row
    squares: np.ndarray  # Σ c·z², (responses,)

    def optimum(self, strengths: np.ndarray) -> Optimum:
        """Without a penalty, this tends to the smallest of the best fits."""
        for floor in _FLOORS[:-1]:
            with suppress(np.linalg.LinAlgError):
                return self._optimum(np.maximum(strengths, floor * self.sizes), floor)
        return self._optimum(np.maximum(strengths, _FLOORS[-1] * self.sizes), _FLOORS[-1])

    @cached_property
    def sizes(self) -> np.ndarray:
        """The curvature of each group, in the units of its strength. A few huge columns don't speak for the rest."""
        design = self.design
        own = self.diagonal / np.where(design.shape > 0, design.shape, 1)
        counts = design.by_group(own > 0)
        typical = np.exp(design.by_group(np.log(np.where(own > 0, own, 1))) / np.maximum(counts, 1))
        return np.where(counts > 0, np.minimum(design.by_group(own), _UNEVEN * counts * typical), 1.0)

    @abstractmethod
    def only(self, response: int) -> Quadratic: ...

    @abstractmethod
    def _optimum(self, strengths: np.ndarray, floor: float) -> Optimum: ...

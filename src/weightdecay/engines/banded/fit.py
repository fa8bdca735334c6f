"""What is learnt from one set of rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from weightdecay.engines.banded.baseline import Baseline
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.quadratic.problem import Quadratic
from weightdecay.engines.banded.rows import Rows
from weightdecay.families.family import Family


class Model(NamedTuple):
    design: Design
    theta: np.ndarray  # (outputs, weights)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(ABC):
    rows: Rows
    family: Family
    baseline: Baseline
    strengths: np.ndarray  # total penalties, (groups,) or (targets, groups)
    theta: np.ndarray  # at those, (outputs, weights)
    dof: np.ndarray  # of each group
    noise: np.ndarray  # its variance at weight 1, for each output
    problems: list[Quadratic]  # near θ: one for all outputs, or one for each

    @property
    def model(self) -> Model:
        return Model(self.rows.design, self.theta)

    @property
    def weight(self) -> float:
        """Of all its rows. A decay is a strength over this."""
        return self.baseline.weight

    @abstractmethod
    def path(self, multipliers: np.ndarray, is_final: bool) -> np.ndarray:
        """θ with all strengths times each multiplier, (multipliers, outputs, weights)."""

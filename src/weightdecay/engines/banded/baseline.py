"""The model without features, on one set of rows."""

from dataclasses import dataclass
from operator import add

import numpy as np

from weightdecay.data.source import Chunk
from weightdecay.families.family import Family
from weightdecay.families.likelihood import Likelihood, offsets


@dataclass(frozen=True, eq=False)
class Baseline:
    n_rows: int  # of a weight above 0
    weight: float
    sums: np.ndarray  # of the family's statistics, or for least squares of the targets
    counts: np.ndarray  # of the rows in which each is above 0

    @staticmethod
    def of(family: Family, chunk: Chunk) -> Baseline:
        values = family.statistics(chunk.Y[:, 0], offsets(chunk.Y)) if isinstance(family, Likelihood) else chunk.Y
        weights = chunk.row_weights
        return Baseline(len(chunk), float(weights.sum()), weights @ values, (values > 0).sum(axis=0))

    def __add__(self, other: Baseline) -> Baseline:
        return Baseline(*map(add, vars(self).values(), vars(other).values(), strict=True))

    def intercept(self, family: Family) -> np.ndarray:
        return (
            family.null_intercept(self.sums) if isinstance(family, Likelihood) else family.link(self.sums / self.weight)
        )

    def can_be_fitted(self, family: Family) -> bool:
        """Two classes have rows. For counts and amounts, the same test says that some target is above 0."""
        return not isinstance(family, Likelihood) or bool(np.count_nonzero(self.counts) >= 2)

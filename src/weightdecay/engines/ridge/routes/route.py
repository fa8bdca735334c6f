"""What a route is asked, and what it may answer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from weightdecay.data.source import Chunk
from weightdecay.data.splits import Subset
from weightdecay.data.wide import Columns
from weightdecay.engines.ridge.kernel import Kernel
from weightdecay.engines.ridge.spectrum import RidgePath, Spectrum
from weightdecay.engines.ridge.summaries import Summaries


class DeclinedError(Exception):
    """A route can't promise the accuracy here, or would be the slower one. The message says why."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Ridge regression on some rows: all of them for the final fit, or a fold's training rows."""

    data: Summaries
    rows: Subset
    least_decay: float = 0.0  # of the final fit, whose grid may yet have to be found
    fold_alphas: np.ndarray | None = None  # a fold gets the final fit's total penalties
    test_rows: Subset | None = None  # if only these will be predicted, so that no coefficients are needed
    careful: bool = False  # a fast route has turned out not to be accurate enough
    any_size: bool = False  # a route may not decline for being the slower one

    def least_alpha(self, weight: float) -> float:
        """The weakest total penalty, for rows of this total weight."""
        return self.least_decay * weight if self.fold_alphas is None else self.fold_alphas[0]

    @cached_property
    def wide(self) -> tuple[Kernel, Columns]:
        """Made once, for all the wide routes that are tried."""
        products, columns = self.data.row_products(self.rows)
        return Kernel.of(products, columns.Y, columns.chunk.weights, columns.scaling, self.data.options), columns


@dataclass(frozen=True, eq=False)
class FoldModels:
    """A fold needs no spectrum, only its models."""

    path: RidgePath
    exact_gains: bool  # they may not be compressed
    test_rows: Chunk | None = None  # in the path's own features, if those are not the data's


@dataclass(frozen=True)
class Route:
    name: str
    is_wide: bool  # it works on rows × rows, not features × features
    is_careful: bool  # it squares nothing that is ill-conditioned
    solve: Callable[[Problem], Spectrum | FoldModels]  # or raises DeclinedError

    @property
    def kind(self) -> str:
        return f"{'wide' if self.is_wide else 'tall'}, {'careful' if self.is_careful else 'fast'}"

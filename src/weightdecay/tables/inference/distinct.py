"""About how many different values a column has, in bounded memory."""

from dataclasses import dataclass

import numpy as np
from pandas.util import hash_array

_KEPT = 8192


@dataclass(frozen=True, eq=False)
class Distinct:
    """The smallest hashes. If the k-th of them lies at the share u of all hashes, there are about (k - 1)/u values."""

    smallest: np.ndarray
    n_cells: int

    @staticmethod
    def of(values: np.ndarray, n_cells: int) -> Distinct:
        return Distinct(_smallest(hash_array(values, categorize=False)), n_cells)

    def __add__(self, other: Distinct) -> Distinct:
        return Distinct(_smallest(np.concatenate([self.smallest, other.smallest])), self.n_cells + other.n_cells)

    @property
    def count(self) -> float:
        """Exact up to 8,192, and then within a few percent."""
        return len(self.smallest) if len(self.smallest) < _KEPT else (_KEPT - 1) * 2.0**64 / float(self.smallest[-1])


def _smallest(hashes: np.ndarray) -> np.ndarray:
    ordered = np.sort(hashes)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])[:_KEPT].copy()

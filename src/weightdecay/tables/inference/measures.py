"""Facts about each column's values that add up over blocks. Stored numbers and typed ones are alike by now."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from weightdecay.data.arrays import LARGEST_VALUE
from weightdecay.tables.columns.encoder import Encoder, require_usable
from weightdecay.tables.inference.distinct import Distinct
from weightdecay.tables.read.block import Block


@dataclass(frozen=True, eq=False)
class Measures:
    """Each array has an entry for each column."""

    count: np.ndarray
    total: np.ndarray
    low: np.ndarray
    high: np.ndarray
    n_low: np.ndarray  # cells at the lowest value
    n_high: np.ndarray
    whole: np.ndarray
    distinct: dict[int, Distinct]  # of columns that may be identifiers or may count the rows

    @staticmethod
    def of(encoder: Encoder, named: Collection[int], n_read: int, block: Block) -> Measures:
        """`named` are columns whose different values are counted whatever they hold."""
        values = encoder.values(block)
        low, high = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        if max(-low.min(), high.max()) >= LARGEST_VALUE:
            require_usable(block, values, encoder.names)
        total, count = values.sum(axis=0), np.full(values.shape[1], len(values))
        gappy = np.isnan(total)
        total[gappy], count[gappy] = np.nansum(values[:, gappy], axis=0), (~np.isnan(values[:, gappy])).sum(axis=0)
        whole = ~(np.floor(low) < low) & ~(np.floor(high) < high)  # most columns need no further look
        whole[whole] = ~(np.floor(values[:, whole]) < values[:, whole]).any(axis=0)

        may_count = whole & ~gappy & (low >= 0) & (high <= n_read) & (high - low >= len(values) - 1)
        distinct = {}
        for index in {*np.flatnonzero(may_count).tolist(), *named} if len(values) else ():
            cells = values[~np.isnan(values[:, index]), index] + 0.0
            distinct[index] = Distinct.of(cells, len(cells))
        n_low, n_high = (np.count_nonzero(values == end, axis=0) for end in (low, high))
        return Measures(count, total, low, high, n_low, n_high, whole, distinct)

    def __add__(self, other: Measures) -> Measures:
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        both = {index: self.distinct[index] + other.distinct[index] for index in self.distinct.keys() & other.distinct}
        return Measures(
            self.count + other.count,
            self.total + other.total,
            low,
            high,
            self.n_low * (self.low == low) + other.n_low * (other.low == low),
            self.n_high * (self.high == high) + other.n_high * (other.high == high),
            self.whole & other.whole,
            self.distinct | other.distinct | both,
        )

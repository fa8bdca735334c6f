"""A sample's columns in a few bins each, for quick looks at what the errors depend on."""

from dataclasses import dataclass

import numpy as np

from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.read.names import name_key

N_BINS = 16
_MOST_COLUMNS = 48


@dataclass(frozen=True, eq=False)
class Bins:
    places: list[int]  # of the columns, in the encoder
    codes: np.ndarray  # (columns, rows): a number's quantile, or a level's rank by its rows

    @staticmethod
    def of(encoder: Encoder, values: np.ndarray, effects: np.ndarray) -> Bins:
        """In a wide table, only the columns with the largest `effects`, which has an entry for each feature."""
        sizes = np.maximum.reduceat(effects, encoder.starts[:-1])
        largest = np.argsort(-sizes, kind="stable")[:_MOST_COLUMNS].tolist()
        places = sorted(largest, key=lambda place: name_key(encoder.names[place]))
        codes = np.empty((len(places), len(values)), np.intp)
        for own, place in zip(codes, places, strict=True):
            if place in encoder.categories:
                ranks = np.argsort(-np.array(encoder.categories[place].counts), kind="stable").argsort()
                own[:] = np.minimum(ranks[np.nan_to_num(values[:, place]).astype(np.intp)], N_BINS - 1)
            else:
                own[:] = quantile_codes(encoder.amounts[place].filled(values[:, place]))
        return Bins(places, codes)

    def surprise(self, errors: np.ndarray) -> np.ndarray:
        """How far each column's bins differ in their mean error, in standard deviations of what chance would give."""
        shape, centred = (len(self.codes), N_BINS), errors - errors.mean()
        flat = (self.codes + N_BINS * np.arange(shape[0])[:, None]).ravel()
        totals, squares = (
            np.bincount(flat, np.tile(each, shape[0]), shape[0] * N_BINS).reshape(shape)
            for each in (centred, centred**2)
        )
        dof = np.maximum(np.count_nonzero(squares, axis=1) - 1, 1)
        return ((totals**2 / (squares + 1e-300)).sum(axis=1) - dof) / np.sqrt(2 * dof)


def quantile_codes(values: np.ndarray) -> np.ndarray:
    """Equal values share the middle one of the bins that they span."""
    ordered = np.sort(values)
    edges = ordered[np.arange(1, N_BINS) * len(values) // N_BINS]
    return (edges.searchsorted(values, "left") + edges.searchsorted(values, "right")) // 2

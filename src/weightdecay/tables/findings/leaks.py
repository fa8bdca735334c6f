"""Columns that give the target away, from sums over every row. A row counts wherever its cells are filled."""

from dataclasses import dataclass

import numpy as np

from weightdecay.tables.columns.encoder import Encoder

FEWEST_ROWS = 15
_LIMITS = (1e-3, 1e-4, 1e-4, 1e-8, 1e-8, 1e-8)  # the share of variance left unexplained by 1, 2, ... columns
_UNLIKE_ZEROS = 0.08  # of the zeros, or of the other rows if those are fewer
_ROWS_EACH = 5  # for each column or level


@dataclass(frozen=True, eq=False)
class LeakSearch:
    """Of one target: each column alone, and those with the largest effects together."""

    encoder: Encoder
    largest: list[int]

    @staticmethod
    def of(encoder: Encoder, effects: np.ndarray) -> LeakSearch:
        """`effects` has an entry for each feature."""
        single = np.flatnonzero(np.diff(encoder.starts) == 1)
        order = np.argsort(-effects[encoder.starts[single]], kind="stable")
        return LeakSearch(encoder, single[order[: len(_LIMITS)]].tolist())

    def sums(self, values: np.ndarray, columns: Columns, y: np.ndarray) -> tuple[np.ndarray, ...]:
        """`y` is about centred."""
        powers = np.stack([np.ones(len(y)), y, y * y])
        of_y = np.tile(powers.sum(axis=1)[:, None], values.shape[1])  # n, Σy and Σy², where each column is filled
        of_y[:, columns.gappy] = powers @ columns.present
        alone = np.vstack([of_y, columns.total, columns.squares, y @ columns.centred])

        A, together = np.column_stack([powers[:2].T, columns.centred[:, self.largest]]), []
        gaps = np.logical_or.accumulate(np.isnan(values[:, self.largest]), axis=1)
        whole = A.T @ A
        for count in range(2, len(self.largest) + 1):
            complete = A[~gaps[:, count - 1]] if gaps[:, count - 1].any() else None
            together.append((whole if complete is None else complete.T @ complete)[: count + 2, : count + 2])
        by_level = [
            np.stack(
                [
                    np.bincount(np.nan_to_num(values[:, index]).astype(np.intp), each, len(column.levels))
                    for each in powers
                ]
            )
            for index, column in self.encoder.categories.items()
        ]
        return alone, *together, *by_level

    def culprits(self, sums: tuple[np.ndarray, ...]) -> list[str]:
        n_together = max(len(self.largest) - 1, 0)
        alone, together, by_level = sums[0], sums[1 : 1 + n_together], sums[1 + n_together :]
        n, y, yy, x, xx, xy = alone
        with np.errstate(all="ignore"):
            variance = yy - y * y / n
            left = 1 - (xy - x * y / n) ** 2 / ((xx - x * x / n) * variance)
            left[(n < FEWEST_ROWS) | ~(variance > 1e-9 * yy) | ~(xx - x * x / n > 1e-9 * xx)] = 1
            for index, (count, total, squares) in zip(self.encoder.categories, by_level, strict=True):
                enough = count.sum() >= _ROWS_EACH * len(count)
                left[index] = np.nansum(squares - total**2 / count) / variance[index] if enough else 1
        if (found := np.flatnonzero(left < _LIMITS[0])).size:
            return [self.encoder.names[index] for index in found]
        for count, products in enumerate(together, 2):
            if products[0, 0] >= max(_ROWS_EACH * count, FEWEST_ROWS) and _unexplained(products) < _LIMITS[count - 1]:
                return [self.encoder.names[index] for index in sorted(self.largest[:count])]
        return []


@dataclass(frozen=True, eq=False)
class Columns:
    """A block's values less their means, with 0 in the gaps."""

    centred: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    gappy: np.ndarray
    present: np.ndarray  # (rows, gappy columns)

    @staticmethod
    def of(values: np.ndarray, means: np.ndarray) -> Columns:
        centred = values - means
        total = centred.sum(axis=0)
        gappy = np.flatnonzero(np.isnan(total))
        present = ~np.isnan(centred[:, gappy])
        centred[:, gappy] = np.where(present, centred[:, gappy], 0)
        total[gappy] = centred[:, gappy].sum(axis=0)
        return Columns(centred, total, np.vecdot(centred.T, centred.T), gappy, present)


def _unexplained(products: np.ndarray) -> float:
    """From AᵀA, where A is [1, y, columns]: the share of y's variance that least squares leaves."""
    covariance = products[1:, 1:] - np.outer(products[0, 1:], products[0, 1:]) / products[0, 0]
    if not (covariance.diagonal() > 1e-9 * products.diagonal()[1:]).all():
        return 1.0
    sizes = np.sqrt(covariance.diagonal())
    correlation = covariance / sizes / sizes[:, None]
    with_y = correlation[0, 1:]
    return float(1 - with_y @ np.linalg.lstsq(correlation[1:, 1:], with_y, rcond=1e-10)[0])


def zero_counts(values: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """For each target and column: the target's zeros, and the rows in which just one of the two is 0 or empty."""
    is_nothing, is_zero = ~(np.abs(values) > 0), Y == 0
    both = np.array([np.count_nonzero(is_nothing[rows], axis=0) for rows in is_zero.T])
    zeros = np.broadcast_to(is_zero.sum(axis=0)[:, None], both.shape)
    return np.stack([zeros, zeros + np.count_nonzero(is_nothing, axis=0) - 2 * both], axis=1)


def with_the_same_zeros(counts: np.ndarray, n_rows: int) -> np.ndarray:
    """Marks columns that are 0 just where the target is, or just where it isn't: a claim's cost beside its count."""
    zeros, unlike = counts
    rarer = np.minimum(zeros, n_rows - zeros)
    return (rarer >= FEWEST_ROWS) & (np.minimum(unlike, n_rows - unlike) <= _UNLIKE_ZEROS * rarer)

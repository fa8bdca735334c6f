"""Apply every strength's gains to a chunk of rows, a cache-sized block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import Array, cells_at_once, is_card, is_tensor, like, namespace
from weightdecay.data.arrays import slices
from weightdecay.engines.ridge.spectrum import WORTH_COMPRESSING, few_curves

_PRODUCT_ROWS = 256
BLOCK_CELLS = 2**18  # on smaller blocks, threads spend their time passing the GIL around

Blocks = Iterator[tuple[slice, Array]]


@dataclass(frozen=True, eq=False)
class Gains:
    """A factor for each of k directions and A strengths, held as `narrow @ wide` where that is cheaper."""

    narrow: np.ndarray
    wide: np.ndarray | None

    @staticmethod
    def of(gain: np.ndarray, uses: int, exact: bool) -> Gains:
        """`uses` counts the vectors that it will meet. `exact` keeps tiny gains to full relative accuracy."""
        if exact or uses * gain.size <= WORTH_COMPRESSING:
            return Gains(gain, None)
        narrow, curves = few_curves(gain)
        if narrow.size + curves.size > gain.size:
            return Gains(gain, None)
        return Gains(narrow, np.vstack([curves, np.ones(gain.shape[1])]))

    def apply(self, base: Array, Q: Array, z: np.ndarray) -> Blocks:
        """base[t] + Σ gain[k, a]·z[k, t]·Q[k], as blocks (targets, A, m). Q is (k, m) and base is (T, m)."""
        xp, (rank, n_curves), n_rows = namespace(Q), self.narrow.shape, Q.shape[1]
        narrow, z = like(self.narrow.T, Q), like(z.T, Q)
        wide = None if self.wide is None else like(self.wide.T, Q)
        base = base if is_tensor(base) else np.ascontiguousarray(base)
        cells = cells_at_once(Q.device) if is_tensor(Q) and is_card(Q.device) else BLOCK_CELLS
        inner = max(1, cells // (n_rows * (n_curves if wide is None else len(wide))))
        for group in slices(len(z), max(min(inner, cells // (rank * n_curves + 1)), _PRODUCT_ROWS // n_curves)):
            count = group.stop - group.start
            weights = (z[group, None] * narrow).reshape(count * n_curves, rank)
            mixed = (weights @ Q).reshape(count, n_curves, n_rows)
            for part in slices(count, inner):
                targets = slice(group.start + part.start, group.start + part.stop)
                block = mixed[part]
                if wide is None:
                    block += base[targets, None]
                else:
                    block = wide @ xp.concat([block, base[targets, None]], axis=1)
                yield targets, block

    def apply_one(self, base: Array, Q: Array) -> Array:
        """base + Σ gain[k, a]·Q[k], (A, m)."""
        return next(self.apply(base[None], Q, np.ones((len(Q), 1))))[1][0]

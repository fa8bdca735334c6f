"""Residuals of every strength and target on a chunk of rows. All held-out residuals pass through `score`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, host, is_sparse, like
from weightdecay.data.source import Chunk
from weightdecay.data.sparse import subtract_sparse
from weightdecay.engines.ridge.scoring.gains import BLOCK_CELLS, Blocks, Gains
from weightdecay.engines.ridge.spectrum import RidgePath
from weightdecay.results.consumers import Consumers, HeldOut
from weightdecay.results.tally import Tally, tally

Scored = tuple[Tally, tuple[Any, ...] | None]  # the losses, and what each consumer made of the residuals


def score(chunk: Chunk, residuals: Blocks, consumers: Consumers) -> Scored:
    """The last strength in `residuals` is the baseline, which consumers don't see."""
    wanted, n_wanted_targets, kept = consumers.wanted(chunk.numbers), consumers.n_targets, []

    def losses() -> Iterator[Array]:
        for targets, block in residuals:
            if targets.start < n_wanted_targets and len(wanted):
                kept.append(host(block[: n_wanted_targets - targets.start, :-1][:, :, wanted]))
            block *= block
            yield block

    total = tally(losses(), chunk.Y.shape[1], chunk.weights)
    if not kept:
        return total, None
    truth = chunk.Y[wanted, :n_wanted_targets].T
    return total, consumers.take(
        HeldOut(chunk.numbers[wanted], truth, kept[0] if len(kept) == 1 else np.concatenate(kept))
    )


def divided(blocks: Blocks, divisor: Array) -> Blocks:
    for targets, block in blocks:
        block /= divisor
        yield targets, block


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores a path's models on rows that they were not fitted to."""

    path: RidgePath
    gains: Gains
    consumers: Consumers

    @staticmethod
    def of(path: RidgePath, n_rows: int, exact: bool, consumers: Consumers) -> Scorer:
        return Scorer(path, Gains.of(-path.gain, n_rows * path.z.shape[1], exact), consumers)

    @property
    def chunk_rows(self) -> int:
        n_features, n_strengths = len(self.path.basis), self.path.gain.shape[1]
        cached = max(BLOCK_CELLS // max(n_strengths, n_features), 1024)
        return max(min(cached, 2**22 // (n_features + self.path.z.shape[1])), 64)

    def coordinates(self, X: Array) -> Array:
        """The centred rows times the basis, (k, m)."""
        scaling, basis = self.path.scaling, like(self.path.basis, X)
        if is_sparse(X):
            X, pending = subtract_sparse(X, scaling.x)
            Q = (X @ basis).T
        elif scaling.near_zero:
            Q, pending = basis.T @ X.T, scaling.x.mean
        else:
            return basis.T @ scaling.x.subtract_from(X).T
        Q -= (like(pending, Q) @ basis)[:, None]
        return Q

    def residuals(self, chunk: Chunk, Q: Array) -> Blocks:
        return self.gains.apply(self.path.scaling.y.subtract_from(like(chunk.Y, Q)).T, Q, self.path.z)

    def __call__(self, chunk: Chunk) -> Scored:
        return score(chunk, self.residuals(chunk, self.coordinates(chunk.X)), self.consumers)

"""Residuals of every strength and target on a chunk of rows, a cache-sized block at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from weightdecay.base.devices import Array, host, is_sparse, is_tensor, like, namespace
from weightdecay.data.arrays import slices
from weightdecay.data.source import Chunk
from weightdecay.data.sparse import subtract_sparse
from weightdecay.engines.ridge.spectrum import WORTH_COMPRESSING, Path, few_curves
from weightdecay.results.linear import HeldOutSample
from weightdecay.results.tally import Tally, tally

_PRODUCT_ROWS = 256
_BLOCK_CELLS = 2**18  # on smaller blocks, threads spend their time passing the GIL around
_DEVICE_BLOCK_CELLS = 2**26

Blocks = Iterator[tuple[slice, Array]]


@dataclass(frozen=True, eq=False)
class Mixer:
    """Applies a matrix of gains (k, A), held as `narrow @ wide` where that is cheaper."""

    narrow: np.ndarray
    wide: np.ndarray | None

    @staticmethod
    def of(gain: np.ndarray, uses: int, exact: bool) -> "Mixer":
        """`uses` counts the vectors that it will meet. `exact` keeps tiny gains to full relative accuracy."""
        if exact or uses * gain.size <= WORTH_COMPRESSING:
            return Mixer(gain, None)
        narrow, curves = few_curves(gain)
        if narrow.size + curves.size > gain.size:
            return Mixer(gain, None)
        return Mixer(narrow, np.vstack([curves, np.ones(gain.shape[1])]))

    def apply(self, base: Array, Q: Array, z: np.ndarray) -> Blocks:
        """base[t] + Σ gain[k, a]·z[k, t]·Q[k], as blocks (targets, A, m). Q is (k, m) and base is (T, m)."""
        xp, (rank, n_curves), n_rows = namespace(Q), self.narrow.shape, Q.shape[1]
        narrow, z = like(self.narrow.T, Q), like(z.T, Q)
        wide = None if self.wide is None else like(self.wide.T, Q)
        base = base if is_tensor(base) else np.ascontiguousarray(base)
        cells = _DEVICE_BLOCK_CELLS if is_tensor(Q) and Q.device.type != "cpu" else _BLOCK_CELLS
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


@dataclass(frozen=True)
class Sampling:
    """Which residuals are kept: every `stride`-th row's, for the first `n_targets`."""

    stride: int
    n_targets: int

    def rows(self, chunk: Chunk) -> np.ndarray:
        return np.flatnonzero(chunk.numbers % self.stride == 0)


Piece = tuple[np.ndarray, np.ndarray, np.ndarray]  # row numbers (m,), truth (t, m), residuals (t, A, m)
Scored = tuple[Tally, list[Piece]]


def score(chunk: Chunk, residuals: Iterable[tuple[slice, Array]], sampling: Sampling) -> Scored:
    picked, kept = sampling.rows(chunk), []

    def losses() -> Iterator[Array]:
        for targets, block in residuals:
            if targets.start < sampling.n_targets and len(picked):
                kept.append(host(block[: sampling.n_targets - targets.start][:, :, picked]))
            block *= block
            yield block

    total = tally(losses(), chunk.Y.shape[1], chunk.weights)
    if not kept:
        return total, []
    truth = chunk.Y[picked, : sampling.n_targets].T
    return total, [(chunk.numbers[picked], truth, kept[0] if len(kept) == 1 else np.concatenate(kept))]


def assemble(pieces: list[Piece], most: int) -> HeldOutSample | None:
    """The kept residuals in row order, less the baseline's."""
    if not pieces:
        return None
    numbers, truth, residuals = pieces[0]
    if len(pieces) > 1:
        numbers, truth, residuals = (np.concatenate(parts, axis=-1) for parts in zip(*pieces, strict=True))
        order = numbers.argsort(kind="stable")[:: -(-len(numbers) // most)]
        truth, residuals = truth[:, order], residuals[:, :, order]
    return HeldOutSample(truth, residuals[:, :-1])


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores a path's models on rows that they were not fitted to."""

    path: Path
    mixer: Mixer
    sampling: Sampling

    @staticmethod
    def of(path: Path, n_rows: int, exact: bool, sampling: Sampling) -> "Scorer":
        return Scorer(path, Mixer.of(-path.gain, n_rows * path.z.shape[1], exact), sampling)

    @property
    def chunk_rows(self) -> int:
        n_features, n_strengths = len(self.path.basis), self.path.gain.shape[1]
        cached = max(_BLOCK_CELLS // max(n_strengths, n_features), 1024)
        return max(min(cached, 2**22 // (n_features + self.path.z.shape[1])), 64)

    def coordinates(self, X: Array) -> Array:
        """The centred rows times the basis, (k, m)."""
        frame, basis = self.path.frame, like(self.path.basis, X)
        if is_sparse(X):
            X, pending = subtract_sparse(X, frame.x)
            Q = (X @ basis).T
        elif frame.near_zero:
            Q, pending = basis.T @ X.T, frame.x.mean
        else:
            return basis.T @ frame.x.subtract_from(X).T
        Q -= (like(pending, Q) @ basis)[:, None]
        return Q

    def residuals(self, chunk: Chunk, Q: Array) -> Blocks:
        return self.mixer.apply(self.path.frame.y.subtract_from(like(chunk.Y, Q)).T, Q, self.path.z)

    def __call__(self, chunk: Chunk) -> Scored:
        return score(chunk, self.residuals(chunk, self.coordinates(chunk.X)), self.sampling)

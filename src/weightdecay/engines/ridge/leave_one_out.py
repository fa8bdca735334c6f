"""Leave-one-out residuals in closed form: a row's own residual divided by 1 - h, its leverage's complement."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.base.devices import Array, host, like
from weightdecay.data.arrays import slices
from weightdecay.data.rowsets import AllBut, Everything, Listed
from weightdecay.data.scaling import column_squares
from weightdecay.data.source import Chunk, Job, combine, join
from weightdecay.data.splits import Subset
from weightdecay.engines.ridge import careful
from weightdecay.engines.ridge.fitter import Fitter
from weightdecay.engines.ridge.moments import Triangle
from weightdecay.engines.ridge.residuals import Blocks, Mixer, Scored, Scorer, score
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Frame, Hat, Path, Spectrum

_REPAIR_BELOW = 0.25  # of 1 - h. Leverages add up to the rank, so few rows can be this close to 1
_OUTLIER = 1e7
_PERFECT = 1e-12  # of the targets' norm. Smaller residuals are the targets' own rounding, which no refit removes


def leave_one_out(fitter: Fitter, spectrum: Spectrum, path: Path, alphas: np.ndarray) -> Scored | None:
    """None where the fast route turns out not to be accurate enough."""
    source, fast = fitter.source, spectrum.noise > 0
    if spectrum.hat is not None:
        assert fitter.whole_kernel is not None
        chunk = fitter.whole_kernel[1].chunk
        return _from_hat(spectrum.hat, spectrum.s, spectrum.z, alphas, chunk, fitter, None if fast else spectrum.frame)

    scorer = Scorer.of(path, source.n_rows, not fast, fitter.sampling)
    least_gap = max(spectrum.error(alphas[0]), 4 * EPSILON) / TOLERANCE if fast else _REPAIR_BELOW
    work = _ChunkScorer(scorer, 1 / spectrum.frame.weight if fitter.options.fit_intercept else 0.0, least_gap)
    ((scored, risky),) = source.run([Job(work, scorer.chunk_rows)])
    if not risky:
        return scored
    return None if fast else combine(scored, _repair(fitter, spectrum, join(risky), alphas))


@dataclass(frozen=True, eq=False)
class _ChunkScorer:
    """Scores the rows whose 1 - h is safe to divide by, and hands back the others."""

    scorer: Scorer
    intercept_leverage: float  # per unit of weight
    least_gap: float

    def __call__(self, chunk: Chunk) -> tuple[Scored | None, list[Chunk]]:
        Q = self.scorer.coordinates(chunk.X)
        weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
        squares = Q * Q
        if chunk.weights is not None:
            squares *= like(weights, Q)
        gap = self.scorer.mixer.apply_one(like(1 - weights * self.intercept_leverage, Q), squares)

        risky = []
        safe = host(gap[0]) >= self.least_gap  # the weakest penalty has the highest leverage
        if not safe.all():
            risky, rows = [chunk.take(np.flatnonzero(~safe)).dense()], np.flatnonzero(safe)
            if len(rows) == 0:
                return None, risky
            chunk, Q, gap = chunk.take(rows), Q[:, rows], gap[:, rows]
        return score(chunk, _divided(self.scorer.residuals(chunk, Q), gap), self.scorer.sampling), risky


def _divided(blocks: Blocks, divisor: Array) -> Blocks:
    for targets, block in blocks:
        block /= divisor
        yield targets, block


def _from_hat(
    hat: Hat,
    s: np.ndarray,
    z: np.ndarray,
    alphas: np.ndarray,
    chunk: Chunk,
    fitter: Fitter,
    careful_frame: Frame | None,
    outliers: Any = (),
) -> Scored:
    """Both the residual and 1 - h as sums of terms that don't cancel. `chunk` holds the hat's first rows.

    With f = α/(s + α), 1 - h = ‖null[i]‖² + Σ U²·f. For a row that the model can always fit, the first term
    is zero, and α cancels from the ratio: that is what makes α = 0 possible there.
    """
    weights = np.ones(len(chunk)) if chunk.weights is None else chunk.weights
    null = hat.null[: len(chunk)]
    floor = np.vecdot(null, null)
    free = floor <= hat.noise**2 * np.minimum(np.median(weights) / weights, 1) if null.size else floor == 0
    least = s.min() if len(s) else 1.0
    gains = [np.column_stack([top / (s[:, None] + alphas), np.ones(len(s))]) for top in (alphas, least + alphas)]
    null = null * ~free[:, None]
    total: Any = None
    regular = np.ones(len(chunk), np.bool_)
    if careful_frame is not None:
        for row in sorted({*outliers, *_doubtful_rows(hat, null, z, free, gains)}):
            regular[row] = False
            total = combine(total, _refit(fitter, careful_frame, chunk.take(np.array([row])), alphas))

    for members, gain in zip((~free & regular, free & regular), gains, strict=True):
        found = np.flatnonzero(members)
        mixer = Mixer.of(gain, len(found) * z.shape[1], exact=careful_frame is not None)
        for rows in (found[part] for part in slices(len(found), 512)):
            gap, blocks = _gap_and_residuals(mixer, hat.U[rows], null[rows], z, hat.null_z)
            blocks = _divided(blocks, gap * np.sqrt(weights[rows]))
            total = combine(total, score(replace(chunk, X=chunk.Y).take(rows), blocks, fitter.sampling))
    return total


def _gap_and_residuals(
    mixer: Mixer, U: np.ndarray, null: np.ndarray, z: np.ndarray, null_z: np.ndarray
) -> tuple[np.ndarray, Blocks]:
    return mixer.apply_one(np.vecdot(null, null), U.T**2), mixer.apply((null @ null_z).T, U.T, z)


def _doubtful_rows(hat: Hat, null: np.ndarray, z: np.ndarray, free: np.ndarray, gains: list[np.ndarray]) -> np.ndarray:
    """Rows whose 1 - h is so small that rounding in U would show in the loss, such as one with a huge cell."""
    if len(z) + len(hat.null_z) < 2:
        return np.arange(0)
    blend = 1 / (np.sqrt(column_squares(z) + column_squares(hat.null_z)) + 1e-300)  # all targets in one
    z, null_z, U = z @ blend[:, None], hat.null_z @ blend[:, None], hat.U[: len(free)]
    residuals, errors = np.empty((2, gains[0].shape[1], len(free)))
    with np.errstate(all="ignore"):
        for rows, gain, beyond in zip((~free, free), gains, (np.linalg.norm(null_z), 0.0), strict=True):
            if rows.any():
                gap, ((_, block),) = _gap_and_residuals(Mixer(gain, None), U[rows], null[rows], z, null_z)
                residuals[:, rows] = block[0] / gap
                errors[:, rows] = 4 * EPSILON * (gain.T @ np.abs(z) + beyond) / gap
        sizes = np.linalg.norm(residuals, axis=1, keepdims=True)
        doubt = np.fmax.reduce(errors / np.where(sizes > _PERFECT, sizes, np.inf))
    return np.flatnonzero(doubt > TOLERANCE)


def _refit(fitter: Fitter, frame: Frame, row: Chunk, alphas: np.ndarray) -> Scored:
    source = fitter.source
    alone = Fitter(source, replace(fitter.options, scale=frame.scale), [Everything()], fitter.sampling)
    spectrum = alone.fit(Subset(AllBut(Listed(row.numbers)), source.n_rows - 1), lambda _: 0.0, careful=True)
    assert spectrum is not None
    row = replace(row, X=host(row.X).astype(np.float64))
    return Scorer.of(spectrum.path(alphas, source.layout), 1, True, fitter.sampling)(row)


def _repair(fitter: Fitter, spectrum: Spectrum, risky: Chunk, alphas: np.ndarray) -> Scored:
    """Score rows of leverage near 1 exactly: there are few, and a triangle stands in for all the others."""
    frame, intercept = spectrum.frame, fitter.options.fit_intercept
    (rest,) = fitter.source.run([Job(Triangle.of, fitter.chunk_rows, AllBut(Listed(np.sort(risky.numbers))))])
    # About the other rows' means, a level that only these rows have is an exact zero everywhere else.
    x, y = (rest.means.x, rest.means.y) if rest and intercept else (frame.x, frame.y)
    ones = np.ones(len(risky)) if risky.weights is None else np.sqrt(risky.weights)
    A, Y = ones[:, None] * x.subtract_from(risky.X), ones[:, None] * y.subtract_from(risky.Y)
    outliers = np.arange(0)
    if rest:
        # Beside a cell this large, the rest of its column is lost, and it looks like a level that is seen once.
        usual = np.sqrt(column_squares(rest.R))
        outliers = np.flatnonzero(((np.abs(A) > _OUTLIER * usual) & (usual > 0)).any(axis=1))
        root = rest.means.weight**0.5
        A = np.vstack([A, root * x.gap_to(rest.means.x), rest.R])
        Y = np.vstack([Y, root * y.gap_to(rest.means.y), rest.RY])
        ones = np.concatenate([ones, [root], np.zeros(len(rest.R))])
    tolerance = careful.rank_tolerance(fitter.source.n_rows, A.shape[1])
    factors = careful.factorize(A / frame.scale, Y, ones if intercept else None, tolerance)
    return _from_hat(factors.hat, factors.s, factors.z, alphas, risky, fitter, frame, outliers)

"""Held-out losses over folds. Every fold is fitted with the final model's total penalty."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import CHUNK_CELLS, slices
from weightdecay.data.source import Job, join
from weightdecay.data.splits import Folds
from weightdecay.engines.ridge.fitter import Fitter
from weightdecay.engines.ridge.moments import Moments
from weightdecay.engines.ridge.residuals import Piece, Scored, Scorer
from weightdecay.engines.ridge.shared_kernel import from_shared_kernel
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, Path
from weightdecay.results.tally import Tally, tally

_WAITING_BYTES = 2**27  # of fitted folds that wait to share one pass over their test rows


@dataclass(frozen=True, eq=False)
class _FoldScore:
    loss: np.ndarray  # (T, A + 1)
    weight: float
    pieces: list[Piece]
    by_row: Tally | None = None

    @staticmethod
    def of_rows(scored: Scored) -> "_FoldScore":
        return _FoldScore(scored[0].mean[:-1], scored[0].weight, scored[1], scored[0])


def cross_validate(fitter: Fitter, folds: Folds, alphas: np.ndarray) -> tuple[Tally, list[Piece], np.ndarray]:
    """The pooled losses, the sampled residuals, and each fold's losses (T, A + 1, folds)."""
    scores = [score for _, score in sorted(_fold_scores(fitter, folds, alphas), key=lambda pair: pair[0])]
    by_fold = np.stack([score.loss for score in scores], axis=-1)
    pieces = [piece for score in scores for piece in score.pieces]
    if len(scores) == 1 and scores[0].by_row:  # with no spread between folds, the rows give the standard error
        return scores[0].by_row, pieces, by_fold
    with np.errstate(over="ignore", invalid="ignore"):
        return tally([by_fold], len(by_fold), np.array([score.weight for score in scores])), pieces, by_fold


def _fold_scores(fitter: Fitter, folds: Folds, alphas: np.ndarray) -> Iterator[tuple[int, _FoldScore]]:
    source = fitter.source
    waiting: dict[int, Job] = {}
    waiting_bytes = 0
    for number, split in enumerate(folds.splits):
        if scored := from_shared_kernel(fitter, split, alphas):
            yield number, _FoldScore.of_rows(scored)
        else:
            fitted = fitter.path(split.train, alphas)
            if fitted is None:
                raise _weightless("training", number)
            path, exact = fitted
            summarized = not (exact or fitter.is_wide(split.train.count)) and len(folds.blocks) > 1
            if summarized and (score := _from_block(fitter, number, path)):
                yield number, score
            else:
                scorer = Scorer.of(path, split.test.count, exact, fitter.sampling)
                waiting[number] = Job(scorer, scorer.chunk_rows, split.test.rows)
                waiting_bytes += path.basis.nbytes
        if waiting and (waiting_bytes > _WAITING_BYTES or number == len(folds.splits) - 1):
            for finished, scored in zip(waiting, source.run(list(waiting.values())), strict=True):
                if scored is None:
                    raise _weightless("test", finished)
                yield finished, _FoldScore.of_rows(scored)
            waiting, waiting_bytes = {}, 0


def _weightless(part: str, number: int) -> InputError:
    return InputError(f"The {part} set of split {number} is empty: all its rows have weight 0.")


def _from_block(fitter: Fitter, number: int, path: Path) -> _FoldScore | None:
    """Score a fold from its moments, with no second look at its rows."""
    if fitter.block_summaries[number] is None:
        return None
    moments, sampled = fitter.block_summaries[number]
    loss = _loss_from_moments(path, moments)
    if loss is None:
        return None
    shown = slice(fitter.sampling.n_targets)
    pieces = []
    if sampled:
        rows, frame = join(sampled), path.frame
        Q = frame.x.subtract_from(rows.X) @ path.basis
        residuals = frame.y.subtract_from(rows.Y).T[shown, None] - (path.z.T[shown, None] * path.gain.T) @ Q.T
        pieces.append((rows.numbers, rows.Y.T[shown], residuals))
    return _FoldScore(loss, moments.means.weight, pieces)


def _loss_from_moments(path: Path, test: Moments) -> np.ndarray | None:
    """None if the loss is too small a difference of these sums to be trusted."""
    (n_features, rank), n_models = path.basis.shape, path.gain.shape[1]
    xx, xy = test.xx, test.xy
    dx, dy = path.frame.x.gap_to(test.means.x), path.frame.y.gap_to(test.means.y)
    spreads, basis = np.sqrt(xx.diagonal()), path.basis
    rotate = len(dy) * n_models > 2 * n_features  # with many models, it is cheaper to rotate the moments once
    if rotate:
        xx, xy, dx, spreads = basis.T @ xx @ basis, basis.T @ xy, dx @ basis, spreads @ np.abs(basis)
    loss = np.empty((len(dy), n_models))
    for targets in slices(len(dy), 4 * CHUNK_CELLS // (n_features * n_models + 1)):
        count = targets.stop - targets.start
        W = (path.z.T[targets, None] * path.gain.T).reshape(count * n_models, rank)
        W = W if rotate else W @ basis.T
        explained, miss, size = (
            v.reshape(count, n_models) for v in (np.vecdot(W @ xx, W), W @ dx, np.abs(W) @ spreads)
        )
        cross = np.vecdot(W.reshape(count, n_models, len(xy)), xy.T[targets, None])
        yy = test.yy[targets, None]
        squares = yy - 2 * cross + explained + test.means.weight * (dy[targets, None] - miss) ** 2
        if not (EPSILON * (yy + size**2) <= TOLERANCE / 10 * squares).all():
            return None
        loss[targets] = squares / test.means.weight
    return loss

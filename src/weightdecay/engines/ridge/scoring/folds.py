"""Held-out losses over folds. Every fold is fitted with the final model's total penalty."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.threads import single_threaded_blas
from weightdecay.data.arrays import CHUNK_CELLS, slices
from weightdecay.data.rowsets import as_array
from weightdecay.data.source import Job, join, total_of
from weightdecay.data.splits import Folds
from weightdecay.engines.ridge.moments import Moments
from weightdecay.engines.ridge.routes.choice import fold_models
from weightdecay.engines.ridge.routes.route import Problem
from weightdecay.engines.ridge.scoring.residuals import Scored, Scorer
from weightdecay.engines.ridge.spectrum import EPSILON, TOLERANCE, RidgePath
from weightdecay.engines.ridge.summaries import NoWeightError, Summaries
from weightdecay.results.consumers import Consumer, HeldOut
from weightdecay.results.tally import Tally, tally

_WAITING_BYTES = 2**27  # of fitted folds that wait to share one pass over their test rows


@dataclass(frozen=True, eq=False)
class FoldScore:
    loss: np.ndarray  # (T, A + 1)
    weight: float
    consumed: tuple[Any, ...] | None
    by_row: Tally | None = None

    @staticmethod
    def of_rows(scored: Scored) -> FoldScore:
        losses, consumed = scored
        return FoldScore(losses.mean[:-1], losses.weight, consumed, losses)


def pooled(scores: Sequence[FoldScore]) -> tuple[Scored, np.ndarray]:
    """The scores of all folds together, and each one's losses (T, A + 1, folds)."""
    by_fold = np.stack([score.loss for score in scores], axis=-1)
    consumed = total_of(score.consumed for score in scores)
    if len(scores) == 1 and scores[0].by_row:  # with no spread between folds, the rows give the standard error
        return (scores[0].by_row, consumed), by_fold
    with np.errstate(over="ignore", invalid="ignore"):
        return (tally([by_fold], len(by_fold), np.array([score.weight for score in scores])), consumed), by_fold


def fold_scores(
    data: Summaries, folds: Folds, numbers: list[int], alphas: np.ndarray, watchers: Sequence[Consumer]
) -> Iterator[tuple[int, FoldScore]]:
    """The one loop over folds. A fold is scored from what is at hand, or else waits for a pass over its test rows.

    `numbers` name the folds, and `watchers` are shown each one's models.
    """
    source = data.source
    waiting: dict[int, Job] = {}
    waiting_bytes = 0
    for block, (number, split) in enumerate(zip(numbers, folds.splits, strict=True)):
        try:
            problem = Problem(data, split.train, fold_alphas=alphas, test_rows=None if watchers else split.test)
            route, models = fold_models(problem)
        except NoWeightError:
            raise _weightless("training", number) from None
        for watcher in watchers:
            watcher.see_fold(models.path, alphas, as_array(split.test.rows.within(0, source.n_rows)))

        has_moments = not (route.is_wide or route.is_careful) and len(folds.blocks) > 1
        if has_moments and (score := _from_moments(data, block, models.path)):
            yield number, score
        else:
            scorer = Scorer.of(models.path, split.test.count, models.exact_gains, data.consumers)
            if models.test_rows is None:
                waiting[number] = Job(scorer, scorer.chunk_rows, split.test.rows)
                waiting_bytes += models.path.basis.nbytes
            else:
                with single_threaded_blas():  # as in the route: the next fold's work may be SciPy's
                    score = FoldScore.of_rows(scorer(models.test_rows))
                yield number, score

        if waiting and (waiting_bytes > _WAITING_BYTES or number == numbers[-1]):
            for finished, scored in zip(waiting, source.run(list(waiting.values())), strict=True):
                if scored is None:
                    raise _weightless("test", finished)
                yield finished, FoldScore.of_rows(scored)
            waiting, waiting_bytes = {}, 0


def _weightless(part: str, number: int) -> InputError:
    return InputError(f"The {part} set of split {number} is empty: all its rows have weight 0.")


def _from_moments(data: Summaries, block: int, path: RidgePath) -> FoldScore | None:
    """Score a fold with no second look at its rows, beyond those that were kept for the consumers."""
    if data.block_summaries[block] is None:
        return None
    moments, kept = data.block_summaries[block]
    loss = _loss_from_moments(path, moments)
    if loss is None:
        return None
    if not kept:
        return FoldScore(loss, moments.means.weight, None)
    rows, targets = join(kept), slice(data.consumers.n_targets)
    coordinates = path.scaling.x.subtract_from(rows.X) @ path.basis
    fitted = (path.z.T[targets, None] * path.gain.T[:-1]) @ coordinates.T
    residuals = path.scaling.y.subtract_from(rows.Y).T[targets, None] - fitted
    return FoldScore(
        loss, moments.means.weight, data.consumers.take(HeldOut(rows.numbers, rows.Y.T[targets], residuals))
    )


def _loss_from_moments(path: RidgePath, test: Moments) -> np.ndarray | None:
    """Σ(y - Xw)² = yᵀy - 2wᵀXᵀy + wᵀXᵀXw about the test rows' means, plus Σweights·(the miss at those means)².

    None if the loss is too small a difference of these sums to be trusted.
    """
    (n_features, rank), n_models = path.basis.shape, path.gain.shape[1]
    xx, xy = test.xx, test.xy
    dx, dy = path.scaling.x.gap_to(test.means.x), path.scaling.y.gap_to(test.means.y)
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

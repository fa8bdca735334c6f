"""Many small folds in closed form, as when each group is left out in turn.

With H the hat matrix of the fit to all rows, leaving out the rows G turns their residuals r into (I - H_GG)⁻¹·r.
For one row that is the formula of leave-one-out. Rows here are multiplied by the roots of their weights.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from weightdecay.base.threads import threads_for
from weightdecay.data.arrays import slices
from weightdecay.data.source import ArraySource, Chunk, add_up
from weightdecay.data.splits import Folds
from weightdecay.engines.ridge.fitted import FinalFit
from weightdecay.engines.ridge.scoring.folds import FoldScore
from weightdecay.engines.ridge.scoring.leave_one_out import least_slack
from weightdecay.engines.ridge.scoring.residuals import Scorer
from weightdecay.engines.ridge.summaries import Summaries
from weightdecay.results.consumers import Consumers, HeldOut

_BATCH_CELLS = 2**19
_REFIT_WORK, _REFIT_OVERHEAD = 20, 10**7  # multiply-adds: for each cube of the rank, and for each fold


@dataclass(frozen=True, eq=False)
class _Blocks:
    """For folds of m rows, I - H_GG = base + U·diag(f)·Uᵀ and r = start + U·diag(f)·z, at each strength's f."""

    base: np.ndarray  # (folds, m, m)
    start: np.ndarray  # (folds, m, T)
    U: np.ndarray  # (folds, m, k)
    factors: np.ndarray  # (k, A + 1), of which the last is the baseline's
    least_slack: float


def score_small_folds(data: Summaries, folds: Folds, fit: FinalFit) -> dict[int, FoldScore]:
    """By their numbers. Those that a refit does faster, or more accurately, are left out."""
    source, rank = data.source, len(fit.spectrum.s)
    is_at_hand = isinstance(source, ArraySource) and source.device is None
    if not is_at_hand or (fit.route.is_wide and fit.route.is_careful):
        return {}
    assert isinstance(source, ArraySource)
    by_size: dict[int, dict[int, np.ndarray]] = {}
    for number, split in enumerate(folds.splits):
        rows, weights = np.asarray(split.test.rows.within(0, source.n_rows)), source.data.weights
        rows = rows if weights is None else rows[weights[rows] > 0]
        if 0 < len(fit.alphas) * len(rows) ** 2 * (rank + len(rows)) < _REFIT_WORK * rank**3 + _REFIT_OVERHEAD:
            by_size.setdefault(len(rows), {})[number] = rows
    batches = [batch for size, own in by_size.items() for batch in _batches(own, size, fit)]
    work = partial(_score_batch, data, source.data, fit)
    threads = threads_for(source.n_rows * rank * len(fit.alphas))
    return dict(add_up(work, batches, threads, source.callback) or [])


def _batches(rows: dict[int, np.ndarray], size: int, fit: FinalFit) -> Iterator[tuple[list[int], np.ndarray]]:
    numbers, (rank, n_targets) = list(rows), fit.spectrum.z.shape
    cells = size * ((size + n_targets) * (rank + len(fit.alphas)) + len(fit.path.basis))
    for part in slices(len(numbers), _BATCH_CELLS // cells):
        yield numbers[part], np.array([rows[number] for number in numbers[part]])


def _score_batch(
    data: Summaries, whole: Chunk, fit: FinalFit, batch: tuple[list[int], np.ndarray]
) -> list[tuple[int, FoldScore]]:
    """The batch has the numbers of some folds, and their rows (folds, m)."""
    numbers, rows = batch
    chunk = replace(whole, X=whole.Y if fit.route.is_wide else whole.X).take(rows.ravel())
    roots = np.sqrt(chunk.row_weights).reshape(*rows.shape, 1)
    blocks = _from_hat(data, fit, rows) if fit.route.is_wide else _from_rows(data, fit, chunk, roots)

    U, z, (count, size) = blocks.U, fit.spectrum.z, rows.shape
    pairs = (U[:, :, None] * U[:, None]).reshape(count * size**2, len(z))
    slack = (pairs @ blocks.factors).reshape(count, size, size, -1) + blocks.base[..., None]
    shares = (U[:, :, None] * z.T).reshape(count * size * z.shape[1], len(z))
    residuals = (shares @ blocks.factors).reshape(count, size, z.shape[1], -1) + blocks.start[..., None]

    is_safe = np.linalg.eigvalsh(slack[..., 0])[:, 0] > blocks.least_slack  # the weakest decay leaves the least
    slack[~is_safe] = np.eye(size)[..., None]
    held_out = np.linalg.solve(np.moveaxis(slack, 3, 1), np.moveaxis(residuals, 3, 1))  # (folds, A + 1, m, T)
    weights = (roots**2).sum(axis=(1, 2))
    losses = np.einsum("famt,famt->fta", held_out, held_out) / weights[:, None, None]

    found = [(numbers[fold], FoldScore(losses[fold], weights[fold], None)) for fold in np.flatnonzero(is_safe)]
    wanted = data.consumers.wanted(chunk.numbers)
    if len(wanted := wanted[is_safe[wanted // size]]):
        own = held_out[wanted // size, :-1, wanted % size] / roots.reshape(-1, 1, 1)[wanted]
        consumed = data.consumers.take(HeldOut(chunk.numbers[wanted], chunk.Y[wanted].T.astype(np.float64), own.T))
        found[0] = found[0][0], replace(found[0][1], consumed=consumed)
    return found


def _from_rows(data: Summaries, fit: FinalFit, chunk: Chunk, roots: np.ndarray) -> _Blocks:
    """Tall data: H is the intercept's part, and the gains on the rows' coordinates."""
    scaling, shape = fit.spectrum.scaling, roots.shape[:2]
    Q = Scorer.of(fit.path, 0, True, Consumers([])).coordinates(chunk.X.astype(np.float64, copy=False))
    return _Blocks(
        base=np.eye(shape[1]) - roots * roots.mT * (data.options.fit_intercept / scaling.weight),
        start=roots * scaling.y.subtract_from(chunk.Y).reshape(*shape, -1),
        U=roots * Q.T.reshape(*shape, len(Q)),
        factors=-fit.path.gain,
        least_slack=least_slack(fit),
    )


def _from_hat(data: Summaries, fit: FinalFit, rows: np.ndarray) -> _Blocks:
    """Wide data: the sums of `slack.py`. If every row is interpolated, nothing is subtracted and all are safe."""
    hat, s = fit.spectrum.hat, fit.spectrum.s
    assert hat is not None
    places = data.row_products(data.all_rows)[1].chunk.numbers.searchsorted(rows)
    null, is_interpolated = hat.null[places], hat.null.size == 0
    leftover = (fit.alphas + s.min() * is_interpolated) / (s[:, None] + fit.alphas)
    return _Blocks(
        base=null @ null.mT,
        start=null @ hat.null_z,
        U=hat.U[places],
        factors=np.column_stack([leftover, np.ones(len(s))]),
        least_slack=0.0 if is_interpolated else least_slack(fit),
    )

"""How each run ended: whether it diverged, and its held-out scores."""

from functools import reduce
from operator import add

import numpy as np

from weightdecay.base.progress import History
from weightdecay.data.arrays import CHUNK_CELLS, Data, slices
from weightdecay.engines.sgd.features import Features
from weightdecay.results.linear import SAMPLE_TARGETS, HeldOutSample, sample_stride
from weightdecay.results.parts import Scores, has_blown_up
from weightdecay.results.tally import tally

_ROUNDING = 1e-12  # of the targets' mean square


def _rows_per_chunk(data: Data, n_strengths: int) -> int:
    """A sparse matrix's size counts its filled cells."""
    return max(CHUNK_CELLS // max(data.X.size // len(data.Y), n_strengths), 64)


def diverged(history: History, train: Data, features: Features, coef: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A stable run's loss stays near or below that of its start, or that of no weights at all."""
    final, n_rows, n_targets = history.train_loss[-1], *train.Y.shape
    natural = np.square(train.Y, dtype=np.float64).mean() + bias @ bias / n_targets
    if coef.any() and has_blown_up(final, natural).any():
        for rows in slices(n_rows, _rows_per_chunk(train, 1)):
            natural += np.square(features.products(train.X[rows], coef)).sum() / train.Y.size
    lost = has_blown_up(final, natural) | ~np.isfinite(history.weight_norm[-1])
    # A large mean makes the start's loss large too, so a run that has already done far better is judged by that.
    climbed = has_blown_up(final, history.train_loss.min(axis=0))
    if climbed.any() and not coef.any():
        lost |= climbed & has_blown_up(final, train.Y.var(axis=0).mean() + _ROUNDING * natural)
    return lost


def held_out_scores(
    train: Data, held_out: Data, features: Features, coefs: np.ndarray, bias: np.ndarray, history: History
) -> Scores:
    """The final models' losses by target, their standard errors across rows, and a sample of residuals."""
    n_strengths, n_targets, _ = coefs.shape

    def residuals(rows: slice, targets: slice) -> np.ndarray:
        products = features.products(held_out.X[rows], coefs[:, targets].swapaxes(0, 1))  # (t, A, m)
        return held_out.Y[rows, targets].T[:, None].astype(np.float64) - bias.T[targets, :, None] - products

    def losses(rows: slice, targets: slice, of_models: np.ndarray) -> np.ndarray:
        """The models', and then that of predicting the mean."""
        of_mean = (held_out.Y[rows, targets] - mean[targets]).T[:, None]
        return np.concatenate([of_models, of_mean], axis=1) ** 2

    n_rows, mean = len(held_out.Y), train.Y.mean(axis=0, dtype=np.float64)
    shown = slice(0, n_rows, sample_stride(n_rows)), slice(0, min(n_targets, SAMPLE_TARGETS))
    sample = HeldOutSample(held_out.Y[shown].T.astype(np.float64), residuals(*shown), np.arange(n_rows)[shown[0]])
    if sample.truth.size == held_out.Y.size:
        total = tally([losses(*shown, sample.residuals)], n_targets)
    else:
        step = _rows_per_chunk(held_out, n_strengths)
        groups = list(slices(n_targets, CHUNK_CELLS // (step * n_strengths)))
        parts = (
            tally((losses(rows, group, residuals(rows, group)) for group in groups), n_targets)
            for rows in slices(n_rows, step)
        )
        total = reduce(add, parts)
    assert history.valid_loss is not None
    return total.scores(loss=history.valid_loss[-1], sample=sample, validation=f"{n_rows:,} held-out rows")

"""The area under the ROC curve, from scores that arrive a chunk at a time."""

from dataclasses import dataclass

import numpy as np

from weightdecay.results.metrics import Metric

EXACT_CELLS = 2**14  # rows × outputs; more are counted in bins, which moves the area by about 1e-5 to 1e-4
_BINS, _BINS_OF_MANY = 2048, 256


@dataclass(frozen=True, eq=False)
class Scored:
    """Few rows, as they are."""

    scores: np.ndarray  # (models, outputs, rows)
    inside: np.ndarray  # (outputs, rows): the row is of the output's class
    weights: np.ndarray | None

    def __add__(self, other: Scored) -> Scored:
        weights = None if self.weights is None else np.append(self.weights, other.weights)  # type: ignore[arg-type]
        return Scored(np.dstack([self.scores, other.scores]), np.hstack([self.inside, other.inside]), weights)

    def counts(self) -> np.ndarray:
        """Each different score is a bin. They are rounded first, so that equal rows tie."""
        rounded = self.scores.astype(np.float32)
        order = rounded.argsort()
        ordered, ranks = np.take_along_axis(rounded, order, -1), np.empty_like(order)
        is_new = np.diff(ordered, prepend=ordered[..., :1]) > 0
        np.put_along_axis(ranks, order, is_new.cumsum(axis=-1), -1)
        return _counted(ranks, self.inside, self.weights, ranks.shape[-1])


def binned(scores: np.ndarray, inside: np.ndarray, weights: np.ndarray | None, widths: np.ndarray) -> np.ndarray:
    """Bins are even in score/(|score| + width), so they are finest where a model's scores lie."""
    n_bins = _BINS if scores.shape[1] == 1 else _BINS_OF_MANY
    squashed = np.abs(scores)
    squashed += widths.astype(scores.dtype)[:, None, None]
    np.divide(scores, squashed, out=squashed)
    squashed += 1
    squashed *= (n_bins - 1) / 2
    return _counted(squashed.astype(np.intp), inside, weights, n_bins)


def _counted(bins: np.ndarray, inside: np.ndarray, weights: np.ndarray | None, n_bins: int) -> np.ndarray:
    """The weight in each bin, (models, outputs, outside or inside, bins). It overwrites `bins`."""
    n_models, n_outputs, _ = bins.shape
    bins += n_bins * (inside + 2 * np.arange(n_outputs)[:, None])
    tiled = None if weights is None else np.tile(weights, n_outputs)
    counts = np.array([np.bincount(each.ravel(), tiled, 2 * n_outputs * n_bins) for each in bins], np.float64)
    return counts.reshape(n_models, n_outputs, 2, n_bins)


def area(counts: np.ndarray, effective_rows: float) -> Metric | None:
    """The mean over the classes of each one's area against the rest, with DeLong's standard error.

    A row's placement is the share of the other side that ranks below it. The area is the mean placement of the
    rows inside, and its variance is that of the mean placements on both sides. Classes are taken as independent.
    """
    totals = counts.sum(axis=-1, keepdims=True)
    has_both = (totals[0, :, :, 0] > 0).all(axis=1)
    if not has_both.any():
        return None
    counts, totals = counts[:, has_both], totals[:, has_both]
    shares, totals = counts / totals, totals[..., 0]
    placements = (shares.cumsum(axis=-1) - shares / 2)[:, :, ::-1]
    means = np.vecdot(shares, placements)
    variances = np.maximum(np.vecdot(shares, placements**2) - means**2, 0)
    n_rows = effective_rows * totals / totals.sum(axis=-1, keepdims=True)
    se = np.sqrt((variances / np.maximum(n_rows - 1, 1)).sum(axis=(1, 2))) / has_both.sum()
    return Metric(means[:, :, 1].mean(axis=1), se, "max")

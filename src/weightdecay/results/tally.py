"""Held-out losses and their standard errors, added up over rows or folds."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from weightdecay.base.devices import Array, host, like, namespace
from weightdecay.results.parts import Scores


@dataclass(eq=False)
class Tally:
    """Sums over units (rows or folds) with weight w and loss l.

    Arrays are (T + 1, A): a row for each target, then one for the mean over targets.
    """

    count: int
    weight: float  # Σw
    weight_squares: float  # Σw²
    loss: np.ndarray  # Σw·l
    cross: np.ndarray  # Σw²·l
    loss_squares: np.ndarray  # Σw²·l²
    with_ends: np.ndarray  # (A, 2): Σw²·l·l₀ of the mean over targets, where l₀ is the first or the last column's

    def __add__(self, other: Tally) -> Tally:
        return Tally(*(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def mean(self) -> np.ndarray:
        return self.loss / self.weight

    def standard_error(self) -> np.ndarray | None:
        return self._standard_error(self.mean, self.cross, self.loss_squares)

    def gain_standard_error(self, over: Literal[0, -1], count: int) -> np.ndarray | None:
        """Of the paired difference between each of `count` columns and the column `over`.

        Hard units are hard for both, so this is a far sharper test than either loss's own standard error.
        """
        mean, cross, squares = self.mean[-1], self.cross[-1], self.loss_squares[-1]
        with np.errstate(over="ignore", invalid="ignore"):
            squared_differences = squares - 2 * self.with_ends[:, over] + squares[over]
            se = self._standard_error(mean - mean[over], cross - cross[over], squared_differences)
        return None if se is None else se[:count]

    def _standard_error(self, mean: np.ndarray, cross: np.ndarray, squares: np.ndarray) -> np.ndarray | None:
        """Of a weighted mean. With equal weights it is the sample sd over √count."""
        if self.count < 2:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = squares - mean * (2 * cross - mean * self.weight_squares)
            return np.sqrt(np.maximum(scatter, 0) * (self.count / (self.count - 1))) / self.weight

    def scores(self, **more: Any) -> Scores:
        """For linear models, whose last column is the baseline. `more` adds or replaces fields."""
        mean, se, count = self.mean, self.standard_error(), self.loss.shape[1] - 1
        fields: dict[str, Any] = {
            "loss": mean[-1, :count],
            "loss_by_target": mean[:-1, :count].T,
            "baseline_by_target": mean[:-1, count],
            "se": None if se is None else se[-1, :count],
            "se_by_target": None if se is None else se[:-1, :count].T,
            "gain_se": self.gain_standard_error(over=0, count=count),
            "mean_gain_se": self.gain_standard_error(over=-1, count=count),
        }
        return Scores(**fields | more)


def tally(blocks: Iterable[Array], n_targets: int, weights: np.ndarray | None = None) -> Tally:
    """Add up losses that come as consecutive blocks of targets, each (t, A, units)."""
    sums: list[Array] = []
    pooled: Array = 0
    for losses in blocks:
        if not sums:
            count, xp = losses.shape[-1], namespace(losses)
            w = like(np.ones(count) if weights is None else weights, losses)
        sums.append(_sums(xp, losses, w, weights is None))
        if n_targets > 1:
            pooled += losses.sum(axis=0) if len(losses) > 1 else losses[0]
    pooled = pooled / n_targets if n_targets > 1 else losses[0]
    sums.append(_sums(xp, pooled[None], w, weights is None) if n_targets > 1 else sums[0])
    totals: tuple[float, float] = (
        (count, count) if weights is None else (float(weights.sum()), float(weights @ weights))
    )
    loss, cross, squares = (host(xp.concat(parts)) for parts in zip(*sums, strict=True))
    return Tally(count, *totals, loss, cross, squares, host(pooled @ (xp.stack([pooled[0], pooled[-1]]) * (w * w)).T))


def _sums(xp: Any, losses: Array, weights: Array, equal_weights: bool) -> tuple[Array, Array, Array]:
    total = losses @ weights
    if equal_weights:
        return total, total, xp.linalg.vecdot(losses, losses)
    weighted = losses * weights
    return total, weighted @ weights, xp.linalg.vecdot(weighted, weighted)

"""Held-out losses and their standard errors, added up over rows or folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np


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

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @property
    def mean(self) -> np.ndarray:
        return self.loss / self.weight

    def standard_error(self) -> np.ndarray | None:
        """Of the weighted mean. With equal weights it is the sample sd over √count."""
        if self.count < 2:
            return None
        mean = self.mean
        with np.errstate(over="ignore", invalid="ignore"):
            scatter = self.loss_squares - 2 * mean * self.cross + mean**2 * self.weight_squares
            return np.sqrt(np.maximum(scatter, 0) * (self.count / (self.count - 1))) / self.weight

    def sweep_fields(self, n_strengths: int) -> dict[str, Any]:
        """The held-out fields of a `Sweep`, from the first `n_strengths` columns."""
        mean, se = self.mean[:, :n_strengths], self.standard_error()
        return {
            "valid_loss": mean[-1],
            "valid_loss_by_target": mean[:-1].T,
            "valid_se": None if se is None else se[-1, :n_strengths],
            "valid_se_by_target": None if se is None else se[:-1, :n_strengths].T,
        }


def tally(blocks: Any, n_targets: int, weights: np.ndarray | None = None) -> Tally:
    """Add up losses that come as consecutive blocks of targets, each (t, A, units)."""
    sums, pooled = [], 0
    with np.errstate(over="ignore", invalid="ignore"):
        for losses in blocks:
            sums.append(_sums(losses, weights))
            if n_targets > 1:
                pooled += losses.sum(axis=0) if len(losses) > 1 else losses[0]
        sums.append(_sums(np.divide(pooled, n_targets)[None], weights) if n_targets > 1 else sums[0])
    count = losses.shape[-1]
    totals = (count, count) if weights is None else (float(weights.sum()), float(weights @ weights))
    return Tally(count, *totals, *np.concatenate(sums, axis=1))


def _sums(losses: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    if weights is None:
        total = np.vecdot(losses, np.ones(losses.shape[-1]))
        return np.array([total, total, np.vecdot(losses, losses)])
    weighted = losses * weights
    return np.array([losses @ weights, weighted @ weights, np.vecdot(weighted, weighted)])

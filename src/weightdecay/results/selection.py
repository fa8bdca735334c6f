"""Rules that pick a strength from a loss curve."""

import numpy as np

from weightdecay.base.errors import InputError

RULES = ("min", "1se")

# Losses this close are equal but for rounding: relative to the loss, and to the baseline for perfect fits.
_TIE_OF_LOSS = 1e-12
_TIE_OF_BASELINE = 1e-26


def choose(
    loss: np.ndarray,
    se: np.ndarray | None,
    diverged: np.ndarray,
    rule: str,
    baseline: float | np.ndarray = 0.0,
) -> np.ndarray:
    """The index of the chosen strength in each column of `loss` (strengths, columns). Ties go to the stronger."""
    loss = np.where(diverged[:, None] | ~np.isfinite(loss), np.inf, loss)
    lowest = loss.min(axis=0)
    limit = lowest + _TIE_OF_LOSS * np.abs(lowest) + _TIE_OF_BASELINE * baseline
    best = _strongest(loss <= limit)
    if rule == "min":
        return best
    if se is None:
        raise InputError(
            'The "1se" rule needs a standard error, and this sweep has none. '
            "Use more held-out rows or folds, or for a network more repeats."
        )
    return _strongest(loss <= limit + se[best, np.arange(len(best))])


def _strongest(allowed: np.ndarray) -> np.ndarray:
    return len(allowed) - 1 - allowed[::-1].argmax(axis=0)

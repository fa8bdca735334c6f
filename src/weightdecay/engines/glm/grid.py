"""The automatic strengths: a guess from the data's scale, which grows while the loss falls towards an end."""

import numpy as np

from weightdecay.data.scaling import Options
from weightdecay.engines.glm.fitting.census import Census
from weightdecay.families.likelihood import Likelihood

GRID_SIZE = 30
_MOST_STRENGTHS = 90
_DECADES_ADDED = 2
_FLAT = 1e-4  # of the baseline's loss, over a decade


def first_grid(census: Census, family: Likelihood, options: Options) -> np.ndarray:
    """Decay starts to matter where it nears the curvature along a direction, which is ℓ″ times its variance.

    The strongest outweighs a large direction. The weakest is a tenth of what one row brings to the smallest column.
    """
    variance = census.variance[census.variance > 0]
    if options.standardize or len(variance) == 0:
        variance = np.ones(max(len(variance), 1))
    # The classes share the rows, but each needs as much decay as one of two would.
    curvature = family.null_curvature(census.sums) / census.weight * max(family.n_outputs / 2, 1)
    n_rows, n_weights = census.n_rows, len(variance) * family.n_outputs
    strongest = 10 * curvature * max(variance.sum() / min(len(variance), n_rows) ** 0.5, variance.max())
    weakest = 0.1 * curvature * variance.min() / n_rows
    if n_weights > n_rows:  # weak decay then fits the rows exactly, which is slow and seldom best
        weakest = min(curvature * np.median(variance) * n_weights / n_rows**2, strongest / 1e4)
    return np.geomspace(weakest, strongest, GRID_SIZE)


def grown(decays: np.ndarray, loss: np.ndarray, baseline: float) -> np.ndarray | None:
    """None if the loss has all but stopped falling towards both ends, or rises there."""
    ratio = decays[1] / decays[0]
    flat = _FLAT * baseline * np.log10(ratio)
    factors = ratio ** np.arange(1, np.ceil(_DECADES_ADDED / np.log10(ratio)) + 1)
    if len(decays) >= _MOST_STRENGTHS:
        return None
    if loss[1] - loss[0] > flat:  # even if a stronger one is best so far: a faint direction may yet beat it
        return np.append(decays[0] / factors[::-1], decays)
    if loss[-2] - loss[-1] > flat and loss.argmin() == len(loss) - 1:
        return np.append(decays, decays[-1] * factors)
    return None

"""The automatic strengths: a first guess from the data's scale, which grows for as long as an end of it is best."""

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
    strongest = 10 * curvature * max(variance.sum() / min(len(variance), census.n_rows) ** 0.5, variance.max())
    weakest = (
        0.1
        * curvature
        * max(variance.min(), variance.sum() * (len(variance) > census.n_rows) / census.n_rows)
        / census.n_rows
    )
    return np.geomspace(weakest, strongest, GRID_SIZE)


def grown(decays: np.ndarray, loss: np.ndarray, baseline: float) -> np.ndarray | None:
    """None if the best strength lies inside, or the loss has all but stopped falling at the end where it lies."""
    best, ratio = int(loss.argmin()), decays[1] / decays[0]
    if 0 < best < len(decays) - 1 or len(decays) >= _MOST_STRENGTHS:
        return None
    decades_per_step = np.log10(ratio)
    if abs(loss[best] - loss[1 if best == 0 else -2]) <= _FLAT * baseline * decades_per_step:
        return None
    factors = ratio ** np.arange(1, np.ceil(_DECADES_ADDED / decades_per_step) + 1)
    return np.sort(np.append(decays, decays[0] / factors if best == 0 else decays[-1] * factors))

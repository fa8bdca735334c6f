"""Where a search begins."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from weightdecay.engines.search.space import HIGHEST_RATE, LOWEST_RATE

Probe = Callable[[list[float]], np.ndarray]  # the training loss after a short run at each rate

_USUAL_RANGE = 1e-5, 1e-1
_BELOW = 2.5  # a whole run does best at a rate this many times lower than a short one does
_SPREAD = 0.35  # decades, around a rate that short runs have found
_LEARNT, _BLIND_SPREAD = 0.01, 1.0  # of the loss; and decades, where short runs gain less than that
_SHARE = 0.3  # of a range, to each side of its middle


@dataclass(frozen=True)
class Start:
    rate: float
    spread: float  # the first round's rates lie this many decades to each side


def from_range(lr_range: tuple[float, float] | None) -> Start:
    low, high = np.log10(lr_range or _USUAL_RANGE)
    return Start(10 ** ((low + high) / 2), _SHARE * (high - low))


def from_probes(probe: Probe, lr_range: tuple[float, float] | None) -> Start:
    """Tries each decade, goes on past an end while the loss falls there, and then tries beside the best."""
    low, high = np.log10(lr_range or (LOWEST_RATE, HIGHEST_RATE))
    first, last = np.log10(lr_range or _USUAL_RANGE)
    losses: dict[float, float] = {}

    def best_after(powers: np.ndarray) -> float:
        """Of equal losses, the one at the lowest rate."""
        if new := [
            power for power in powers.round(9).tolist() if low - 1e-6 <= power <= high + 1e-6 and power not in losses
        ]:
            found = np.nan_to_num(probe([10**power for power in new]), nan=np.inf, posinf=np.inf)
            losses.update(zip(new, found, strict=True))
        return min(sorted(losses), key=losses.__getitem__)

    best, n_tried = best_after(np.linspace(first, last, round(last - first) + 1)), 0
    while len(losses) > n_tried and best in (min(losses), max(losses)):
        n_tried, is_level = len(losses), np.isfinite(losses[best]) and len(set(losses.values())) == 1
        upward = is_level or best == max(losses)
        best = best_after(max(losses) + np.arange(1, 3) if upward else best - np.arange(1, 3))
    best = best_after(best + np.array([-0.5, 0.5]))
    middle, spread = best - np.log10(_BELOW), _SPREAD
    if not losses[best] < losses[min(losses)] - _LEARNT * abs(losses[min(losses)]) and best != min(losses):
        middle, spread = best + _BLIND_SPREAD, _BLIND_SPREAD  # a plateau, which a whole run at a high rate may cross
    spread = min(spread, (high - low) / 2)
    return Start(10 ** np.clip(middle, low + spread, high - spread), spread)

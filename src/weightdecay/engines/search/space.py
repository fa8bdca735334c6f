"""The points that a search may try, and their places in the coordinates where rate and decay nearly separate."""

from dataclasses import dataclass

import numpy as np

from weightdecay.engines.search.request import Request
from weightdecay.results.points import Point, Scale

_ROUND = 1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8
_RATE_FIRST = 3, 1  # weights on the two distances
LOWEST_RATE, HIGHEST_RATE = 1e-12, 1e8


def round_numbers(low: float, high: float) -> np.ndarray:
    """Ten in each decade, which print exactly."""
    decades = range(int(np.floor(np.log10(low))), int(np.floor(np.log10(high))) + 1)
    numbers = np.array([float(f"{digits}e{decade}") for decade in decades for digits in _ROUND])
    return numbers[(numbers >= low * (1 - 1e-9)) & (numbers <= high * (1 + 1e-9))]


@dataclass(frozen=True)
class Pulls:
    first: float  # where a search begins
    negligible: float  # weaker ones do what no decay does
    stretch: float = 1.0  # decades of these that count as one


DECOUPLED, COUPLED = Pulls(2, 0.3), Pulls(2e-3, 1e-4, 1.5)


@dataclass(frozen=True, eq=False)
class Space:
    request: Request
    scale: Scale

    @property
    def pulls(self) -> Pulls:
        return COUPLED if self.scale.is_coupled else DECOUPLED

    @property
    def bounds(self) -> tuple[float, float]:
        return self.request.lr_range or (LOWEST_RATE, HIGHEST_RATE)

    def places(self, points: np.ndarray) -> np.ndarray:
        """log lr, and log(pull + negligible), which gives no decay a place beside the weak ones."""
        lrs, decays = np.reshape(points, (-1, 2)).T
        pulls = np.log10(self.scale.pull(lrs, decays) + self.pulls.negligible)
        return np.column_stack([np.log10(lrs), pulls / self.pulls.stretch])

    def candidates(self, low: float, high: float, most_pull: float) -> np.ndarray:
        """(points, 2), with rates from `low` to `high` as far as the bounds allow."""
        low, high = np.clip([low, high], *self.bounds)
        rates = np.union1d(round_numbers(low, high), [end for end in self.bounds if low <= end <= high])
        decays = self.request.decays
        if decays is None:
            weakest = self.scale.decay(high, self.pulls.negligible / 4)
            decays = np.append(0.0, round_numbers(weakest, self.scale.decay(low, most_pull)))
        lrs, decays = (each.ravel() for each in np.meshgrid(rates, decays, indexing="ij"))
        pulls = self.scale.pull(lrs, decays)
        is_apt = (pulls >= self.pulls.negligible / 4) & (pulls <= most_pull) & ~self.scale.overshoots(lrs, decays)
        return np.column_stack([lrs, decays])[is_apt | (decays == 0) | (self.request.decays is not None)]

    def nearest(self, wanted: list[tuple[float, float]], tried: list[Point]) -> list[Point]:
        """A new point for each rate and pull, while there are any."""
        found: list[Point] = []
        for rate, pull in wanted:
            lr = float(np.clip(rate, *self.bounds))
            free = untried(self.candidates(lr / 10, lr * 10, 10 * max(pull, self.pulls.first)), tried + found)
            if pull == 0 and (free[:, 1] == 0).any():
                free = free[free[:, 1] == 0]
            target = self.places(np.array([lr, self.scale.decay(lr, pull)]))
            if len(free):
                found.append(Point(*free[(np.abs(self.places(free) - target) @ _RATE_FIRST).argmin()].tolist()))
        return found


def untried(candidates: np.ndarray, tried: list[Point]) -> np.ndarray:
    return candidates[~np.isin(candidates @ [1, 1j], [complex(*point) for point in tried])]

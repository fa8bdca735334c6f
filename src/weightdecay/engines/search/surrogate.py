"""A Gaussian process of the held-out loss, and what it expects of a new run."""

import numpy as np

_LENGTH = 0.8  # decades of the rate and of the pull. A dozen runs are too few to learn it from
_NOISE = 0.01  # the share of the variance that is the luck of a run
_UNKNOWN = 1.0  # standard deviations above the mean, which is what to expect far from any run
_WORST = 10  # times the typical excess; beyond it, all runs are equally bad


def tempered(losses: np.ndarray) -> np.ndarray:
    """log(1 + excess/typical excess), standardized, so that bad runs don't hide the differences among good ones.

    A diverged run is a little worse than the worst of the others. No scale or offset of the loss matters.
    """
    is_finite = np.isfinite(losses)
    excess = losses[is_finite] - losses[is_finite].min()
    typical = np.median(excess[excess > 0]) if excess.any() else 1.0
    values = np.log1p(np.minimum(excess, _WORST * typical) / typical)
    found = np.full(len(losses), values.max() + 0.5)
    found[is_finite] = values
    return (found - found.mean()) / (found.std() or 1.0)


class Surrogate:
    def __init__(self, places: np.ndarray, losses: np.ndarray) -> None:
        """`places` is (runs, 2), in decades."""
        self._places, self._values = places, tempered(losses) - _UNKNOWN
        self._lowest = self._values.min()

    def predict(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation."""
        from sklearn.gaussian_process import GaussianProcessRegressor, kernels

        process = GaussianProcessRegressor(kernels.Matern(_LENGTH, nu=2.5), alpha=_NOISE, optimizer=None)
        return process.fit(self._places, self._values).predict(places, return_std=True)

    def improvements(self, places: np.ndarray) -> np.ndarray:
        """E[max(lowest - value, 0)] = sd·(z·Φ(z) + φ(z)), with z = (lowest - mean)/sd."""
        from scipy.special import ndtr

        mean, sd = self.predict(places)
        z = (self._lowest - mean) / sd
        return sd * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))

    def expect(self, place: np.ndarray) -> None:
        """Count a run as made, with the expected value but no new record, so that the next one goes elsewhere."""
        value = max(self.predict(place[None])[0][0], self._lowest)
        self._places, self._values = np.vstack([self._places, place]), np.append(self._values, value)

"""Counts and amounts. The mean is μ = exp(η), the variance grows as μ^power, and ℓ is half the unit deviance."""

import numpy as np

from weightdecay.base.checks import finite_number
from weightdecay.base.devices import Array, namespace
from weightdecay.base.errors import InputError
from weightdecay.families.likelihood import LARGEST_EXPONENT, Likelihood, Terms

DEFAULT_POWER = 1.5


class LogLink(Likelihood):
    power: float
    loss_factor = 2.0
    loss_name = "mean deviance"
    error_name = "deviance"
    skill_name = "D²"
    baseline_name = "the mean"
    explanation = (
        "Deviance is the family's own error, and 0 for a perfect fit. D² is the share of it that is removed, compared "
        "with predicting the mean."
    )
    is_exponential = True
    effect_name = "ratio"
    lack = "have no target above 0"
    coefficient_meaning = "the change in the logarithm of the prediction"

    @property
    def demand(self) -> str:
        return f"the {self.name} family needs targets of 0 or more."

    def is_impossible(self, y: np.ndarray) -> np.ndarray:
        return y < 0

    def predict(self, eta: np.ndarray) -> np.ndarray:
        return _exp(eta)

    def weights_with(self, log_exposure: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        """Row weights, times e^(power - 1). That is the fit of the rate y/e with the weight e.

        A total over e units has e times the variance of one. An offset alone would give it e^power times as much, and
        so trust short exposures too far.
        """
        if self.power == 1:
            return weights
        return np.exp((self.power - 1) * log_exposure) * (1 if weights is None else weights)

    def statistics(self, y: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
        """The slope in the intercept b is 0 where exp(b) = Σ y·e^(1 - power) / Σ e^(2 - power), for exposures e."""
        exposure = np.broadcast_to(np.exp(offset), y.shape)
        return np.column_stack([y * exposure ** (1 - self.power), exposure ** (2 - self.power)])

    def null_intercept(self, sums: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(sums[..., :1] / sums[..., 1:], np.exp(-LARGEST_EXPONENT)))

    def null_curvature(self, sums: np.ndarray) -> float:
        return float(sums[1] * (sums[0] / sums[1]) ** (2 - self.power))


class Poisson(LogLink):
    name, power = "poisson", 1.0

    def terms(self, y: Array, eta: Array) -> Terms:
        """ℓ = μ - y - y·log(μ/y)."""
        mean = _exp(eta)
        slope = mean - y
        loss = namespace(y).log(y + (y == 0)) - eta
        loss *= y
        loss += slope
        return Terms(loss[:, 0], slope, curvature=mean)


class Gamma(LogLink):
    name, power = "gamma", 2.0

    @property
    def demand(self) -> str:
        return "the gamma family needs targets above 0. For amounts with zeros, use `family='tweedie'`."

    def is_impossible(self, y: np.ndarray) -> np.ndarray:
        return y <= 0

    def terms(self, y: Array, eta: Array) -> Terms:
        """With r = y/μ, ℓ = r - 1 - log r."""
        log_ratio = namespace(y).log(y) - eta
        ratio = _exp(log_ratio)
        slope = 1 - ratio
        return Terms((-slope - log_ratio)[:, 0], slope, curvature=ratio)


class Tweedie(LogLink):
    name = "tweedie"

    def __init__(self, power: float = DEFAULT_POWER) -> None:
        self.power = finite_number("`power=`", power)
        if not 1 < self.power < 2:
            raise InputError(f"`power=` must lie between 1 (poisson) and 2 (gamma), not {power:g}.")

    def terms(self, y: Array, eta: Array) -> Terms:
        """With a = 2 - power and b = power - 1, ℓ = μᵃ/a + y·μ⁻ᵇ/b - yᵃ/(ab)."""
        a, b = 2 - self.power, self.power - 1
        rising, falling = _exp(a * eta), y * _exp(-b * eta)
        loss = rising / a + falling / b - y**a / (a * b)
        return Terms(loss[:, 0], slope=rising - falling, curvature=a * rising + b * falling)


def _exp(eta: Array) -> Array:
    clipped = eta.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT)
    return namespace(eta).exp(clipped, out=clipped)

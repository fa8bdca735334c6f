"""Least squares."""

import numpy as np

from weightdecay.families.family import Family
from weightdecay.families.likelihood import LARGEST_EXPONENT


class Gaussian(Family):
    name = "gaussian"
    loss_name = "mean squared error"
    error_name = "RMSE"
    skill_name = "R²"
    baseline_name = "the mean"
    explanation = (
        "RMSE is in the target's units. R² is the share of squared error removed, compared with predicting the mean."
    )
    coefficient_meaning = "the change in the prediction"

    def predict(self, eta: np.ndarray) -> np.ndarray:
        return eta

    def losses(self, truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        return (truth - prediction) ** 2

    def error(self, loss: np.ndarray) -> np.ndarray:
        return np.sqrt(loss)

    def error_se(self, loss: np.ndarray, se: np.ndarray) -> np.ndarray:
        """By the delta method: se/(2·√loss)."""
        return se / np.where(loss > 0, 2 * np.sqrt(loss), 1)


class LogGaussian(Gaussian):
    """Fitted to the logarithm of a positive target, so that effects multiply. Errors stay in the target's units."""

    is_exponential = True
    effect_name = "ratio"
    coefficient_meaning = "the change in the logarithm of the prediction"

    def link(self, Y: np.ndarray) -> np.ndarray:
        return np.log(Y)

    def emphasis(self, Y: np.ndarray) -> np.ndarray:
        """If log y is normal (μ, σ²), its mean under the weights √y is μ + σ²/2, the logarithm of y's own mean."""
        return np.sqrt(Y[:, 0])

    def predict(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))


GAUSSIAN, LOG_GAUSSIAN = Gaussian(), LogGaussian()

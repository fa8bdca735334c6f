"""Least squares."""

import numpy as np

from weightdecay.families.family import Family


class Gaussian(Family):
    name = "gaussian"
    loss_name = "mean squared error"
    short_loss_name = "MSE"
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


GAUSSIAN = Gaussian()

"""What the verdict, the pictures, the report and the tables ask of a loss."""

from abc import ABC, abstractmethod

import numpy as np


class Family(ABC):
    """A loss for linear models. It links the sum η = Xw + b to a prediction."""

    name: str  # in the model file
    loss_name: str
    error_name: str  # of the loss as people read it
    skill_name: str
    baseline_name: str  # of what the model without features predicts
    explanation: str  # of the error and the skill
    effect_name: str | None = None  # of exp(coefficient), where that means something
    coefficient_meaning: str
    is_exponential = False  # predictions are exp(η)
    lack = "all have weight 0"  # what is wrong with rows that nothing can be learnt from

    @abstractmethod
    def predict(self, eta: np.ndarray) -> np.ndarray:
        """The inverse of the link, for η of shape (rows, outputs)."""

    def link(self, Y: np.ndarray) -> np.ndarray:
        """For least squares: the targets as η is fitted to them."""
        return Y

    def emphasis(self, Y: np.ndarray) -> np.ndarray | float:
        """For least squares: a factor on each row's weight in the fit."""
        return 1.0

    def residuals(self, Y: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        """(rows, targets)."""
        return Y - prediction

    def error(self, loss: np.ndarray) -> np.ndarray:
        """A mean loss as people read it."""
        return loss

    def error_se(self, loss: np.ndarray, se: np.ndarray) -> np.ndarray:
        """The standard error of `error(loss)`, from that of the loss."""
        return se

    def skill(self, loss: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        """The share of the baseline's loss that is removed, or NaN where it has none."""
        return 1 - loss / np.where(baseline > 0, baseline, np.nan)

"""What the GLM engine asks of a loss.

Several models are worked on at once, so η has the shape (models, outputs, rows). It has one output, except for three
or more classes. Arrays may be NumPy's or PyTorch's, in float64 or float32.
"""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.families.family import Family

LARGEST_EXPONENT = 170.0  # its exponential can still be squared and summed


class Terms(NamedTuple):
    """Each row's loss ℓ, and its derivatives in η.

    The second derivatives are `curvature` on the diagonal, and -coupling[k]·coupling[l] between outputs k and l.
    """

    loss: Array  # (models, rows)
    slope: Array
    curvature: Array
    coupling: Array = None


class Descent(NamedTuple):
    """What a step downhill needs, with the rows' weights applied."""

    loss: Array  # (models,), summed over the rows
    slope: Array
    curvature: Array  # (models, outputs), summed over the rows; it need only be roughly right


class Likelihood(Family):
    """A negative log likelihood that is convex in η."""

    n_outputs: int = 1
    loss_factor = 1.0  # from ℓ to the loss that is reported

    @abstractmethod
    def terms(self, y: Array, eta: Array) -> Terms: ...

    def losses(self, y: Array, eta: Array) -> Array:
        """(models, rows), as `valid_loss` averages them."""
        return self.loss_factor * self.terms(y, eta).loss

    def descent(self, y: Array, eta: Array, weights: Array) -> Descent:
        """`weights` is (models, rows), (1, rows) or None. η may be overwritten."""
        loss, slope, curvature, _ = self.terms(y, eta)
        if weights is None:
            return Descent(loss.sum(axis=-1), slope, curvature.sum(axis=-1))
        slope *= weights[:, None]
        return Descent(weighted_sum(loss[:, None], weights)[:, 0], slope, weighted_sum(curvature, weights))

    @abstractmethod
    def statistics(self, y: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
        """(rows, m). Their weighted sums give the model without features."""

    @abstractmethod
    def null_intercept(self, sums: np.ndarray) -> np.ndarray:
        """The best intercept without features, (..., outputs), from the sums of `statistics`, (..., m)."""

    @abstractmethod
    def null_curvature(self, sums: np.ndarray) -> float:
        """Σ weight·ℓ″ of that model, averaged over the outputs. It sets the natural size of a penalty."""


def weighted_sum(values: Array, weights: Array) -> Array:
    """Over the rows of `values` (models, outputs, rows)."""
    return (values @ weights[:, :, None])[:, :, 0]


def offsets(Y: Array) -> Array:
    """A chunk's Y holds the target, and then the logarithm of the exposure if there is one."""
    return Y[:, 1] if Y.shape[1] > 1 else 0.0

"""When a fit is close enough to its optimum."""

import numpy as np

from weightdecay.base.devices import like
from weightdecay.data.source import Source
from weightdecay.engines.glm.fitting.objective import largest
from weightdecay.engines.glm.fitting.passes import LOSS_COST
from weightdecay.engines.glm.optimizer.lbfgs import Standing

# On a step, relative to θ. The step is then still taken.
MODEL_TOLERANCE, _FOLD_TOLERANCE = 1e-7, 1e-4
_MANY_WEIGHTS, _LOOSER = 2000, 4  # the largest of so many errors is several times a typical one
_SMALL = 10**6  # multiply-adds of a pass, under which saving a few isn't worth a digit
_SURE_WITHIN = 1000  # times the tolerance


def fold_tolerance(source: Source, n_outputs: int) -> float:
    """A fold's model is only there to be scored, and over many rows its errors average out."""
    if source.n_rows * n_outputs * (source.row_cost + LOSS_COST) < _SMALL:
        return MODEL_TOLERANCE
    return _FOLD_TOLERANCE * (_LOOSER if n_outputs * source.n_features > _MANY_WEIGHTS else 1)


def has_converged(tolerances: np.ndarray, standing: Standing) -> np.ndarray:
    """A short step is not proof: a borrowed Hessian may overrate the curvature along a rare level a thousandfold.

    The penalty alone gives every direction some curvature, so gradient/penalty is about the most that can be left.
    """
    theta, tolerance = standing.here.theta, tolerances[standing.numbers]
    is_close = standing.gain <= 100 * tolerance**2 * np.abs(standing.here.value)
    if not is_close.any():
        return is_close
    theta, step, tolerance = theta[is_close], standing.step[is_close], tolerance[is_close]
    natural_size = abs(theta)
    natural_size += like(largest(theta[..., :-1]).clip(1e-290, 1)[:, None, None], theta)
    natural_size[..., -1] += 1
    estimate = largest(step / natural_size)
    left = standing.here.gradient[is_close, :, :-1] / like(standing.fits.penalty[is_close, :, :-1], theta)
    bound = largest(left / natural_size[..., :-1])
    is_sure = standing.is_newton[is_close] | (bound <= _SURE_WITHIN * tolerance)
    is_close[is_close] = (estimate <= tolerance) & is_sure
    return is_close

"""Decay 0, where an optimum need not exist.

A vanishing penalty always has one. Pulling it towards the last answer, again and again, removes its bias within a few
rounds and ends at the optimum of smallest norm (the proximal point method). With no optimum, the answer keeps moving.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.engines.glm.fitting.path import Paths
from weightdecay.engines.glm.optimizer.lbfgs import Optimum, minimize
from weightdecay.engines.glm.optimizer.preconditioner import Preconditioner
from weightdecay.engines.glm.optimizer.stopping import MODEL_TOLERANCE, has_converged
from weightdecay.families.logistic import Logistic

_ROUNDS = 12
_SETTLED = 1e-6  # of θ


def undecayed_optimum(paths: Paths) -> Optimum:
    """Of the first set of rows."""
    objective, first = paths.objective, np.zeros(1, np.intp)
    found, fits = paths.at(np.zeros(1), 0), paths.fits(np.zeros(1), first)
    for _ in range(_ROUNDS):
        last, preconditioner = (
            found.theta,
            Preconditioner(objective, paths.rough, first, MODEL_TOLERANCE**2, worth=np.inf),
        )
        is_close = partial(has_converged, np.full(1, MODEL_TOLERANCE))
        found = minimize(objective, replace(fits, pull=last), last, preconditioner, is_close, exact=True)
        if np.abs(found.theta - last).max() <= _SETTLED * (1 + np.abs(last[..., :-1]).max()):
            return found
    separated = "some rows' classes" if isinstance(objective.family, Logistic) else "some rows whose target is 0"
    raise InputError(
        f"Decay 0 has no finite optimum here: the features give away {separated} exactly, so the weights would grow "
        "for ever. Wide data and rare levels do that, and so do columns that are nearly equal. Use decays above 0."
    )

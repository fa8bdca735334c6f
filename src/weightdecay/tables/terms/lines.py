"""The linear model on the banded engine: for the ladder, and for more levels than the other engines can hold."""

from dataclasses import replace

import numpy as np

from weightdecay.data.scaling import spread
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.rows import Rows
from weightdecay.engines.banded.trials import Trial
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.tables.columns.axes import Knots
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.terms.pieces import Structure

_CONSTANT = 1e-12  # of a column's mean square


def linear_design(trial: Trial, structure: Structure, standardize: bool) -> Design:
    """One strength for all, per standard deviation of the training rows or else per unit."""
    design = replace(
        structure.design, groups=np.zeros_like(structure.design.groups), kinds=np.zeros(1, np.intp), head_start=1.0
    )
    if not standardize:
        return replace(design, shape=np.append(0, _units(structure) ** -2.0))
    problem, _ = trial.least_squares(
        Rows(trial.source, trial.train, design), GAUSSIAN, np.zeros(trial.source.n_targets)
    )
    weight = problem.totals[0]
    squares = problem.diagonal - problem.totals**2 / weight
    return replace(
        design, shape=np.append(0, spread(squares * (squares > _CONSTANT * problem.diagonal), weight)[1:] ** 2)
    )


def feature_scale(encoder: Encoder, structure: Structure, design: Design) -> np.ndarray:
    """For each feature, what turns its coefficient into the one that was penalised."""
    places = [encoder.places[piece.axes[0].column] for piece in structure.pieces]
    features = np.concatenate([np.arange(*encoder.starts[place : place + 2]) for place in places])
    return (np.sqrt(design.shape[1:]) * _units(structure))[features.argsort()]


def _units(structure: Structure) -> np.ndarray:
    """For each weight after the intercept, the change in its feature that moves its column of Z by 1."""
    found = []
    for piece in structure.pieces:
        (axis,), basis = piece.axes, piece.parts[0].basis
        if isinstance(axis, Knots) and basis is not None:
            found.append(np.ptp(axis.knots) / np.ptp(basis, axis=0))
        else:
            found.append(np.ones(piece.widths[0]))
    return np.concatenate(found)

"""The order in which strengths are solved: a few far apart first, and then those between them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from weightdecay.engines.glm.fitting.objective import Objective

_BATCH_CELLS = 2**21  # of θ in one batch of fits, which holds some twenty such arrays
_BATCH_SUMS, _FULL_PASS = 2048, 24  # values of η for each row: the most, and enough to keep a product busy
_NEIGHBOURS = 6


class Wave(NamedTuple):
    alphas: np.ndarray
    worth: float  # about how many strengths will profit from each of its Hessians


def waves(alphas: np.ndarray, objective: Objective, n_sets: int) -> Iterator[Wave]:
    """More waves give better starts, and take more passes."""
    strengths_per_pass = objective.pass_cost / (
        objective.gradient_cost * n_sets
    )  # that cost as much as the pass itself
    is_full = strengths_per_pass < 1 and n_sets * objective.family.n_outputs >= _FULL_PASS
    if objective.is_streamed:
        strides = [1]
    elif strengths_per_pass > 2:
        strides = [4, 1]
    else:
        strides = [4, 2, 1] if is_full else [8, 4, 2, 1]

    place, is_waiting = np.arange(len(alphas)), np.ones(len(alphas), np.bool_)
    for stride in strides:
        chosen = is_waiting & ((place % stride == 0) | (place == len(alphas) - 1))
        is_waiting &= ~chosen
        worth = stride**0.5 if is_waiting.any() else 1
        if is_full and stride == 4:  # a cold start at weak decay is the costliest fit, so each follows a stronger one
            yield from (Wave(one, worth) for one in alphas[chosen][::-1, None])
        elif chosen.any():
            yield Wave(alphas[chosen], worth)


def batch_size(objective: Objective) -> int:
    """The most fits that are worked on at once."""
    return max(min(_BATCH_CELLS // objective.size, _BATCH_SUMS // objective.family.n_outputs), 1)


def interpolation(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lagrange's weights on the nearest known points, (wanted, known). Where those swing widely, a straight line's."""
    count = min(_NEIGHBOURS, len(known))
    nearest = (known.searchsorted(wanted) - count // 2).clip(0, len(known) - count)[:, None] + np.arange(count)
    nodes = known[nearest]
    ratios = (wanted[:, None, None] - nodes[:, None]) / (nodes[:, :, None] - nodes[:, None])
    ratios[:, np.arange(count), np.arange(count)] = 1
    weights = np.zeros((len(wanted), len(known)))
    np.put_along_axis(weights, nearest, ratios.prod(axis=2), axis=1)
    if (is_wild := ~(np.abs(weights).sum(axis=1) < 4)).any():
        weights[is_wild] = np.column_stack([np.interp(wanted[is_wild], known, each) for each in np.eye(len(known))])
    return weights

"""L-BFGS for several penalties at once, with a factored Hessian from nearby as its first guess at the curvature."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.base.secants import Memory
from weightdecay.data.source import Chunk
from weightdecay.engines.banded.design import Design
from weightdecay.engines.banded.quadratic.problem import Optimum
from weightdecay.engines.banded.rows import Rows
from weightdecay.families.likelihood import Likelihood, offsets

_REMEMBERED = 20
_ENOUGH_DECREASE, _ROUNDING = 1e-4, 1e-13


def descend(
    rows: Rows,
    family: Likelihood,
    penalties: np.ndarray,
    theta: np.ndarray,
    near: Sequence[Sequence[Optimum]],
    tolerance: float,
    most_passes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Minimize Σ weight·ℓ + Σ penalty·θ²/2 from θ, (fits, outputs, weights). `near` has each fit's factors.

    A fit is done when a step promises less than `tolerance` of its objective. The second result marks those.
    """
    shape, theta = theta.shape[1:], theta.reshape(len(theta), -1).copy()

    def evaluate(fits: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = points.reshape(-1, *shape)
        loss, gradient = rows.total(partial(_loss_and_gradient, rows.design, family, points), points[..., 0].size)
        pull = penalties[fits, None] * points
        return loss + (pull * points).sum(axis=(1, 2)) / 2, (gradient + pull).reshape(len(fits), -1)

    def precondition(vectors: np.ndarray, _: Any) -> np.ndarray:
        by_fit = zip(active.tolist(), vectors.reshape(-1, shape[0], 1, shape[1]), strict=True)
        solved = [each.solve(row) for fit, own in by_fit for each, row in zip(near[fit], own, strict=True)]
        return np.reshape(solved, vectors.shape)

    active: np.ndarray = np.arange(len(theta))
    length: np.ndarray = np.ones(len(theta))
    memory, is_done = Memory(theta, _REMEMBERED), np.zeros(len(theta), np.bool_)
    value, gradient = evaluate(active, theta)
    for _ in range(most_passes):
        step = -memory.solve(gradient, precondition)
        promise = -np.vecdot(step, gradient)
        is_done[active] = promise <= tolerance * value
        if len(kept := np.flatnonzero(~is_done[active])) < len(active):
            theta[active[is_done[active]]] += (step * length[:, None])[is_done[active]]
            active, value, gradient = active[kept], value[kept], gradient[kept]
            step, promise, length = step[kept], promise[kept], length[kept]
            if len(active) == 0:
                break
            memory.keep(kept)
        step *= length[:, None]
        new_value, new_gradient = evaluate(active, theta[active] + step)
        is_better = new_value <= value * (1 + _ROUNDING) - _ENOUGH_DECREASE * length * promise
        step[~is_better], new_gradient[~is_better] = 0, gradient[~is_better]
        memory.add(step, new_gradient - gradient)
        theta[active] += step
        value, gradient = np.where(is_better, new_value, value), new_gradient
        length = np.where(is_better, np.minimum(4 * length, 1), length / 4)
    return theta.reshape(-1, *shape), is_done


def _loss_and_gradient(
    design: Design, family: Likelihood, theta: np.ndarray, chunk: Chunk, cells: Array
) -> tuple[np.ndarray, np.ndarray]:
    weights = None if chunk.weights is None else chunk.weights[None]
    loss, slope, _ = family.descent(chunk.Y[:, 0], design.sums(cells, theta) + offsets(chunk.Y), weights)
    return loss, design.products(cells, slope)

"""Every rate with every decay. Our own decays go on past an edge where the best run lies there."""

import numpy as np

from weightdecay.engines.search.request import GRID_SIZE, Request, Trainer
from weightdecay.results.points import Point, Scale

_COUPLED = 1e-6, 0.1
_ADDED, _MOST_GROWTHS = 3, 4
_ANY_GAIN, _CLEAR_HARM = 1e-3, 0.05  # of the loss without decay


def automatic_decays(lr: float, scale: Scale) -> np.ndarray:
    """0, and strengths with lr·decay·steps from 0.01 to 10, as far as a step can't overshoot zero."""
    if scale.is_coupled:
        return np.append(0.0, np.geomspace(*_COUPLED, GRID_SIZE))
    return np.append(0.0, np.geomspace(0.01, min(10, scale.steps / 2), GRID_SIZE) / (lr * scale.steps))


def run_grid(request: Request, scale: Scale, train: Trainer) -> None:
    assert request.rates is not None
    points = [
        Point(lr, decay)
        for lr in request.rates.tolist()
        for decay in (automatic_decays(lr, scale) if request.decays is None else request.decays).tolist()
    ]
    losses = dict(zip(points, np.nan_to_num(train(points, len(points)), nan=np.inf, posinf=np.inf), strict=True))
    for _ in range(_MOST_GROWTHS if request.decays is None else 0):
        if not (points := _past_the_edge(losses, scale)):
            return
        found = train(points, len(losses) + len(points))
        losses.update(zip(points, np.nan_to_num(found, nan=np.inf, posinf=np.inf), strict=True))


def _past_the_edge(losses: dict[Point, float], scale: Scale) -> list[Point]:
    """At the best rate, and as far apart as the others."""
    best = min(losses, key=losses.__getitem__)
    undecayed, weakest, second, *_, strongest = sorted(point for point in losses if point.lr == best.lr)
    if not np.isfinite(losses[best]):
        return []
    factors, size = (second.decay / weakest.decay) ** np.arange(1, _ADDED + 1), abs(losses[best])
    helps = losses[undecayed] - losses[best] > _ANY_GAIN * size
    if best == strongest and helps:
        decays = strongest.decay * factors
        return [Point(best.lr, decay) for decay in decays[~scale.overshoots(best.lr, decays)].tolist()]
    if (best == weakest and helps) or (best == undecayed and losses[weakest] - losses[best] > _CLEAR_HARM * size):
        return [Point(best.lr, decay) for decay in (weakest.decay / factors).tolist()]
    return []

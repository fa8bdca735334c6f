"""The runs without decay, which look for a best rate of their own. A gain over any other rate would flatter decay."""

import numpy as np

from weightdecay.data.arrays import ceil_divide
from weightdecay.engines.search.request import Request
from weightdecay.results.points import Point

_RUNS_FOR_EACH, _MOST = 6, 6
_BELOW = 1.5  # decay lets a model bear a higher rate
_STRIDE = 2.5


def count_in_each(request: Request, n_rounds: int) -> list[int]:
    """A sixth of the runs. They come in the last two rounds, when most is known."""
    if request.decays is not None and request.decays[0] > 0:
        return [0] * n_rounds
    count = min(ceil_divide(request.runs, _RUNS_FOR_EACH), _MOST)
    last = max(count // 2, 1)
    return [*[0] * n_rounds, count - last, last][-n_rounds:]


def next_rates(losses: dict[Point, float], best: Point) -> list[float]:
    """The likeliest first: past the best so far if it has no neighbour on one side, and otherwise toward each."""
    own = {point.lr: loss for point, loss in losses.items() if point.decay == 0 and not np.isnan(loss)}
    if not own:
        return [best.lr / _BELOW * _STRIDE**power for power in (0, -1, 1)]
    rate = min(sorted(own), key=own.__getitem__)
    lower, higher = [each for each in own if each < rate], [each for each in own if each > rate]
    outside = [step for step, side in ((rate / _STRIDE, lower), (rate * _STRIDE, higher)) if not side]
    neighbours = sorted([*sorted(lower)[-1:], *sorted(higher)[:1]], key=own.__getitem__)
    return [*outside, *((rate * each) ** 0.5 for each in neighbours)]

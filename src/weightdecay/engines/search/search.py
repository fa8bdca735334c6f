"""A search for the rate and the decay together.

It goes in rounds, whose runs can be stacked or shared among workers. Their size is fixed, so that the search is the
same on any machine. The constants were set on the first half of the tasks in benchmarks/search.
"""

import numpy as np

from weightdecay.data.arrays import ceil_divide
from weightdecay.engines.search import undecayed
from weightdecay.engines.search.request import Request, Trainer
from weightdecay.engines.search.space import Space, untried
from weightdecay.engines.search.start import Start
from weightdecay.engines.search.surrogate import Surrogate
from weightdecay.results.points import Point, Scale

_SMALLEST_ROUND, _MOST_ROUNDS = 4, 6
_TILT, _ZIGZAG = 0.25, 0.4  # of the first round's pulls, in decades: for each decade of the rate, and by turns
_RATE_REACH, _PULL_REACH = 5, 10  # times the furthest so far
_STRIDES = 0.3, 1.5  # the shortest and longest step past an edge, in decades
_PULL_STRIDE = 4


def round_size(runs: int) -> int:
    return max(_SMALLEST_ROUND, ceil_divide(runs, _MOST_ROUNDS))


def run_search(request: Request, scale: Scale, train: Trainer, start: Start) -> None:
    space, losses = Space(request, scale), dict[Point, float]()
    sizes = list(map(len, np.array_split(range(request.runs), ceil_divide(request.runs, round_size(request.runs)))))
    for size, n_undecayed in zip(sizes, undecayed.count_in_each(request, len(sizes)), strict=True):
        if np.isfinite(list(losses.values())).any():
            points = _next_round(space, losses, size, n_undecayed)
        else:  # nothing has trained yet, so try lower rates
            lower = Start(min(losses).lr / 10 ** (1 + start.spread), start.spread) if losses else start
            points = _first_round(space, lower, list(losses), size, n_undecayed)
        if points:
            losses.update(zip(points, train(points, request.runs), strict=True))


def _first_round(space: Space, start: Start, tried: list[Point], size: int, n_undecayed: int) -> list[Point]:
    """Evenly spread rates. The pulls zigzag, since good runs lie along a slant, which a straight line could follow."""
    offsets = np.linspace(-start.spread, start.spread, size - n_undecayed)
    pulls = space.pulls.first * 10 ** (_TILT * offsets + _ZIGZAG * (-1) ** np.arange(len(offsets)))
    wanted = [*zip(start.rate * 10**offsets, pulls, strict=True), *[(start.rate, 0.0)] * n_undecayed]
    return space.nearest(wanted, tried)


def _next_round(space: Space, losses: dict[Point, float], size: int, n_undecayed: int) -> list[Point]:
    tried, (points, values) = list(losses), _evidence(losses)
    surrogate, (lrs, decays) = Surrogate(space.places(points), values), np.array(tried).T
    most_pull = _PULL_REACH * max(space.scale.pull(lrs, decays).max(), space.pulls.first)
    candidates = space.candidates(lrs.min() / _RATE_REACH, lrs.max() * _RATE_REACH, most_pull)

    best = Point(*points[values.argmin()])
    without_decay = [(lr, 0.0) for lr in undecayed.next_rates(losses, best)[:n_undecayed]]
    found = space.nearest([*without_decay, *_past_the_edge(space, tried, best)][:size], tried)
    for point in found:
        surrogate.expect(space.places(np.array(point))[0])
    while len(found) < size and len(free := untried(candidates, tried + found)):
        places = space.places(free)
        index = surrogate.improvements(places).argmax()
        surrogate.expect(places[index])
        found.append(Point(*free[index].tolist()))
    return found


def _evidence(losses: dict[Point, float]) -> tuple[np.ndarray, np.ndarray]:
    """A run that raised has diverged if its rate is above all that have trained. Otherwise it says nothing."""
    points, values = np.array(list(losses)), np.array(list(losses.values()))
    is_too_fast = points[:, 0] > points[np.isfinite(values), 0].max()
    is_telling = is_too_fast | ~np.isnan(values)
    return points[is_telling], np.where(np.isnan(values), np.inf, values)[is_telling]


def _past_the_edge(space: Space, tried: list[Point], best: Point) -> list[tuple[float, float]]:
    """A rate and a pull further on, if the best run has the lowest or highest rate so far, or the strongest pull.

    The rate's step grows with the range, so that a far optimum is reached in a few rounds.
    """
    low, high, pull, wanted = min(tried).lr, max(tried).lr, space.scale.pull(*best), []
    if best.lr in (low, high) and best.lr not in space.bounds:
        stride = np.clip(np.log10(high / low) / 2, *_STRIDES)
        wanted.append((best.lr * 10 ** (stride if best.lr == high else -stride), pull))
    if pull == max(space.scale.pull(*point) for point in tried):
        wanted.append((best.lr, _PULL_STRIDE * pull))
    return wanted

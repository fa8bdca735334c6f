"""A few steps at each of some rates, which show roughly where a model learns."""

from dataclasses import replace

import numpy as np

from weightdecay.engines.nets.runner import Runner
from weightdecay.engines.nets.runs import TRAIN_LOSS
from weightdecay.engines.nets.schedule import Schedule, Timeline
from weightdecay.engines.nets.session import Session, exclusively
from weightdecay.results.points import Point

_SHARE, _FEWEST_STEPS, _MOST_STEPS = 1 / 20, 4, 200
_SCORED_BATCHES = 8


def probe_steps(n_steps: int) -> int:
    return min(max(round(_SHARE * n_steps), _FEWEST_STEPS), _MOST_STEPS, n_steps)


def short_losses(session: Session, rates: list[float]) -> np.ndarray:
    """The training loss after a short run without decay. Its rate falls to 0, whatever the real schedule is."""
    setup, whole = session.setup, session.setup.recipe.timeline
    steps = probe_steps(whole.n_steps)
    timeline = Timeline.of(None, steps, None, steps, whole.accumulate, whole.n_batches)
    recipe = replace(setup.recipe, timeline=timeline, schedule=Schedule.of("linear", 0, timeline), make_scheduler=None)
    scorer, batches = session.scored[0]
    with exclusively():
        with session.randomness.borrowed(session.options.seed):
            sample = batches.sample(min(steps, _SCORED_BATCHES), session.options.seed)
        short = replace(
            session,
            options=replace(session.options, keep="last", patience=None),
            setup=replace(setup, recipe=recipe, task=replace(setup.task, metrics={})),
            scored=[(scorer, sample)],
            keeps_models=False,
        )
        runner, points = Runner(short, None, None), [Point(lr, 0.0) for lr in rates]
        runner.run(0, points)
    return np.array([runner.finished[0, point].result[TRAIN_LOSS] for point in points])

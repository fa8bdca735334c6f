"""A task's tabulated grid, as a training run that costs nothing."""

import json
from pathlib import Path

import numpy as np

from weightdecay.results.points import Scale

GRIDS = Path(__file__).parent / "grids"
DIVERGED = 1e3


def between(values, position):
    """Linear interpolation along the first axis, held level beyond its ends."""
    position = min(max(position, 0), len(values) - 1)
    below = min(int(position), len(values) - 2)
    return values[below] + (position - below) * (values[below + 1] - values[below])


def position(axis, value):
    return np.log(value / axis[0]) / np.log(axis[1] / axis[0])


class Table:
    """Each seed moves the landscape by up to half a decade of the rate and a quarter of the pull.

    So no method profits from where its points happen to fall.
    """

    def __init__(self, name, seed=None):
        self.grid = grid = json.loads((GRIDS / f"{name}.json").read_text())
        self.scale = Scale(grid["steps"], grid["momentum"], grid["is_coupled"])
        self.logs = np.log(np.nan_to_num(np.array(grid["curves"], float), nan=10 * DIVERGED))
        self.best = np.exp(self.logs[..., -1].min())
        self.lr_range = grid["rates"][0], grid["rates"][-1]
        self.shifts = 10 ** np.random.default_rng(seed).uniform([-0.5, -0.25], [0.5, 0.25]) if seed else (1, 1)

    def curve(self, lr, decay):
        """The held-out loss at each evaluation."""
        pulls, pull = self.grid["pulls"], self.scale.pull(lr, decay) / self.shifts[1]
        column = pull / pulls[0] if pull < pulls[0] else 1 + position(pulls, pull)
        losses = np.exp(between(between(self.logs, position(self.grid["rates"], lr / self.shifts[0])), column))
        return np.where(losses < DIVERGED, losses, np.inf)

    def short_losses(self, rates):
        short = self.grid["short"]
        logs = np.log(np.nan_to_num(np.array(short["losses"], float), nan=10 * DIVERGED))
        return np.exp([between(logs, position(short["rates"], lr / self.shifts[0])) for lr in rates])

    def excess(self, loss):
        return loss / self.best - 1

"""Both of the chapter's runs on the compiled kernel, each reported in its own units.

From scratch, the loss is half the squared error, which is our objective. The concise run's loss has no half,
so its data gradient is twice ours: it equals our run at twice the lr and half the decay.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.progress import Callback
from weightdecay.data.arrays import slices
from weightdecay.data.synthetic import Pair
from weightdecay.engines.sgd.sweep import sweep_sgd
from weightdecay.engines.sgd.trainer import order_generator
from weightdecay.results.sweep import Sweep
from weightdecay.sweeps.exact import optimum_for

_REPLAYED_STEPS = 2000


@dataclass(frozen=True)
class Settings:
    epochs: int
    lr: float
    batch_size: int
    eval_every: int
    init_std: float
    seed: int


@dataclass(frozen=True)
class Replay:
    """The scratch run at one decay, done again by the optimizer's rule."""

    decay: float
    steps: int
    gap: float  # the largest difference between the two runs' weights
    loss: float  # the rest describe the first batch, in the optimizer's units
    penalty: float
    gradient_norm: float
    decay_norm: float


@dataclass(frozen=True)
class Experiment:
    data: tuple[Pair, Pair]
    settings: Settings
    scratch: Sweep
    concise: Sweep
    zero_start_loss: float  # half squared error, without decay
    replay: Replay | None


def experiment(data: tuple[Pair, Pair], decays: Any, settings: Settings, callback: Callback) -> Experiment:
    (X, y), valid = data
    grid, lr = checks.strengths(decays), checks.positive_number("lr", settings.lr)
    spread = checks.positive_number("init_std", settings.init_std, or_zero=True)
    start = spread * np.random.default_rng([settings.seed, 2]).standard_normal(X.shape[1] + 1)
    options: dict[str, Any] = vars(settings) | {"init_std": 0, "standardize": False, "valid": valid}

    def run(ours: np.ndarray, loss_factor: float, **changes: Any) -> Sweep:
        sweep = sweep_sgd(X, y, decays=ours, callback=callback, **options | changes)
        if optimum := optimum_for(sweep, X, y, valid):
            sweep = replace(sweep, optimum=_relabelled(optimum, grid, loss_factor))
        return _relabelled(sweep, grid, loss_factor)

    scratch = run(grid, 0.5, coef_init=start[1:])
    concise = run(grid / 2, 1.0, coef_init=start[1:], intercept_init=start[0], lr=2 * lr)
    zero_start = sweep_sgd(X, y, decays=[0], **options).valid_loss
    assert zero_start is not None
    usable = grid[~scratch.diverged & (grid > 0)]
    replay = _replay(X, y, start[1:], usable[0], options) if len(usable) else None
    return Experiment(data, settings, scratch, concise, zero_start[0] / 2, replay)


def _relabelled(sweep: Sweep, decays: np.ndarray, factor: float) -> Sweep:
    def scaled(part: Any, *names: str) -> Any:
        if part is None:
            return None
        return replace(part, **{name: factor * values for name in names if (values := getattr(part, name)) is not None})

    history = scaled(sweep.history, "train_loss", "valid_loss")
    runs = replace(scaled(sweep.runs, "train_loss"), decays=decays, history=history)
    return replace(sweep, runs=runs, scores=scaled(sweep.scores, "loss", "se", "baseline_by_target"))


def _replay(X: np.ndarray, y: np.ndarray, start: np.ndarray, decay: float, options: dict[str, Any]) -> Replay:
    """Plain squared error, with `weight_decay` doubled and `lr` halved to make up for the missing half."""
    batches = list(slices(len(X), options["batch_size"]))
    epochs = min(options["epochs"], max(_REPLAYED_STEPS // len(batches), 1))
    w, b, rng, first = start.copy(), 0.0, order_generator(options["seed"]), None
    for _ in range(epochs):
        order = rng.permutation(len(X))
        for rows in (order[batch] for batch in batches):
            error = X[rows] @ w + b - y[rows]
            gradient, pull = 2 * error @ X[rows] / len(rows), 2 * decay * w
            first = first or (np.mean(error**2), pull @ w / 2, np.linalg.norm(gradient), np.linalg.norm(pull))
            w -= options["lr"] / 2 * (gradient + pull)
            b -= options["lr"] / 2 * 2 * error.mean()
    assert first is not None
    options = options | {"epochs": epochs}
    compiled = sweep_sgd(X, y, decays=[decay], coef_init=start, **options)
    gap = np.abs(compiled.models.model(np.zeros(1, np.intp)).coef - w).max()
    return Replay(decay, epochs * len(batches), float(gap), *map(float, first))

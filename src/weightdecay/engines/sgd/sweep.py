"""`sweep_sgd`: options in, a `Sweep` out."""

from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text
from weightdecay.data.arrays import (
    Data,
    as_numbers,
    ceil_divide,
    held_out_data,
    require_finite,
    training_data,
)
from weightdecay.engines.sgd import automatic
from weightdecay.engines.sgd.features import Features
from weightdecay.engines.sgd.outcome import diverged, held_out_scores
from weightdecay.engines.sgd.trainer import Schedule, Trainer
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.results.linear import StoredPath
from weightdecay.results.parts import Method, Runs
from weightdecay.results.sweep import Sweep

_START_STREAM = 2  # apart from `synthetic`'s stream, or the start would equal the first row of X


def sweep_sgd(
    X: Any,
    y: Any,
    *,
    valid: Any = None,
    decays: Any = None,
    epochs: int = 100,
    lr: float | None = None,
    batch_size: int = 32,
    eval_every: int = 1,
    init_std: float = 0.0,
    coef_init: Any = None,
    intercept_init: Any = None,
    standardize: bool = True,
    shuffle: bool = True,
    seed: int = 0,
    callback: Callback | None = None,
) -> Sweep:
    """Train a linear model by minibatch SGD at every strength, from one start and on the same batches.

    Each step descends mean((Xw + b - y)²)/2 + decay·‖w‖²/2 on one batch. The intercept is never decayed.

    Args:
        X: (rows, features), dense or sparse. float32 stays float32, and anything else trains in float64.
        y: (rows,) or (rows, targets).
        valid: A held-out pair (X, y). Without it no strength is chosen.
        decays: The strengths. By default 0 and 31 others, fitted to the data.
        lr: By default a stable rate, found from the data.
        eval_every: Epochs between entries in `history`.
        init_std: Start from normal weights with this sd, and an intercept of 0.
        coef_init, intercept_init: Start from this model, in the input's units.
        standardize: Train on features with mean 0 and sd 1. Models come back in the input's units.
        callback: Called with a `Progress` event at each evaluation; see `LivePlot`.

    >>> sweep = sweep_sgd([[0], [1], [2], [3]], [1, 3, 2, 6], decays=[1], epochs=2000, standardize=False)
    >>> sweep.model().coef.round(4)
    array([0.7778])
    """
    train = training_data(X, y)
    held_out = None if valid is None else held_out_data(valid, train.layout, train.X.shape[1], train.Y.shape[1])
    grid = None if decays is None else checks.strengths(decays)
    (n_rows, n_features), n_targets = train.X.shape, train.Y.shape[1]
    epochs, seed = checks.whole_number("epochs", epochs), checks.whole_number("seed", seed, 0)
    batch_size = min(checks.whole_number("batch_size", batch_size), n_rows)
    eval_every = min(checks.whole_number("eval_every", eval_every), epochs)
    lr = None if lr is None else checks.positive_number("lr", lr)
    n_strengths = automatic.GRID_SIZE if grid is None else len(grid)
    cells = 4 * n_strengths * n_targets * n_features + 6 * n_strengths * (epochs // eval_every)
    require_memory(8 * cells + epochs, "The weights and history of this sweep")

    features = Features.of(train, standardize)
    n_steps, curvature = epochs * ceil_divide(n_rows, batch_size), 0.0
    if lr is None or grid is None:
        curvature = automatic.curvature(features, batch_size)
        if not np.isfinite(curvature):
            raise InputError("The values of X are too large to train on as they are. Use standardize=True.")
    rate = lr or 0.5 / curvature
    grid = automatic.decay_grid(curvature, rate, n_steps) if grid is None else grid
    rates = automatic.stable_rates(curvature, grid) if lr is None else np.full(len(grid), lr)

    coef, bias = start = _start(train, features, init_std, coef_init, intercept_init, seed)
    train = Data(features.X, train.Y, train.layout)
    held_X, held_Y = (features.X[:0], train.Y[:0]) if held_out is None else (features.like(held_out.X), held_out.Y)
    scored, dtype = Data(held_X, held_Y, train.layout), features.X.dtype
    with np.errstate(over="ignore", invalid="ignore"):  # diverged runs overflow, and are marked below
        schedule = Schedule(epochs, batch_size, eval_every, bool(shuffle), seed, rates)
        trainer = Trainer(train, scored, features, grid, start, schedule)
        history = trainer.run(callback)
        lost = diverged(history, train, features, coef * features.factor, bias)
        coefs = trainer.coef
        coefs *= features.factor
        scores = None if held_out is None else held_out_scores(train, scored, features, coefs, trainer.bias, history)
        intercepts = (trainer.bias - np.einsum("atp,p->at", coefs, features.mean, dtype=np.float64)).astype(dtype)

    options = {"epochs": epochs, "lr": lr, "batch_size": batch_size, "seed": seed}
    call = call_text(
        "sweep_sgd",
        "X, y",
        {"valid": valid, "decays": decays, "coef_init": coef_init, "intercept_init": intercept_init},
        **options,
        standardize=bool(standardize),
        init_std=init_std or None,
        shuffle=None if shuffle else False,
        eval_every=eval_every,
    )
    return Sweep(
        runs=Runs(
            decays=grid,
            lrs=rates,
            train_loss=history.train_loss[-1],
            weight_norm=history.weight_norm[-1],
            diverged=lost,
            history=history,
        ),
        scores=scores,
        models=StoredPath(train.layout, 1 / features.factor, coefs, intercepts),
        method=Method(
            engine="sgd",
            family=GAUSSIAN,
            n_targets=n_targets,
            standardize=bool(standardize),
            is_wide=n_features >= n_rows and init_std == 0 and coef_init is None,
            notes=() if lr or standardize else automatic.too_slow(features, rate, n_steps),
            call=call,
            details=options | {"lr": rate},
        ),
    )


def _start(
    train: Data,
    features: Features,
    init_std: float,
    coef_init: Any,
    intercept_init: Any,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Starting weights (T, p) and intercepts (T,), for the features as the kernel sees them."""
    shape = train.Y.shape[1], train.X.shape[1]
    bias = np.zeros(shape[0])
    if intercept_init is not None:
        bias += _given("intercept_init", intercept_init, (shape[0], 1))[:, 0]
    if checks.positive_number("init_std", init_std, or_zero=True) > 0:
        if coef_init is not None:
            raise InputError("Give init_std or coef_init, not both.")
        return init_std * np.random.default_rng([seed, _START_STREAM]).standard_normal(shape), bias
    if coef_init is None:
        return np.zeros(shape), bias
    coef = _given("coef_init", coef_init, shape)
    return coef / features.factor, bias + coef @ features.mean


def _given(name: str, values: Any, shape: tuple[int, int]) -> np.ndarray:
    array = as_numbers(values, name).astype(np.float64)
    if 1 in shape and array.size == shape[0] * shape[1]:
        array = array.reshape(shape)
    try:
        array = np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{name} has shape {array.shape}, which does not fit {shape}.") from None
    require_finite(array, name)
    return array

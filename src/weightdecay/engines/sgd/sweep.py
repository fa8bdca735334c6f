"""`sweep_sgd`: options in, a `Sweep` out."""

from functools import reduce
from operator import add
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback, History
from weightdecay.base.text import call_text
from weightdecay.data.arrays import (
    CHUNK_CELLS,
    Data,
    as_numbers,
    held_out_data,
    require_finite,
    slices,
    training_data,
)
from weightdecay.engines.sgd import automatic
from weightdecay.engines.sgd.features import Features
from weightdecay.engines.sgd.trainer import Schedule, Trainer
from weightdecay.results.linear import SAMPLE_TARGETS, HeldOutSample, StoredPath, sample_stride
from weightdecay.results.sweep import Sweep
from weightdecay.results.tally import tally

_BLOW_UP = 100  # a training loss this many times its natural size has diverged
_ROUNDING = 1e-10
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
    n_steps, curvature = epochs * -(-n_rows // batch_size), 0.0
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
        diverged = _diverged(history, train, features, coef * features.factor, bias)
        coefs = trainer.coef
        coefs *= features.factor
        scores = {} if held_out is None else _held_out_scores(train, scored, features, coefs, trainer.bias, history)
        intercepts = (trainer.bias - np.einsum("atp,p->at", coefs, features.mean, dtype=np.float64)).astype(dtype)

    settings = {
        "epochs": epochs,
        "lr": lr,
        "batch_size": batch_size,
        "standardize": bool(standardize),
        "seed": seed,
    }
    return Sweep(
        decays=grid,
        train_loss=history.train_loss[-1],
        weight_norm=history.weight_norm[-1],
        diverged=diverged,
        history=history,
        models=StoredPath(train.layout, 1 / features.factor, coefs, intercepts),
        n_targets=n_targets,
        is_wide=n_features >= n_rows and init_std == 0 and coef_init is None,
        data_notes=() if lr or standardize else automatic.too_slow(features, rate, n_steps),
        settings={"engine": "sgd", **settings, "lr": rate}
        | ({"validation": f"{len(held_Y):,} held-out rows"} if held_out else {}),
        call=call_text(
            "sweep_sgd",
            "X, y",
            {"valid": valid, "decays": decays, "coef_init": coef_init, "intercept_init": intercept_init},
            **settings,
            init_std=init_std or None,
            shuffle=None if shuffle else False,
            eval_every=eval_every,
        ),
        **scores,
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


def _rows_per_chunk(data: Data, n_strengths: int) -> int:
    """A sparse matrix's size counts its filled cells."""
    return max(CHUNK_CELLS // max(data.X.size // len(data.Y), n_strengths), 64)


def _diverged(history: History, train: Data, features: Features, coef: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """A stable run's loss stays near or below that of its start, or that of no weights at all."""
    excess = history.train_loss[-1] * (train.Y.size / _BLOW_UP)
    squares = np.square(train.Y, dtype=np.float64).sum() + len(train.Y) * (bias @ bias)
    if not (excess <= squares).all() and coef.any():
        for rows in slices(len(train.Y), _rows_per_chunk(train, 1)):
            squares += np.square(features.products(train.X[rows], coef)).sum()
    lost = ~((excess <= squares) & np.isfinite(history.weight_norm[-1]))
    # A large mean makes the start's loss large too, so a run that has already done far better is judged by that.
    climbed = history.train_loss[-1] > _BLOW_UP * history.train_loss.min(axis=0)
    if climbed.any() and not coef.any():
        lost |= climbed & (
            history.train_loss[-1] > _BLOW_UP * train.Y.var(axis=0).mean() + _ROUNDING * squares / train.Y.size
        )
    return lost


def _held_out_scores(
    train: Data, held_out: Data, features: Features, coefs: np.ndarray, bias: np.ndarray, history: History
) -> dict[str, Any]:
    """The final models' losses by target, their standard errors across rows, and a sample of residuals."""
    n_strengths, n_targets, _ = coefs.shape

    def residuals(rows: slice, targets: slice) -> np.ndarray:
        products = features.products(held_out.X[rows], coefs[:, targets].swapaxes(0, 1))  # (t, A, m)
        return held_out.Y[rows, targets].T[:, None].astype(np.float64) - bias.T[targets, :, None] - products

    def losses(rows: slice, targets: slice, of_models: np.ndarray) -> np.ndarray:
        """The models', and then that of predicting the mean."""
        of_mean = (held_out.Y[rows, targets] - mean[targets]).T[:, None]
        return np.concatenate([of_models, of_mean], axis=1) ** 2

    n_rows, mean = len(held_out.Y), train.Y.mean(axis=0, dtype=np.float64)
    shown = slice(0, n_rows, sample_stride(n_rows)), slice(0, min(n_targets, SAMPLE_TARGETS))
    sample = HeldOutSample(held_out.Y[shown].T.astype(np.float64), residuals(*shown))
    if sample.truth.size == held_out.Y.size:
        total = tally([losses(*shown, sample.residuals)], n_targets)
    else:
        step = _rows_per_chunk(held_out, n_strengths)
        groups = list(slices(n_targets, CHUNK_CELLS // (step * n_strengths)))
        parts = (
            tally((losses(rows, group, residuals(rows, group)) for group in groups), n_targets)
            for rows in slices(n_rows, step)
        )
        total = reduce(add, parts)
    assert history.valid_loss is not None
    return total.sweep_fields(n_strengths) | {
        "valid_loss": history.valid_loss[-1],
        "baseline_loss_by_target": total.mean[:-1, -1],
        "mean_gain_se": total.gain_standard_error(over=-1, count=n_strengths),
        "sample": sample,
    }

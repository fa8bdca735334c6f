"""`sweep_torch`: options in, a `Sweep` out."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import numpy as np
lazy from torch import nn

from weightdecay.base.devices import card_memory, torch_device
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text, changed_from
from weightdecay.engines.nets.groups import DecayFilter
from weightdecay.engines.nets.keeping.checkpoint import opened, saved_rate
from weightdecay.engines.nets.options import Options
from weightdecay.engines.nets.pooling import held_out_losses, pooled
from weightdecay.engines.nets.probing import short_losses
from weightdecay.engines.nets.runner import Runner
from weightdecay.engines.nets.session import exclusively, prepare
from weightdecay.engines.search.exploring import explore, width_of
from weightdecay.engines.search.request import Request
from weightdecay.results.points import Point
from weightdecay.results.sweep import Sweep, hand_over


@card_memory('Use a smaller batch_size or a smaller model, or device="cpu".')
def sweep_torch(
    model: nn.Module | Callable[[], nn.Module],
    train: Any,
    *,
    valid: Any = None,
    loss: Any = None,
    step: Any = None,
    eval_step: Any = None,
    collate_fn: Any = None,
    decays: Any = None,
    decay_to: str = "zero",
    optimizer: Any = "adamw",
    optimizer_options: dict[str, Any] | None = None,
    scheduler: Any = None,
    lr: Any = 1e-3,
    lr_range: tuple[float, float] | None = None,
    runs: int | None = None,
    lr_schedule: Any = None,
    warmup: float = 0,
    clip_grad_norm: float | None = None,
    accumulate: int = 1,
    epochs: int | None = None,
    max_steps: int | None = None,
    batch_size: int = 32,
    shuffle: bool = True,
    eval_every: int | None = None,
    eval_every_steps: int | None = None,
    keep: str = "last",
    patience: int | None = None,
    repeats: int = 1,
    metrics: Any = None,
    decay_filter: DecayFilter | None = None,
    strategy: str = "auto",
    seed: int = 0,
    device: Any = None,
    devices: Sequence[Any] | None = None,
    cluster: Any = None,
    checkpoint: PathLike | None = None,
    callback: Callback | None = None,
) -> Sweep:
    """Train a PyTorch model at every `weight_decay`, from one start and on the same batches.

    Args:
        model: A module, which starts from its own weights, or a function that makes a new one for each repeat.
        train, valid: (X, y), a dict of tensors, a Dataset, or a DataLoader, which keeps its own batches.
        loss: `loss(output, y)`, the mean over a batch.
        step: `step(model, batch)`, in place of `loss`. It returns the loss, (loss, output), or an output with `.loss`.
        eval_step: Evaluates in place of `loss` or `step`. It returns what `step` may, or (loss_sum, count), or
            (loss_sum, count, output).
        collate_fn: Makes a batch of a list of rows.
        decay_to: "start" pulls toward the starting weights, and norms are then distances from them.
        decays: By default 0 and ten strengths with lr·decay·steps from 0.01 to 10; for "adam", from 1e-6 to 0.1.
            More are added where the best is at an edge.
        optimizer: "sgd", "adam" or "adamw", with `optimizer_options` such as {"momentum": 0.9}. Or your own:
            `optimizer(model, decay, lr)` returns one or several.
        scheduler: `scheduler(optimizer, steps)` returns one for each optimizer, which moves after every step.
        lr: A learning rate, or a list of them to try with every decay. "auto" searches for both together, and then
            tries no decay at its own best rate.
        lr_range, runs: The (low, high) that a search stays within, and its training runs: 16 by default. It finds
            its own range from some very short runs.
        lr_schedule: "cosine" or "linear", which reach 0 step by step, or a function that gives a factor. It is
            passed the step under `max_steps` or if its argument is named so, and otherwise the epoch.
        warmup: Steps, or a fraction of them, in which the rate rises from 0 before `lr_schedule` begins.
        clip_grad_norm, accumulate: The longest gradient, and the batches that make one step.
        epochs, max_steps: How long to train: 10 epochs by default. Under `max_steps` the data is cycled.
        eval_every, eval_every_steps: Epochs or steps between entries in `history`. By default there are about 20.
        keep, patience: "best" takes each run at its lowest held-out loss, and not at its end. A run ends early after
            `patience` evaluations without a new lowest.
        repeats: Runs with the seeds seed, seed + 1, ..., which give standard errors. `model()` is the first's.
        metrics: "accuracy", "perplexity", or a dict of functions of (output, y), measured on `valid`.
        decay_filter: See `param_groups`.
        strategy: "stacked" trains copies together under vmap, "loop" one at a time, and "auto" chooses.
        device: Where to train. By default where the model is.
        devices, cluster: Share the runs among cards, or the workers of a Dask client, an address, or "local".
        checkpoint: A folder that keeps every run. The same call goes on from there. Without it, an exception or
            Ctrl-C carries the finished runs as its `sweep`.
        callback: Called with a `Progress` event after each epoch; see `LivePlot` and `ProgressBar`.
    """
    request = Request.of(lr, decays, lr_range, runs)
    options = Options(
        model=model,
        train=train,
        valid=valid,
        loss=loss,
        step=step,
        eval_step=eval_step,
        collate_fn=collate_fn,
        decay_to=decay_to,
        optimizer=optimizer,
        optimizer_options=optimizer_options,
        scheduler=scheduler,
        lr=_trial_rate(request, checkpoint),
        lr_schedule=lr_schedule,
        warmup=warmup,
        clip_grad_norm=clip_grad_norm,
        accumulate=accumulate,
        epochs=epochs,
        max_steps=max_steps,
        batch_size=batch_size,
        shuffle=shuffle,
        eval_every=eval_every,
        eval_every_steps=eval_every_steps,
        keep=keep,
        patience=patience,
        repeats=repeats,
        metrics=metrics,
        decay_filter=decay_filter,
        strategy=strategy,
        seed=seed,
    )
    search = {"decays": decays, "lr": lr, "lr_range": lr_range, "runs": runs, "checkpoint": checkpoint}
    call = _as_call(vars(options) | search | {"device": device, "devices": devices, "cluster": cluster})
    if request.rates is None and valid is None:
        raise InputError('lr="auto" goes by the held-out loss, so it needs valid=.')
    if devices is not None and (device is not None or cluster is not None or isinstance(devices, str) or not devices):
        raise InputError("devices must list some of this machine's, and can't be combined with device or cluster.")
    places = [torch_device(each) for each in devices or ([] if device is None else [device])]
    with exclusively():
        session = prepare(options, places[0] if places else None, width_of(request))
        if checkpoint is None:
            trained_bytes = sum(p.nbytes for p in session.setup.template.parameters() if p.requires_grad)
            require_memory(request.runs * trained_bytes, f"Without checkpoint=, keeping {request.runs} trained models")
    with nullcontext() if checkpoint is None else opened(checkpoint, session) as folder:
        runner = Runner(session, folder, callback)
        try:
            _explore(request, runner, cluster, [str(each) for each in places or [session.randomness.device]])
        except BaseException as error:
            hand_over(error, _result(runner, call))
            raise
    if strategy == "stacked" and (obstacle := runner.reasons.get("not_stacked_because")):
        warnings.warn(f"The model can't be stacked, so its copies trained one at a time: {obstacle}", stacklevel=2)
    sweep = _result(runner, call)
    assert sweep is not None
    runner.report_end()
    return sweep


def _trial_rate(request: Request, checkpoint: PathLike | None) -> float:
    """Where there are several rates, a checkpoint's own, so that more of them can be added to it."""
    if request.rates is not None and len(request.rates) == 1:
        return float(request.rates[0])
    return (None if checkpoint is None else saved_rate(checkpoint)) or 1e-3


def _explore(request: Request, runner: Runner, cluster: Any, devices: list[str]) -> None:
    session, checkpoint = runner.session, runner.checkpoint
    with ExitStack() as stack:
        run = runner.run_repeats
        if cluster is not None or len(devices) > 1:
            from weightdecay.engines.nets.sharing import Workers

            run = Workers(runner, cluster, devices, stack).run

        def train(points: list[Point], expected: int) -> np.ndarray:
            runner.points, runner.expected = runner.points + points, expected
            run(points)
            return held_out_losses(session, points, runner.finished)

        probe = partial(short_losses, session)
        explore(request, session.scale, train, partial(checkpoint.remembering, probe) if checkpoint else probe)


def _result(runner: Runner, call: str) -> Sweep | None:
    details: dict[str, Any] = {"strategy": runner.plans[0].strategy}
    if runner.session.randomness.device.type == "cuda":
        details["cuda_graphs"] = runner.plans[0].graphed
    if runner.checkpoint and not runner.checkpoint.keeps_progress:
        details["only_finished_runs_kept_because"] = "the model changes Python values that no file can bring back"
    return pooled(runner.session, runner.points, runner.finished, call, details | runner.reasons)


def _as_call(given: dict[str, Any]) -> str:
    """With the options that differ from their defaults."""
    defaults = getattr(sweep_torch, "__wrapped__", sweep_torch).__kwdefaults__ or {}
    return call_text(
        "sweep_torch", "model, train", changed_from(defaults, {name: given.get(name) for name in defaults})
    )

"""`sweep_torch`: options in, a `Sweep` out."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from torch import nn

from weightdecay.base.devices import card_memory, torch_device
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text, changed_from, counted
from weightdecay.engines.nets.groups import DecayFilter
from weightdecay.engines.nets.keeping.checkpoint import opened
from weightdecay.engines.nets.options import Options
from weightdecay.engines.nets.pooling import pooled
from weightdecay.engines.nets.runner import Runner
from weightdecay.engines.nets.session import exclusively, prepare
from weightdecay.results.sweep import Sweep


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
    lr: float = 1e-3,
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
        optimizer: "sgd", "adam" or "adamw", with `optimizer_options` such as {"momentum": 0.9}. Or your own:
            `optimizer(model, decay, lr)` returns one or several.
        scheduler: `scheduler(optimizer, steps)` returns one for each optimizer, which moves after every step.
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
    options = Options(
        model=model,
        train=train,
        valid=valid,
        loss=loss,
        step=step,
        eval_step=eval_step,
        collate_fn=collate_fn,
        decays=decays,
        decay_to=decay_to,
        optimizer=optimizer,
        optimizer_options=optimizer_options,
        scheduler=scheduler,
        lr=lr,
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
    call = _as_call(
        vars(options) | {"device": device, "devices": devices, "cluster": cluster, "checkpoint": checkpoint}
    )
    if devices is not None and (device is not None or cluster is not None or isinstance(devices, str) or not devices):
        raise InputError("devices must list some of this machine's, and can't be combined with device or cluster.")
    places = [torch_device(each) for each in devices or ([] if device is None else [device])]
    with exclusively():
        session = prepare(options, places[0] if places else None)
        if checkpoint is None:
            trained_bytes = sum(p.nbytes for p in session.setup.template.parameters() if p.requires_grad)
            n_strengths = len(session.decays)
            require_memory(n_strengths * trained_bytes, f"Without checkpoint=, keeping {n_strengths} trained models")
    with nullcontext() if checkpoint is None else opened(checkpoint, session) as folder:
        runner = Runner(session, folder, callback)
        try:
            _train(runner, cluster, [str(each) for each in places or [session.randomness.device]])
        except BaseException as error:
            _hand_over(error, _result(runner, call))
            raise
    if strategy == "stacked" and (obstacle := runner.reasons.get("not_stacked_because")):
        warnings.warn(f"The model can't be stacked, so its copies trained one at a time: {obstacle}", stacklevel=2)
    sweep = _result(runner, call)
    assert sweep is not None
    return sweep


def _train(runner: Runner, cluster: Any, devices: list[str]) -> None:
    if cluster is not None or len(devices) > 1:
        from weightdecay.engines.nets.sharing import share

        share(runner, cluster, devices)
        return
    with exclusively():
        for repeat in range(runner.session.options.repeats):
            runner.run(repeat)


def _result(runner: Runner, call: str) -> Sweep | None:
    details: dict[str, Any] = {"strategy": runner.plans[0].strategy}
    if runner.session.randomness.device.type == "cuda":
        details["cuda_graphs"] = runner.plans[0].graphed
    if runner.checkpoint and not runner.checkpoint.keeps_progress:
        details["only_finished_runs_kept_because"] = "the model changes Python values that no file can bring back"
    return pooled(runner.session, runner.finished, call, details | runner.reasons)


def _hand_over(error: BaseException, sweep: Sweep | None) -> None:
    error.sweep = sweep  # type: ignore[attr-defined]
    if sweep is not None:
        finished = counted(len(sweep.decays), "strength")
        error.add_note(f"{finished} finished: this exception's .sweep, or sys.last_value.sweep at a prompt, has them.")


def _as_call(given: dict[str, Any]) -> str:
    """With the options that differ from their defaults."""
    defaults = getattr(sweep_torch, "__wrapped__", sweep_torch).__kwdefaults__ or {}
    return call_text(
        "sweep_torch", "model, train", changed_from(defaults, {name: given.get(name) for name in defaults})
    )

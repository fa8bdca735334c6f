"""`sweep_torch`: options in, a `Sweep` out."""

import math
import threading
import warnings
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from weightdecay.base import checks
from weightdecay.base.devices import card_memory, torch_device
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback, evaluation_epochs
from weightdecay.base.text import call_text, listing
from weightdecay.data.arrays import ceil_divide
from weightdecay.engines.nets import plan as planning
from weightdecay.engines.nets.batches import make_batches, map_tensors
from weightdecay.engines.nets.copies.copying import copy_model, held_in_eval
from weightdecay.engines.nets.copies.single import Setup, Single
from weightdecay.engines.nets.groups import DecayFilter, param_groups
from weightdecay.engines.nets.randomness import GENERATORS, Randomness, held_by
from weightdecay.engines.nets.recipe import Recipe
from weightdecay.engines.nets.runner import Runner
from weightdecay.engines.nets.scoring.method import scorer_for
from weightdecay.engines.nets.task import Task
from weightdecay.engines.nets.training import Experiment, KeptModels
from weightdecay.results.parts import Method
from weightdecay.results.sweep import Sweep

_EVALUATIONS = 20
_ONE_AT_A_TIME = threading.RLock()  # sweeps seed the global generators


@card_memory('Use a smaller batch_size or a smaller model, or device="cpu".')
def sweep_torch(
    model: nn.Module | Callable[[], nn.Module],
    train: Any,
    *,
    valid: Any = None,
    loss: Any = None,
    step: Any = None,
    eval_step: Any = None,
    decays: Any = None,
    optimizer: str = "adamw",
    optimizer_options: dict[str, Any] | None = None,
    lr: float = 1e-3,
    lr_schedule: Any = None,
    epochs: int = 10,
    batch_size: int = 32,
    shuffle: bool = True,
    eval_every: int | None = None,
    repeats: int = 1,
    metrics: Any = None,
    decay_filter: DecayFilter | None = None,
    strategy: str = "auto",
    seed: int = 0,
    device: Any = None,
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
        decays: By default 0 and ten strengths with lr·decay·steps from 0.01 to 10; for "adam", from 1e-6 to 0.1.
        optimizer: "sgd", "adam" or "adamw", with `optimizer_options` such as {"momentum": 0.9}.
        lr_schedule: "cosine" or "linear", which reach 0 step by step, or a function from the epoch to a factor.
        eval_every: Epochs between entries in `history`. By default there are about 20.
        repeats: Runs with the seeds seed, seed + 1, ..., which give standard errors. `model()` is the first's.
        metrics: "accuracy", "perplexity", or a dict of functions of (output, y), measured on `valid`.
        decay_filter: See `param_groups`.
        strategy: "stacked" trains copies together under vmap, "loop" one at a time, and "auto" chooses.
        device: Where to train. By default where the model is.
        callback: Called with a `Progress` event after each epoch; see `LivePlot` and `ProgressBar`.
    """
    data: dict[str, Any] = {"valid": valid, "loss": loss, "step": step, "eval_step": eval_step, "decays": decays}
    rates = {"optimizer": optimizer, "optimizer_options": optimizer_options, "lr": lr, "lr_schedule": lr_schedule}
    passes = {"epochs": epochs, "batch_size": batch_size, "shuffle": shuffle, "eval_every": eval_every}
    rest = {"repeats": repeats, "metrics": metrics, "decay_filter": decay_filter, "strategy": strategy, "seed": seed}
    call = call_text("sweep_torch", "model, train", data | rates | passes | rest, device=device)
    checks.one_of("strategy", strategy, ("auto", "stacked", "loop"))
    epochs, repeats = checks.whole_number("epochs", epochs), checks.whole_number("repeats", repeats)
    seed, batch_size = checks.whole_number("seed", seed, 0), checks.whole_number("batch_size", batch_size)
    every = ceil_divide(epochs, _EVALUATIONS) if eval_every is None else checks.whole_number("eval_every", eval_every)
    grid, task = None if decays is None else checks.strengths(decays), Task.of(loss, step, eval_step, metrics)
    if task.metrics and valid is None:
        raise InputError("metrics are measured on held-out data, so they need valid=.")
    if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        raise InputError("autocast around a whole sweep would cache the first weights. Use it inside step= instead.")
    device = None if device is None else torch_device(device)

    with _ONE_AT_A_TIME, torch.inference_mode(False), torch.enable_grad():
        original = _make(model, seed)
        first = next(iter(original.parameters()), None)
        if first is None:
            raise InputError("The model has no trainable parameters.")
        device = device or first.device
        if isinstance(loss, nn.Module):
            task = replace(task, criterion=deepcopy(loss).to(device))
        train_batches = make_batches(train, "train", batch_size, device, first.dtype)
        valid_batches = None if valid is None else make_batches(valid, "valid", batch_size, device, first.dtype)
        sets = [train_batches] if valid_batches is None else [train_batches, valid_batches]
        own = [value for function in (loss, step, eval_step) for value in held_by(function)]
        generators = [each for each in own if isinstance(each, GENERATORS)]
        randomness = Randomness(device, generators + [each for batches in sets for each in batches.generators])
        with randomness.borrowed(seed):
            batch = train_batches.first()
            n_steps, *_ = [batches.count for batches in sets]  # counting also refuses an endless stream
            recipe = Recipe.of(optimizer, optimizer_options, lr, lr_schedule, epochs, n_steps)
        grid = recipe.automatic_decays() if grid is None else grid

        with randomness.borrowed(seed):
            template = _private_copy(original, device, task, batch)
            decayed = _decayed_names(template, decay_filter)
            setup = Setup(template, decayed, task, recipe, fused=False, held_in_eval=held_in_eval(original))
            spare = Single(setup, 0.0)
            trial = planning.try_once(spare, setup, original.parameters(), batch, randomness)
            fusable = all(p.dtype in (torch.float32, torch.float64) for p in template.parameters() if p.requires_grad)
            setup = replace(setup, fused=fusable and trial.dense_gradients and device.type in ("cpu", "cuda"))
            plans = planning.plans(strategy, setup, trial, len(grid), all(each.in_memory for each in sets), device)
            together = max(plans[0].group_size, plans[0].threads)
            scorers = [scorer_for(spare, task, each, trial.row_bytes, together, each is valid_batches) for each in sets]
            start_loss = scorers[0](spare, train_batches()).loss.item() if scorers[0].as_one_batch else trial.loss
            obstacle = None
            if len(plans) > 1:
                obstacle = planning.obstacle_to_stacking(setup, trial, batch, scorers[-1], randomness)
        del original, spare
        marks = evaluation_epochs(epochs, every)
        experiment = Experiment(train_batches, valid_batches, grid, marks, bool(shuffle), randomness, seed, *scorers)
        trained_bytes = sum(p.nbytes for p in template.parameters() if p.requires_grad)
        require_memory(len(grid) * trained_bytes, f"Keeping a model for each of {len(grid)} strengths")

        runner = Runner(experiment, repeats, len(task.metrics), plans[-1:] if obstacle else plans, obstacle, callback)
        for repeat in range(repeats):
            if repeat and not isinstance(model, nn.Module):
                with randomness.borrowed(seed + repeat):
                    setup = replace(setup, template=_private_copy(_make(model, seed + repeat), device, task, batch))
            runner.run(repeat, setup, seed + repeat)

    if strategy == "stacked" and (obstacle := runner.reasons.get("not_stacked_because")):
        warnings.warn(
            f"The model can't be stacked, so its copies trained one at a time: {obstacle}",
            stacklevel=2,
        )
    details: dict[str, Any] = {"strategy": runner.plans[0].strategy, "optimizer": recipe.name, "lr": recipe.lr}
    details |= {"epochs": epochs, "repeats": repeats, "seed": seed, "device": str(device)}
    if device.type == "cuda":
        details["cuda_graphs"] = runner.plans[0].graphed
    start = [parameter.detach() for name, parameter in template.named_parameters() if name in decayed]
    start_norm = math.hypot(*(float(weights.float().norm()) for weights in start))
    notes = _held_note(template, setup.held_in_eval)
    return Sweep(
        runs=runner.runs(recipe.lr, start_loss, start_norm),
        scores=runner.scores(task.metrics),
        models=KeptModels(runner.models, device),
        method=Method(engine="torch", notes=notes, call=call, details=details | runner.reasons),
    )


def _make(model: Any, seed: int) -> nn.Module:
    if not isinstance(model, nn.Module) and callable(model):
        card = torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")
        with Randomness(card, []).borrowed(seed):
            model = model()
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module or a function that makes one, not {type(model).__name__}.")
    return model


def _private_copy(original: nn.Module, device: torch.device, task: Task, batch: Any) -> nn.Module:
    try:
        template = copy_model(original).to(device)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"Each strength trains its own copy, and copy.deepcopy(model) fails: {error}") from error
    template.zero_grad()
    if any(map(nn.parameter.is_lazy, template.parameters())):  # lazy layers take their sizes from a first call
        with torch.no_grad():
            task.loss(template.eval(), map_tensors(torch.clone, batch))
    return template


def _decayed_names(template: nn.Module, decay_filter: DecayFilter | None) -> frozenset[str]:
    """Every name of every parameter that decays."""
    decayed = {id(parameter) for parameter in param_groups(template, 0, decay_filter=decay_filter).decayed.values()}
    if not decayed:
        raise InputError(
            "No trainable parameter decays, so every strength would be the same. Choose some with decay_filter."
        )
    return frozenset(name for name, p in template.named_parameters(remove_duplicate=False) if id(p) in decayed)


def _held_note(template: nn.Module, held: list[str]) -> tuple[str, ...]:
    def has_modes(layer: nn.Module) -> bool:
        return "Dropout" in type(layer).__name__ or hasattr(layer, "running_mean")

    parts = [name for name in held if any(map(has_modes, template.get_submodule(name).modules()))]
    note = f"Frozen parts stayed in eval mode, as they came: {listing(parts)}. Call model.train() first to undo that."
    return (note,) if parts else ()

"""All that is settled before training: the batches, the recipe, how to score, and how to run the copies."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.engines.nets import plan as planning
from weightdecay.engines.nets.batches import Batches, map_tensors
from weightdecay.engines.nets.copies.copying import copy_model, held_in_eval
from weightdecay.engines.nets.copies.optimizing import own_optimizers
from weightdecay.engines.nets.copies.single import Setup, Single
from weightdecay.engines.nets.datasets import make_batches
from weightdecay.engines.nets.groups import DecayFilter, param_groups
from weightdecay.engines.nets.options import Options
from weightdecay.engines.nets.plan import Plan, Trial
from weightdecay.engines.nets.randomness import Randomness
from weightdecay.engines.nets.reaching import generators_in
from weightdecay.engines.nets.recipe import Recipe
from weightdecay.engines.nets.schedule import Timeline
from weightdecay.engines.nets.scoring.evaluation import Scorer
from weightdecay.engines.nets.scoring.method import scorer_for
from weightdecay.engines.nets.task import Task
from weightdecay.results.points import Point, Scale

_ONE_AT_A_TIME = threading.RLock()  # sweeps seed the global generators
_FEWEST_SCORED, _SCORED_SHARE = 16, 0.25  # training batches at each evaluation, and of those trained on since the last


@contextmanager
def exclusively() -> Iterator[None]:
    if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
        raise InputError("autocast around a whole sweep would cache the first weights. Use it inside step= instead.")
    with _ONE_AT_A_TIME, torch.inference_mode(False), torch.enable_grad():
        yield


@dataclass(frozen=True, eq=False, kw_only=True)
class Session:
    options: Options
    width: int  # runs that are asked for at once
    scale: Scale
    setup: Setup  # of the first repeat
    train: Batches
    scored: list[tuple[Scorer, Batches]]  # the training rows or a sample of them, and then the held-out rows
    randomness: Randomness
    batch: Any  # the first
    trial: Trial
    start_loss: float
    plans: list[Plan]
    obstacle: str | None  # to stacking
    keeps_models: bool = True

    @property
    def has_valid(self) -> bool:
        return len(self.scored) > 1

    @property
    def layers(self) -> list[str]:
        """The parameters that decay, each once."""
        return [name for name, _ in self.setup.template.named_parameters() if name in self.setup.decayed]

    def setup_for(self, repeat: int) -> Setup:
        model, seed = self.options.model, self.options.seed + repeat
        if repeat == 0 or isinstance(model, nn.Module):
            return self.setup
        with self.randomness.borrowed(seed):
            template = _private_copy(_make(model, seed), self.randomness.device, self.setup.task, self.batch)
        return replace(self.setup, template=template)


def prepare(given: Options, device: torch.device | None, width: int) -> Session:
    """Mistakes show here, before the long work."""
    task, seed = Task.of(given.loss, given.step, given.eval_step, given.metrics), given.seed
    _check(given, task)
    original = _make(given.model, seed)
    first = next(iter(original.parameters()), None)
    if first is None:
        raise InputError("The model has no trainable parameters.")
    device = device or first.device
    if isinstance(given.loss, nn.Module):
        task = replace(task, criterion=deepcopy(given.loss).to(device))
    train, *held_out = (
        make_batches(data, name, given.batch_size, device, first.dtype, given.collate_fn)
        for name, data in (("train", given.train), ("valid", given.valid))
        if data is not None or name == "train"
    )
    randomness = _randomness(given, [train, *held_out], device)
    with randomness.borrowed(seed):
        batch = train.first()
        recipe, scored_rows = _recipe(given, train)
        _ = [each.count for each in held_out]  # counting refuses an endless stream

    with randomness.borrowed(seed):
        template = _private_copy(original, device, task, batch)
        decayed = _decayed_by_own(template, recipe) or _decayed_names(template, given.decay_filter)
        setup = Setup(template, decayed, task, recipe, fused=False, held_in_eval=held_in_eval(original))
        scale = _scale(setup)
        spare, sets = Single(setup), [scored_rows, *held_out]
        trial = planning.try_once(spare, setup, original.parameters(), batch, randomness)
        fusable = all(p.dtype in (torch.float32, torch.float64) for p in template.parameters() if p.requires_grad)
        fused = fusable and trial.dense_gradients and device.type in ("cpu", "cuda")
        setup = replace(setup, fused=fused, has_state=trial.keeps_state or trial.has_python_state)
        plans = planning.plans(given.strategy, setup, trial, width, all(b.in_memory for b in (train, *sets)), device)
        together = max(plans[0].group_size, plans[0].threads)
        scorers = [scorer_for(spare, task, each, trial.row_bytes, together, each in held_out) for each in sets]
        start_loss = scorers[0](spare, scored_rows()).loss.item() if scorers[0].as_one_batch else trial.loss
        obstacle = planning.obstacle_to_stacking(setup, trial, batch, scorers[-1], randomness) if plans[1:] else None
    return Session(
        options=given,
        width=width,
        scale=scale,
        setup=setup,
        train=train,
        scored=list(zip(scorers, sets, strict=True)),
        randomness=randomness,
        batch=batch,
        trial=trial,
        start_loss=start_loss,
        plans=plans[-1:] if obstacle else plans,
        obstacle=obstacle,
    )


def _check(given: Options, task: Task) -> None:
    checks.one_of("strategy", given.strategy, ("auto", "stacked", "loop"))
    checks.one_of("keep", given.keep, ("last", "best"))
    for name, least in ("repeats", 1), ("seed", 0), ("batch_size", 1):
        checks.whole_number(name, getattr(given, name), least)
    if given.patience is not None:
        checks.whole_number("patience", given.patience)
    if task.metrics and given.valid is None:
        raise InputError("metrics are measured on held-out data, so they need valid=.")
    if (given.keep == "best" or given.patience) and given.valid is None:
        raise InputError('keep="best" and patience go by the held-out loss, so they need valid=.')


def _randomness(given: Options, sets: list[Batches], device: torch.device) -> Randomness:
    """With the generators of the user's that training may draw from. A collator may make its own at first use."""
    holders = given.loss, given.step, given.eval_step, given.collate_fn, *(each.source for each in sets)
    with Randomness(device, generators_in(*holders)).borrowed(given.seed):
        if given.collate_fn or not sets[0].in_memory:
            sets[0].first()
    return Randomness(device, generators_in(*holders))


def _recipe(given: Options, train: Batches) -> tuple[Recipe, Batches]:
    """And the training rows that are scored. Between close evaluations, all of them would take longer than training."""
    n_batches = train.count if given.max_steps is None else train.stated_count
    lengths = given.epochs, given.max_steps, given.eval_every, given.eval_every_steps
    timeline = Timeline.of(*lengths, given.accumulate, n_batches)
    if timeline.by_steps:
        share = _SCORED_SHARE * timeline.n_steps * timeline.accumulate / len(timeline.marks)
        train = train.sample(max(int(share), _FEWEST_SCORED), given.seed)
    return Recipe.of(given, timeline), train


def _scale(setup: Setup) -> Scale:
    to_zero = replace(setup, recipe=replace(setup.recipe, decays_to_start=False))  # the decay stays in its groups
    return Single(to_zero, Point(setup.recipe.lr, 1.0)).optimizing.scale()


def _decayed_by_own(template: nn.Module, recipe: Recipe) -> frozenset[str]:
    """The parameters whose `weight_decay` follows the strength, in an optimizer of the user's."""
    if recipe.make_optimizer is None:
        return frozenset()
    model, found = copy_model(template), []
    for decay in 0.25, 0.5:
        groups = [
            group for each in own_optimizers(recipe, model, Point(recipe.lr, decay)) for group in each.param_groups
        ]
        found.append({id(p): group.get("weight_decay") for group in groups for p in group["params"]})
    follows = {key for key, decay in found[0].items() if decay != found[1].get(key)}
    if not follows and None not in found[0].values():
        raise InputError(
            "optimizer gives no group its decay argument as weight_decay, so all strengths would be alike."
        )
    return frozenset(name for name, p in model.named_parameters(remove_duplicate=False) if id(p) in follows)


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

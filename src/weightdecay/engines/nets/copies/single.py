"""One copy of the model at one rate and strength, trained as anyone would."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from weightdecay.engines.nets.batches import map_tensors
from weightdecay.engines.nets.copies.copying import (
    Weights,
    changing_tensors,
    copy_model,
    load_tensors,
    set_training,
    still_frozen,
)
from weightdecay.engines.nets.copies.optimizing import Optimizing, own_optimizers
from weightdecay.engines.nets.groups import param_groups
from weightdecay.engines.nets.recipe import Recipe
from weightdecay.engines.nets.task import Task
from weightdecay.results.points import Point


@dataclass(frozen=True, eq=False)
class Setup:
    """What all runs of a repeat share."""

    template: nn.Module  # our own copy of the start, which is never trained
    decayed: frozenset[str]
    task: Task
    recipe: Recipe
    fused: bool
    held_in_eval: list[str]
    has_state: bool = False  # running it changes more than its trained parameters and its buffers


class Copies(Protocol):
    """Copies of the model that take each step together. Results have a row for each."""

    def set_training(self, training: bool) -> None: ...
    def gather(self, batch: Any, share: float) -> None:
        """Add this share of a batch's gradient to the next step's."""

    def step(self, batch: Any, factor: float, share: float = 1.0) -> None:
        """With the schedule's `factor` on each copy's rate."""

    def map(self, function: Callable[[nn.Module], Any]) -> Any: ...
    def parameters(self) -> dict[str, Tensor]: ...
    def snapshot(self, index: int) -> Weights:
        """One copy as it is now, off the card."""

    def state(self) -> Any: ...

    def restore(self, state: Any) -> None: ...


class Single:
    def __init__(self, setup: Setup, point: Point | None = None) -> None:
        """Without a `point`, for trials."""
        point = point or Point(setup.recipe.lr, 0.0)
        self.model, self._setup, recipe = copy_model(setup.template), setup, setup.recipe
        trainable = {name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad}
        self._inputs, self._is_gathering = list(trainable.values()), False
        # 16 bits would round away a step's decay, so our optimizers work on float32 master weights.
        self._masters = {p: p.detach().float() for p in self._inputs if p.itemsize < 4 and not recipe.make_optimizer}
        self._trainable = {name: self._masters.get(p, p) for name, p in trainable.items()}
        starts = {weights: setup.template.get_parameter(name).detach() for name, weights in self._trainable.items()}
        optimizers = own_optimizers(recipe, self.model, point) if recipe.make_optimizer else [self._built_in(point)]
        self.optimizing = Optimizing(optimizers, recipe, starts)

    def _built_in(self, point: Point) -> torch.optim.Optimizer:
        setup = self._setup
        groups = param_groups(self.model, point.decay, decay_filter=lambda name, _: name in setup.decayed)
        for group in groups:
            group["params"] = [self._masters.get(p, p) for p in group["params"]]
        # Fused SGD fails on a parameter whose momentum starts later than the others'.
        has_momentum = setup.recipe.options.get("momentum") or (
            setup.recipe.make_scheduler and setup.recipe.name == "sgd"
        )
        return setup.recipe.build(groups, setup.fused and not has_momentum, lr=point.lr)

    def set_training(self, training: bool) -> None:
        set_training(self.model, training, self._setup.held_in_eval)

    def backward(self, batch: Any, share: float = 1.0) -> None:
        for parameter in () if self._is_gathering else self._inputs:
            parameter.grad = None
        loss = self._setup.task.loss(self.model, batch)
        (loss if share == 1 else loss * share).backward(inputs=self._inputs)

    def gather(self, batch: Any, share: float) -> None:
        self.backward(batch, share)
        self._is_gathering = True

    def step(self, batch: Any, factor: float, share: float = 1.0) -> None:
        self.backward(batch, share)
        self._is_gathering = False
        for parameter, master in self._masters.items():
            master.grad = None if parameter.grad is None else parameter.grad.float()
        if limit := self._setup.recipe.clip_grad_norm:
            nn.utils.clip_grad_norm_(self._trainable.values(), limit)
        self.optimizing.step(factor)
        for parameter, master in self._masters.items():
            parameter.detach().copy_(master)

    def map(self, function: Callable[[nn.Module], Any]) -> Any:
        return map_tensors(lambda tensor: tensor[None], function(self.model))

    def parameters(self) -> dict[str, Tensor]:
        return {name: parameter.detach()[None] for name, parameter in self._trainable.items()}

    def snapshot(self, index: int) -> Weights:
        if self._setup.has_state:
            self.model.zero_grad()
            return copy_model(self.model, still_frozen(self.model, self._setup.template)).cpu()
        return {name: tensor.to("cpu", copy=True) for name, tensor in changing_tensors(self.model).items()}

    def state(self) -> Any:
        tensors = changing_tensors(self.model, with_all=self._setup.has_state)
        for name in still_frozen(self.model, self._setup.template) if self._setup.has_state else ():
            tensors.pop(name, None)
        return tensors, list(self._masters.values()), self.optimizing.state()

    def restore(self, state: Any) -> None:
        tensors, masters, optimizing = state
        load_tensors(self.model, tensors)
        for master, saved in zip(self._masters.values(), masters, strict=True):
            master.copy_(saved)
        self.optimizing.restore(optimizing)

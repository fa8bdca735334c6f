"""One copy of the model at one strength, trained as anyone would."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor, nn

from weightdecay.engines.nets.batches import map_tensors
from weightdecay.engines.nets.copies.copying import copy_model, set_training
from weightdecay.engines.nets.groups import param_groups
from weightdecay.engines.nets.recipe import Recipe
from weightdecay.engines.nets.task import Task


@dataclass(frozen=True, eq=False)
class Setup:
    """What all runs of a repeat share."""

    template: nn.Module  # our own copy of the start, which is never trained
    decayed: frozenset[str]
    task: Task
    recipe: Recipe
    fused: bool
    held_in_eval: list[str]


class Copies(Protocol):
    """Copies of the model that take each step together. Results have a row for each."""

    def set_training(self, training: bool) -> None: ...
    def step(self, batch: Any, lr: float) -> None: ...
    def map(self, function: Callable[[nn.Module], Any]) -> Any: ...
    def parameters(self) -> dict[str, Tensor]: ...
    def modules(self) -> Iterable[nn.Module]: ...


class Single:
    def __init__(self, setup: Setup, decay: float) -> None:
        self.model, self._task, self._held = copy_model(setup.template), setup.task, setup.held_in_eval
        groups = param_groups(self.model, decay, decay_filter=lambda name, _: name in setup.decayed)
        trainable = groups.decayed | groups.spared
        self._inputs = list(trainable.values())
        # 16 bits would round away a step's decay, so the optimizer works on float32 master weights.
        self._masters = {p: p.detach().float() for p in self._inputs if p.itemsize < 4}
        self._trainable = {name: self._masters.get(p, p) for name, p in trainable.items()}
        for group in groups:
            group["params"] = [self._masters.get(p, p) for p in group["params"]]
        # Fused SGD fails on a parameter whose momentum starts later than the others'.
        self._optimizer = setup.recipe.build(groups, setup.fused and not setup.recipe.options.get("momentum"))

    def set_training(self, training: bool) -> None:
        set_training(self.model, training, self._held)

    def backward(self, batch: Any) -> None:
        for parameter in self._inputs:
            parameter.grad = None
        self._task.loss(self.model, batch).backward(inputs=self._inputs)

    def step(self, batch: Any, lr: float) -> None:
        self.backward(batch)
        for group in self._optimizer.param_groups:
            group["lr"] = lr
        for parameter, master in self._masters.items():
            master.grad = None if parameter.grad is None else parameter.grad.float()
        self._optimizer.step()
        for parameter, master in self._masters.items():
            parameter.detach().copy_(master)

    def map(self, function: Callable[[nn.Module], Any]) -> Any:
        return map_tensors(lambda tensor: tensor[None], function(self.model))

    def parameters(self) -> dict[str, Tensor]:
        return {name: parameter.detach()[None] for name, parameter in self._trainable.items()}

    def modules(self) -> Iterable[nn.Module]:
        self.model.zero_grad()
        return [self.model]

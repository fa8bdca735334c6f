"""One copy's optimizers and schedulers, whether ours or the user's."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn, optim

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.copies.decaying import decay_step
from weightdecay.engines.nets.recipe import Recipe
from weightdecay.results.points import Point, Scale

_DECOUPLED, _COUPLED = ("AdamW", "Muon"), ("SGD", "Adam")
_RESCALING = "Adam", "NAdam", "RAdam", "Adamax", "RMSprop", "Adagrad", "Adadelta"  # the decay with the gradient


def own_optimizers(recipe: Recipe, model: nn.Module, point: Point) -> list[optim.Optimizer]:
    assert recipe.make_optimizer is not None
    made = recipe.make_optimizer(model, point.decay, point.lr)
    optimizers = list(made) if isinstance(made, list | tuple) else [made]
    if not (optimizers and all(isinstance(each, optim.Optimizer) for each in optimizers)):
        raise InputError(
            f"optimizer must return a torch.optim.Optimizer, or a list of them, not {type(made).__name__}."
        )
    if any(isinstance(each, optim.LBFGS) for each in optimizers):
        raise InputError(
            "LBFGS evaluates the loss again within a step, which a sweep doesn't do. Use another optimizer."
        )
    own = set(map(id, model.parameters()))
    if any(id(p) not in own for each in optimizers for group in each.param_groups for p in group["params"]):
        raise InputError("optimizer must take its parameters from its model argument, which is the copy being trained.")
    return optimizers


class Optimizing:
    def __init__(self, optimizers: list[optim.Optimizer], recipe: Recipe, starts: Mapping[Tensor, Tensor]) -> None:
        """`starts` has each parameter's first value."""
        self.optimizers, self._recipe, self._starts = optimizers, recipe, starts
        self._rates = [float(group["lr"]) for _, group in self._groups()]
        self._pulls = [self._taken_over(*each) for each in self._groups()] if recipe.decays_to_start else []
        make, n_steps = recipe.make_scheduler, recipe.timeline.n_steps
        self._schedulers = [_checked(make(each, n_steps)) for each in optimizers] if make else []
        self._n_taken = 0

    def _groups(self) -> list[tuple[optim.Optimizer, dict[str, Any]]]:
        return [(each, group) for each in self.optimizers for group in each.param_groups]

    @staticmethod
    def _taken_over(optimizer: optim.Optimizer, group: dict[str, Any]) -> tuple[float, bool]:
        """A group's decay, which its optimizer then no longer applies, and whether it is decoupled."""
        name, decay = type(optimizer).__name__, group.get("weight_decay", 0.0)
        if name not in (*_DECOUPLED, *_COUPLED):
            raise InputError(f'decay_to="start" knows how SGD, Adam, AdamW and Muon decay, but not {name}.')
        group["weight_decay"] = 0.0
        return decay, name in _DECOUPLED or bool(group.get("decoupled_weight_decay"))

    def step(self, factor: float) -> None:
        """`factor` scales each group's rate, unless a scheduler sets them."""
        groups = [group for _, group in self._groups()]
        if not self._schedulers:
            for group, rate in zip(groups, self._rates, strict=True):
                group["lr"] = rate * factor
        for group, (decay, decouples) in zip(groups, self._pulls, strict=False):
            for p in group["params"] if decay else ():
                decay_step(p, self._starts[p].to(p.dtype), decay, group["lr"], decouples, group.get("maximize", False))
        for each in (*self.optimizers, *self._schedulers):
            each.step()
        self._n_taken += 1

    def scale(self) -> Scale:
        """By the optimizer that has the strongest decay."""
        optimizer, group = max(self._groups(), key=lambda each: each[1].get("weight_decay") or 0)
        name = type(optimizer).__name__
        is_coupled = name in _RESCALING and not group.get("decoupled_weight_decay")
        momentum = group["momentum"] if name == "SGD" and group["momentum"] < 1 else 0.0
        return Scale(self._recipe.timeline.n_steps, momentum, is_coupled)

    def rates(self, n_steps: int) -> list[list[float]]:
        """Move the schedulers on without training, and return the rates that they set."""
        found = []
        with warnings.catch_warnings(action="ignore"):  # of a scheduler's step before its optimizer's
            for _ in range(n_steps if self._schedulers else 0):
                for scheduler in self._schedulers:
                    scheduler.step()
                found.append([float(group["lr"]) for _, group in self._groups()])
        return found

    def state(self) -> Any:
        return self._n_taken, [each.state_dict() for each in self.optimizers]

    def restore(self, state: Any) -> None:
        """Schedulers may hold functions, so they are replayed and not saved."""
        self._n_taken, saved = state
        self.rates(self._n_taken)
        for optimizer, own in zip(self.optimizers, saved, strict=True):
            optimizer.load_state_dict(own)


def _checked(scheduler: Any) -> Any:
    if isinstance(scheduler, optim.lr_scheduler.ReduceLROnPlateau):
        raise InputError("A scheduler moves after every step, and ReduceLROnPlateau needs a loss. Try patience=.")
    if not callable(getattr(scheduler, "step", None)):
        raise InputError(f"scheduler must return a torch.optim.lr_scheduler, not {type(scheduler).__name__}.")
    return scheduler

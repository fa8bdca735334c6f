"""The optimizer, its learning rate over time, and the strengths that suit them."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from weightdecay.base.checks import one_of, positive_number
from weightdecay.base.errors import InputError

OPTIMIZERS: dict[str, Any] = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
SCHEDULES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}
GRID_SIZE = 10
_COUPLED_ADAM = 1e-6, 0.1
_OURS = {"params": "decay_filter", "lr": "lr", "weight_decay": "decays"}


@dataclass(frozen=True)
class Recipe:
    name: str
    options: dict[str, Any]
    lr: float
    schedule: str | list[float]  # a name, or a factor for each epoch
    epochs: int
    steps_per_epoch: int

    @staticmethod
    def of(name: Any, options: Any, lr: Any, schedule: Any, epochs: int, steps_per_epoch: int) -> "Recipe":
        name = name.lower() if isinstance(name, str) else name
        one_of("optimizer", name, OPTIMIZERS)
        if not isinstance(options or {}, Mapping):
            raise InputError(f"optimizer_options must be a dict, not {type(options).__name__}.")
        known = [option for option in inspect.signature(OPTIMIZERS[name]).parameters if option not in _OURS]
        for option in options or {}:
            if option not in known:
                advice = f"Use {_OURS[option]}= instead." if option in _OURS else f"It takes {', '.join(known)}."
                raise InputError(f"optimizer_options can't give {name} the option {option!r}. {advice}")
        recipe = Recipe(
            name,
            dict(options or {}),
            positive_number("lr", lr),
            _schedule(schedule, epochs),
            epochs,
            steps_per_epoch,
        )
        try:
            recipe.build([torch.zeros(1, requires_grad=True, device="cpu")], fused=False)
        except (ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"optimizer_options don't suit {name}: {error}") from error
        return recipe

    @property
    def decouples(self) -> bool:
        """Whether the decay shrinks the weights directly, rather than through the gradient."""
        return self.name == "adamw" or bool(self.options.get("decoupled_weight_decay"))

    def rate(self, epoch: int, step: int) -> float:
        """Both count from 0, and `step` starts again in each epoch."""
        if not isinstance(self.schedule, str):
            return self.lr * self.schedule[epoch]
        done = (epoch * self.steps_per_epoch + step) / (self.epochs * self.steps_per_epoch)
        return self.lr * SCHEDULES[self.schedule](min(done, 1.0))

    def build(self, parameters: Any, fused: bool, **overrides: Any) -> torch.optim.Optimizer:
        """With no decay of its own: groups bring theirs."""
        chosen = self.options.keys() & {"fused", "foreach", "differentiable"}
        speed = {"fused": True} if fused and not chosen else {}
        return OPTIMIZERS[self.name](
            parameters, **{"lr": self.lr, "weight_decay": 0.0} | speed | self.options | overrides
        )

    def automatic_decays(self) -> np.ndarray:
        """0, and strengths with lr·decay·steps from 0.01 to 10, as far as a step can't overshoot zero.

        Coupled Adam rescales the decay with the gradient, so there it counts against the gradient's size, not lr.
        """
        if self.name == "adam" and not self.decouples:
            return np.concatenate([[0.0], np.geomspace(*_COUPLED_ADAM, GRID_SIZE)])
        steps = self.epochs * self.steps_per_epoch
        return np.concatenate([[0.0], np.geomspace(0.01, min(10, steps / 2), GRID_SIZE) / (self.lr * steps)])


def _schedule(schedule: Any, epochs: int) -> str | list[float]:
    if not callable(schedule):
        one_of("lr_schedule, unless it is a function of the epoch,", schedule or "constant", SCHEDULES)
        return schedule or "constant"
    try:
        factors = [float(schedule(epoch)) for epoch in range(epochs)]
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"lr_schedule must take an epoch, counted from 0, and return a factor for lr: {error}"
        ) from error
    return [positive_number("lr_schedule's factor", factor, or_zero=True) for factor in factors]

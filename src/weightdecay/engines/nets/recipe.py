"""The optimizer, what it does with the gradients, and the timescales of its decay."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from weightdecay.base.checks import one_of, positive_number
from weightdecay.base.errors import InputError
from weightdecay.engines.nets.options import Options
from weightdecay.engines.nets.schedule import Schedule, Timeline

OPTIMIZERS: dict[str, Any] = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}
_OURS = {"params": "decay_filter", "lr": "lr", "weight_decay": "decays"}


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str  # "own" for the user's
    options: dict[str, Any]
    lr: float  # for trials; each run has its own
    timeline: Timeline
    schedule: Schedule
    clip_grad_norm: float | None
    decays_to_start: bool
    make_optimizer: Callable[..., Any] | None
    make_scheduler: Callable[..., Any] | None

    @staticmethod
    def of(given: Options, timeline: Timeline) -> Recipe:
        is_own, clip = callable(given.optimizer), given.clip_grad_norm
        one_of("decay_to", given.decay_to, ("zero", "start"))
        _require_functions(given)
        name = "own" if is_own else given.optimizer.lower() if isinstance(given.optimizer, str) else given.optimizer
        recipe = Recipe(
            name,
            {} if is_own else _checked_options(name, given.optimizer_options),
            positive_number("lr", given.lr),
            timeline,
            Schedule.of(given.lr_schedule, given.warmup, timeline),
            None if clip is None else positive_number("clip_grad_norm", clip),
            given.decay_to == "start",
            given.optimizer if is_own else None,
            given.scheduler,
        )
        if not is_own:
            try:
                recipe.build([torch.zeros(1, requires_grad=True, device="cpu")], fused=False)
            except (ValueError, TypeError, RuntimeError) as error:
                raise InputError(f"optimizer_options don't suit {name}: {error}") from error
        return recipe

    @property
    def decouples(self) -> bool:
        """Whether the decay shrinks the weights directly, rather than through the gradient."""
        return self.name == "adamw" or bool(self.options.get("decoupled_weight_decay"))

    def build(self, parameters: Any, fused: bool, **overrides: Any) -> torch.optim.Optimizer:
        """A built-in optimizer, with no decay of its own: groups bring theirs."""
        chosen = self.options.keys() & {"fused", "foreach", "differentiable"}
        speed = {"fused": True} if fused and not chosen else {}
        return OPTIMIZERS[self.name](
            parameters, **{"lr": self.lr, "weight_decay": 0.0} | speed | self.options | overrides
        )

    def timescales(self, lrs: np.ndarray, decays: np.ndarray) -> np.ndarray | None:
        """1/(lr·decay) steps, in epochs: the time in which decay alone would shrink a weight to 1/e."""
        if not (self.decouples or self.name == "sgd") or np.isnan(self.timeline.steps_per_epoch):
            return None
        with np.errstate(divide="ignore"):
            return 1 / (lrs * decays * self.timeline.steps_per_epoch)


def _require_functions(given: Options) -> None:
    if isinstance(given.optimizer, type | torch.optim.Optimizer):
        raise InputError("Each strength needs its own optimizer. Pass optimizer=lambda model, decay, lr: ...")
    if callable(given.optimizer) and (given.optimizer_options or given.decay_filter):
        raise InputError("With an optimizer of your own, set its options and what decays inside that function.")
    if given.scheduler is not None and (isinstance(given.scheduler, type) or not callable(given.scheduler)):
        raise InputError("Each strength needs its own scheduler. Pass scheduler=lambda optimizer, steps: ...")
    if given.scheduler is not None and (given.lr_schedule or given.warmup):
        raise InputError("A scheduler sets every rate itself, so leave out lr_schedule and warmup.")


def _checked_options(name: Any, options: Any) -> dict[str, Any]:
    one_of("optimizer, unless it is a function,", name, OPTIMIZERS)
    if not isinstance(options or {}, Mapping):
        raise InputError(f"optimizer_options must be a dict, not {type(options).__name__}.")
    known = [option for option in inspect.signature(OPTIMIZERS[name]).parameters if option not in _OURS]
    for option in options or {}:
        if option not in known:
            advice = f"Use {_OURS[option]}= instead." if option in _OURS else f"It takes {', '.join(known)}."
            raise InputError(f"optimizer_options can't give {name} the option {option!r}. {advice}")
    return dict(options or {})

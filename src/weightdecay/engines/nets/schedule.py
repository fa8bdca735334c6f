"""How long a run is, when it is evaluated, and its learning rate at each step."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from weightdecay.base.checks import one_of, positive_number, signature_of, whole_number
from weightdecay.base.errors import InputError
from weightdecay.base.progress import evaluation_epochs
from weightdecay.data.arrays import ceil_divide

SHAPES: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
}
DEFAULT_EPOCHS = 10
_EVALUATIONS = 20


@dataclass(frozen=True, eq=False)
class Timeline:
    """A step is one of the optimizer's, on `accumulate` batches."""

    epochs: int | None  # None where the steps decide
    n_steps: int
    n_batches: int | None  # in an epoch, if the data says
    accumulate: int
    marks: np.ndarray  # the epochs, or the steps, after which to evaluate
    by_steps: bool  # which of those

    @staticmethod
    def of(
        epochs: Any, max_steps: Any, eval_every: Any, eval_every_steps: Any, accumulate: Any, n_batches: int | None
    ) -> Timeline:
        accumulate = whole_number("accumulate", accumulate)
        if max_steps is not None and (epochs is not None or eval_every is not None):
            raise InputError("With max_steps, leave out epochs and eval_every. Evaluations go by eval_every_steps.")
        if eval_every is not None and eval_every_steps is not None:
            raise InputError("Give eval_every, in epochs, or eval_every_steps, but not both.")
        if max_steps is None:
            assert n_batches is not None
            epochs = whole_number("epochs", DEFAULT_EPOCHS if epochs is None else epochs)
            n_steps = epochs * ceil_divide(n_batches, accumulate)
        else:
            n_steps = whole_number("max_steps", max_steps)
        by_steps = max_steps is not None or eval_every_steps is not None
        name, every = ("eval_every_steps", eval_every_steps) if by_steps else ("eval_every", eval_every)
        length = n_steps if by_steps else epochs
        every = ceil_divide(length, _EVALUATIONS) if every is None else whole_number(name, every)
        return Timeline(epochs, n_steps, n_batches, accumulate, evaluation_epochs(length, every), by_steps)

    @property
    def steps_per_epoch(self) -> float:
        if self.epochs is not None:
            return self.n_steps // self.epochs
        return math.nan if self.n_batches is None else self.n_batches / self.accumulate

    def batches_in_step(self, batches_read: int) -> int:
        """For a step that begins after so many batches of an epoch. Epochs end with a short step, if they count."""
        if self.epochs is None or self.n_batches is None:
            return self.accumulate
        return max(min(self.accumulate, self.n_batches - batches_read), 1)


@dataclass(frozen=True, eq=False)
class Schedule:
    """A factor on the learning rate: a linear warm-up, and then a shape over the steps that remain."""

    shape: str | list[float]  # a name, or a factor for each epoch or step
    is_by_step: bool
    warmup: int
    n_steps: int

    @staticmethod
    def of(shape: Any, warmup: Any, timeline: Timeline) -> Schedule:
        n_steps, warmup = timeline.n_steps, _warmup_steps(warmup, timeline.n_steps)
        if not callable(shape):
            one_of("lr_schedule, unless it is a function,", shape or "constant", SHAPES)
            return Schedule(shape or "constant", True, warmup, n_steps)
        by_step = _takes_steps(shape, by_default=timeline.epochs is None)
        if not by_step and timeline.n_batches is None:
            raise InputError("train has no length, so lr_schedule can't go by epochs. Name its argument step.")
        count = n_steps if by_step else timeline.epochs or math.ceil(n_steps / timeline.steps_per_epoch) + 1
        try:
            factors = [float(shape(each)) for each in range(count)]
        except (TypeError, AttributeError) as error:
            raise InputError(
                f"lr_schedule must take an epoch or a step, counted from 0, and return a factor for lr: {error}"
            ) from error
        checked = [positive_number("lr_schedule's factor", factor, or_zero=True) for factor in factors]
        return Schedule(checked, by_step, warmup, n_steps)

    @property
    def is_constant(self) -> bool:
        return self.shape == "constant" and not self.warmup

    def factor(self, epoch: int, step: int) -> float:
        """Both count from 0. As in Transformers, the first step of a warm-up has the rate 0."""
        rise = min(step / self.warmup, 1.0) if self.warmup else 1.0
        if not isinstance(self.shape, str):
            return rise * self.shape[min(step if self.is_by_step else epoch, len(self.shape) - 1)]
        done = max(step - self.warmup, 0) / max(self.n_steps - self.warmup, 1)
        return rise * SHAPES[self.shape](min(done, 1.0))

    def notes(self) -> tuple[str, ...]:
        if self.is_by_step or len(self.shape) < 2 or isinstance(self.shape, str):
            return ()
        factors = np.array(self.shape)
        is_barely_begun = (np.diff(factors) > 0).all() and factors[-1] < 0.5
        if not (is_barely_begun or 0 < np.ptp(factors) < 0.02 * factors.max()):
            return ()
        return (
            f"lr_schedule was given epochs, and its factor only went from {factors[0]:.3g} to {factors[-1]:.3g}. "
            "If it expects steps, name its argument step.",
        )


def _warmup_steps(warmup: Any, n_steps: int) -> int:
    if isinstance(warmup, Integral):
        steps = whole_number("warmup", warmup, 0)
    elif (share := positive_number("warmup", warmup, or_zero=True)) < 1:
        steps = math.ceil(round(share * n_steps, 9))
    else:
        raise InputError(f"warmup must be a whole number of steps, or a fraction of them below 1, not {warmup!r}.")
    if steps > n_steps:
        raise InputError(f"warmup={steps:,} is longer than the run, which has {n_steps:,} steps.")
    return steps


def _takes_steps(function: Callable[..., Any], by_default: bool) -> bool:
    """By the name of its argument."""
    try:
        name = next(iter(signature_of(function).parameters), "").lower()
    except TypeError, ValueError:
        return by_default
    return "epoch" not in name and (by_default or bool(re.search("step|iter|^it$", name)))

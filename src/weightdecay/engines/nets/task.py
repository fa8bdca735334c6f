"""What is minimized and measured on a batch."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.batches import is_pair, map_tensors

Score = Callable[[Any, Any], Any]
Step = Callable[[nn.Module, Any], Any]

_BUILT_IN = ("accuracy", "perplexity")


@dataclass(frozen=True)
class Task:
    criterion: Score | None
    step: Step | None
    eval_step: Step | None
    metrics: dict[str, Any]  # a function, or the name of one of ours

    @staticmethod
    def of(loss: Any, step: Any, eval_step: Any, metrics: Any) -> Task:
        if (loss is None) == (step is None) or not callable(step if loss is None else loss):
            raise InputError("Give one function: loss(output, y), or step(model, batch) for other kinds of batch.")
        if isinstance(loss, type):
            raise InputError(f"loss must be an instance, such as {loss.__name__}(), not the class.")
        if not (eval_step is None or callable(eval_step)):
            raise InputError("eval_step must be a function of (model, batch).")
        if not isinstance(metrics, Mapping):
            listed = [] if metrics is None else metrics if isinstance(metrics, list | tuple) else [metrics]
            metrics = {getattr(each, "__name__", str(each)): each for each in listed}
        for name, score in metrics.items():
            if not (callable(score) or score in _BUILT_IN):
                raise InputError(f'Metric {name!r} must be "accuracy", "perplexity" or a function of (output, y).')
        return Task(loss, step, eval_step, {str(name): score for name, score in metrics.items()})

    @property
    def own_metrics(self) -> bool:
        return any(map(callable, self.metrics.values()))

    def loss(self, model: nn.Module, batch: Any) -> Tensor:
        return self._forward(model, batch, nullcontext())[0]

    def evaluate(
        self, model: nn.Module, batch: Any, watcher: AbstractContextManager[Any], gives_count: bool | None
    ) -> tuple[Tensor, Any, Any]:
        """The loss, a count if the loss is a sum over that many, and the output. `watcher` sees the loss being made."""
        if self.eval_step is None:
            loss, output = self._forward(model, batch, watcher)
            return loss, None, output
        with watcher:
            result = self.eval_step(model, batch)
            if not (_has_count(result) if gives_count is None else gives_count):
                loss, output = _loss_and_output(result, "eval_step")
                return loss, None, output
            total, count, output = (*result, None)[:3]
            total = total if isinstance(total, Tensor) else torch.tensor(total, dtype=torch.float64, device="cpu")
            count = count.to(total.device) if isinstance(count, Tensor) else count
            return one_number(total, "eval_step"), count, output

    def _forward(self, model: nn.Module, batch: Any, watcher: AbstractContextManager[Any]) -> tuple[Tensor, Any]:
        if self.step is not None:
            with watcher:
                return _loss_and_output(self.step(model, batch), "step")
        if not is_pair(batch) or self.criterion is None:
            raise InputError("A batch is not a pair (X, y). Pass step=lambda model, batch: ... in place of loss.")
        output = model(batch[0])
        if isinstance(output, Tensor) and output.is_floating_point() and output.itemsize < 4 and not model.training:
            # A loss in 16 bits has three digits, too few to rank strengths. One with 16-bit weights of its own fails.
            truth = map_tensors(lambda part: part.float() if part.is_floating_point() else part, batch[1])
            with suppress(RuntimeError):
                precise = output.float()
                with watcher:
                    return one_number(self.criterion(precise, shaped_like(truth, precise)), "loss"), precise
        with watcher:
            return one_number(self.criterion(output, shaped_like(batch[1], output)), "loss"), output


def _has_count(result: Any) -> bool:
    if not (isinstance(result, tuple) and len(result) in (2, 3)):
        return False
    return isinstance(result[1], Real) or (isinstance(result[1], Tensor) and result[1].ndim == 0)


def _loss_and_output(result: Any, source: str) -> tuple[Tensor, Any]:
    loss, output = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
    if hasattr(loss, "loss"):
        loss, output = loss.loss, loss
    return one_number(loss, source), output


def shaped_like(truth: Any, output: Any) -> Any:
    """A column against a vector would broadcast to every pair of rows, and train on nonsense."""
    if isinstance(output, Tensor) and isinstance(truth, Tensor) and {output.shape[1:], truth.shape[1:]} == {(), (1,)}:
        return truth.reshape(output.shape)
    return truth


def one_number(value: Any, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{what} must give one number as a tensor, such as the mean over the batch, not {found}.")
    return value.reshape(()) if value.ndim else value

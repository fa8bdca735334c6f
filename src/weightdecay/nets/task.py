"""What is minimized and measured on a batch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from weightdecay.core.errors import InputError

Score = Callable[[Any, Any], Any]
Step = Callable[[nn.Module, Any], Any]

_LOWER_IS_BETTER = re.compile(r"(?i)loss|err|mse|mae|mape|nll|entropy|perplexity|brier|distance")


def accuracy(output: Any, truth: Any) -> Tensor:
    """Of logits: a column for each class, or a single one for two classes."""
    logits, labels = (
        getattr(output, "logits", output),
        truth["labels"] if isinstance(truth, Mapping) else truth,
    )
    if logits.numel() == labels.numel() and logits.shape[1:] in ((), (1,)):
        hits = (logits.reshape(labels.shape) > 0) == (labels > 0.5)
    elif logits.shape[:-1] == labels.shape:
        hits = logits.argmax(-1) == labels
    else:
        raise InputError(f"accuracy can't compare outputs {tuple(logits.shape)} with labels {tuple(labels.shape)}.")
    return hits.to(torch.promote_types(logits.dtype, torch.float32)).mean()


def higher_is_better(metric_name: str) -> bool:
    return not _LOWER_IS_BETTER.search(metric_name)


@dataclass(frozen=True)
class Task:
    criterion: Score | None
    step: Step | None
    metrics: dict[str, Score]

    @staticmethod
    def of(loss: Any, step: Any, metrics: Any) -> "Task":
        if (loss is None) == (step is None) or not callable(step if loss is None else loss):
            raise InputError("Give one function: loss(output, y), or step(model, batch) for other kinds of batch.")
        if isinstance(loss, type):
            raise InputError(f"loss must be an instance, such as {loss.__name__}(), not the class.")
        if not isinstance(metrics, Mapping):
            listed = [] if metrics is None else metrics if isinstance(metrics, list | tuple) else [metrics]
            metrics = {getattr(each, "__name__", str(each)): each for each in listed}
        scores = {str(name): accuracy if each == "accuracy" else each for name, each in metrics.items()}
        for name, score in scores.items():
            if not callable(score):
                raise InputError(f'Metric {name!r} must be "accuracy" or a function of (output, y).')
        return Task(loss, step, scores)

    def loss(self, model: nn.Module, batch: Any) -> Tensor:
        return self._forward(model, batch)[0]

    def scores(self, model: nn.Module, batch: Any, with_metrics: bool) -> Tensor:
        """The loss, then the metrics."""
        loss, output, truth = self._forward(model, batch)
        values = [loss.to(torch.promote_types(loss.dtype, torch.float32))]
        for name, score in self.metrics.items() if with_metrics else ():
            if output is None:
                raise InputError("With metrics, step must return (loss, output), or an output that has a .loss.")
            value = torch.as_tensor(score(output, truth))
            values.append(_one_number(value, f"Metric {name!r}").to(values[0]))
        return torch.stack(values)

    def _forward(self, model: nn.Module, batch: Any) -> tuple[Tensor, Any, Any]:
        is_pair = isinstance(batch, tuple | list) and len(batch) == 2
        truth = batch[1] if is_pair else batch
        if self.step is not None:
            result = self.step(model, batch)
            loss, output = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
            if hasattr(loss, "loss"):
                loss, output = loss.loss, loss
            return _one_number(loss, "step"), output, truth
        if not is_pair or self.criterion is None:
            raise InputError("A batch is not a pair (X, y). Pass step=lambda model, batch: ... in place of loss.")
        output = model(batch[0])
        # A column against a vector would broadcast to every pair of rows, and train on nonsense.
        if (
            isinstance(output, Tensor)
            and isinstance(truth, Tensor)
            and {output.shape[1:], truth.shape[1:]} == {(), (1,)}
        ):
            truth = truth.reshape(output.shape)
        return _one_number(self.criterion(output, truth), "loss"), output, truth


def _one_number(value: Any, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{what} must give one number as a tensor, such as the mean over the batch, not {found}.")
    return value.reshape(()) if value.ndim else value

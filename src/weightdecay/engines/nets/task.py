"""What is minimized and measured on a batch."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.batches import rows_in

Score = Callable[[Any, Any], Any]
Step = Callable[[nn.Module, Any], Any]

_IGNORED = -100  # the label that PyTorch's and Hugging Face's losses skip
_LOWER_IS_BETTER = re.compile(r"(?i)loss|err|mse|mae|mape|nll|entropy|perplexity|brier|distance")


def accuracy(output: Any, truth: Any) -> Tensor:
    """Of logits: a column for each class, or a single one for two classes."""
    logits, labels = getattr(output, "logits", output), _labels(truth)
    if not isinstance(labels, Tensor):
        raise InputError('accuracy needs batches (X, y), or with the key "labels".')
    if logits.numel() == labels.numel() and logits.shape[1:] in ((), (1,)):
        hits = (logits.reshape(labels.shape) > 0) == (labels > 0.5)
    elif logits.shape[:-1] == labels.shape:
        hits = logits.argmax(-1) == labels
    else:
        raise InputError(f"accuracy can't compare outputs {tuple(logits.shape)} with labels {tuple(labels.shape)}.")
    return hits[labels != _IGNORED].cpu().double().mean()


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
        return self.forward(model, batch)[0]

    def forward(self, model: nn.Module, batch: Any) -> tuple[Tensor, Any]:
        """The loss and the output."""
        if self.step is not None:
            result = self.step(model, batch)
            loss, output = result if isinstance(result, tuple) and len(result) == 2 else (result, None)
            if hasattr(loss, "loss"):
                loss, output = loss.loss, loss
            return _one_number(loss, "step"), output
        if not _is_pair(batch) or self.criterion is None:
            raise InputError("A batch is not a pair (X, y). Pass step=lambda model, batch: ... in place of loss.")
        output = model(batch[0])
        return _one_number(self.criterion(output, _shaped_like(batch[1], output)), "loss"), output

    def weight(self, batch: Any) -> float:
        """A batch's share in the mean loss: its rows, or what PyTorch's classification losses divide by."""
        labels, criterion = _labels(truth_of(batch)), self.criterion
        if not isinstance(labels, Tensor) or labels.is_floating_point():
            return rows_in(batch)
        counted = labels[labels != getattr(criterion, "ignore_index", _IGNORED)]
        if isinstance(criterion, nn.CrossEntropyLoss | nn.NLLLoss) and criterion.weight is not None:
            return float(criterion.weight[counted].sum())
        return rows_in(batch) * counted.numel() / max(labels.numel(), 1)

    def measure(self, output: Any, truth: Any) -> list[float]:
        if output is None:
            raise InputError("With metrics, step must return (loss, output), or an output that has a .loss.")
        values = {name: score(output, _shaped_like(truth, output)) for name, score in self.metrics.items()}
        return [
            _one_number(torch.as_tensor(value, dtype=torch.float64), f"Metric {name!r}").item()
            for name, value in values.items()
        ]


def truth_of(batch: Any) -> Any:
    return batch[1] if _is_pair(batch) else batch


def _is_pair(batch: Any) -> bool:
    return isinstance(batch, tuple | list) and len(batch) == 2


def _labels(truth: Any) -> Any:
    return truth.get("labels") if isinstance(truth, Mapping) else truth


def _shaped_like(truth: Any, output: Any) -> Any:
    """A column against a vector would broadcast to every pair of rows, and train on nonsense."""
    if isinstance(output, Tensor) and isinstance(truth, Tensor) and {output.shape[1:], truth.shape[1:]} == {(), (1,)}:
        return truth.reshape(output.shape)
    return truth


def _one_number(value: Any, what: str) -> Tensor:
    if not isinstance(value, Tensor) or value.numel() != 1:
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{what} must give one number as a tensor, such as the mean over the batch, not {found}.")
    return value.reshape(()) if value.ndim else value

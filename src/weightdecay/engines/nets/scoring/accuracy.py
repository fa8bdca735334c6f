"""The metric "accuracy", which has to know what a model's outputs mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.batches import is_pair, tensors_in, truth_of
from weightdecay.engines.nets.scoring.terms import IGNORED, Classification, Term

_TAKE_LOGITS = {"binary_cross_entropy_with_logits", "soft_margin_loss", "sigmoid", "log_sigmoid", "softplus"}
_TAKE_PROBABILITIES = {"binary_cross_entropy", "mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"}
_ADVICE = 'Give a function of your own: metrics={"accuracy": lambda output, y: ...}.'


class UseWatcher(TorchFunctionMode):
    """Notes which tensors are treated as logits, and which as probabilities."""

    def __init__(self) -> None:
        super().__init__()
        self.logits: list[Tensor] = []
        self.probabilities: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **kwargs or {}), getattr(func, "__name__", "")
        if name in _TAKE_LOGITS and args:
            self.logits.append(args[0])
        if name in _TAKE_PROBABILITIES:
            self.probabilities.append(args[0])
        if name in ("sigmoid", "sigmoid_", "special_expit", "hardsigmoid"):
            self.probabilities.append(result)
        return result


@dataclass(frozen=True)
class Accuracy:
    threshold: float | None = None  # for a single output: above it is class 1
    as_the_loss: bool = False  # compare what the loss compares, which for a causal model is each next token

    @staticmethod
    def of(output: Any, batch: Any, uses: UseWatcher, calls: list[Classification]) -> Accuracy:
        scores, labels = scores_in(output), labels_in(truth_of(batch))
        if len(calls) == 1 and not (isinstance(scores, Tensor) and isinstance(labels, Tensor) and labels.ndim == 1):
            return Accuracy(as_the_loss=True)
        if not isinstance(labels, Tensor):
            raise InputError('accuracy needs batches (X, y), or with the key "labels".')
        if not isinstance(scores, Tensor):
            raise InputError("With metrics, step must return (loss, output), or an output that has a .loss.")
        if scores.numel() == labels.numel() and scores.shape[1:] in ((), (1,)):
            return Accuracy(_threshold(scores, labels, uses))
        if scores.shape[:-1] != labels.shape:
            raise InputError(f"accuracy can't compare outputs {tuple(scores.shape)} with labels {tuple(labels.shape)}.")
        if labels.ndim > 1 and _repeat_the_input(labels, batch):
            raise InputError(f"The labels repeat the input, and accuracy can't see how the loss shifts them. {_ADVICE}")
        return Accuracy()

    def counts(self, output: Any, batch: Any, calls: list[Classification], terms: list[Term]) -> Tensor:
        """The right predictions, and all that count."""
        if self.as_the_loss:
            predicted, labels = calls[0].scores.argmax(1), calls[0].labels
        else:
            scores, labels = scores_in(output), labels_in(truth_of(batch))
            predicted = scores.argmax(-1) if self.threshold is None else scores.reshape(labels.shape) > self.threshold
        counted = labels != (calls[0].ignored if calls else IGNORED)
        is_sequence = self.as_the_loss or labels.ndim > 1
        if is_sequence and terms[0].cell_counts and (mask := terms[0].cell_counts()).numel() == labels.numel():
            counted = counted & (mask.reshape(labels.shape) != 0)  # padding that the loss masks by hand
        right = predicted == (labels if self.threshold is None else labels > 0.5)
        return torch.stack([(right & counted).sum(), counted.sum()])


def scores_in(output: Any) -> Any:
    return output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)


def labels_in(truth: Any) -> Any:
    return truth.get("labels") if isinstance(truth, Mapping) else truth


def _threshold(scores: Tensor, labels: Tensor, uses: UseWatcher) -> float:
    def is_among(tensors: list[Tensor]) -> bool:
        return any(torch.equal(tensor.flatten().to(scores), scores.flatten()) for tensor in tensors)

    if (labels == -1).any() or is_among(uses.logits):
        return 0.0
    if is_among(uses.probabilities):
        return 0.5
    if ((scores >= 0) & (scores <= 1)).all():
        raise InputError(f"accuracy can't tell whether the model gives logits or probabilities. {_ADVICE}")
    return 0.0


def _repeat_the_input(labels: Tensor, batch: Any) -> bool:
    inputs = batch[0] if is_pair(batch) else [value for key, value in batch.items() if key != "labels"]
    return any(
        tokens.shape == labels.shape and bool(((tokens == labels) | (labels == IGNORED)).all())
        for tokens in tensors_in(inputs)
    )

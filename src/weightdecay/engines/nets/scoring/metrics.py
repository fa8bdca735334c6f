"""The user's own metrics. AUC, F1 and the like are no means over batches, so each sees the whole set at once."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.batches import map_tensors, tensors_in
from weightdecay.engines.nets.scoring.accuracy import labels_in
from weightdecay.engines.nets.scoring.joining import CannotJoinError, joined
from weightdecay.engines.nets.task import Score, one_number, shaped_like

SMALLER_OUTPUT = "Pass eval_step=, and return as its output only what the metric needs, with a row for each prediction."


def on_host(values: Any) -> Any:
    """Where NumPy, and so scikit-learn, can read them."""
    return map_tensors(lambda tensor: (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).cpu(), values)


@dataclass(frozen=True)
class WholeSet:
    """One copy's outputs for every batch, and what they should have been."""

    outputs: list[Any]
    truths: list[Any]
    loss: float
    ignored: int  # the label of padding
    device: torch.device
    row_axis: int

    def measure(self, name: str, score: Score) -> float:
        if not math.isfinite(self.loss):  # many metrics raise on the outputs of a run that has diverged
            return math.nan
        try:
            output, truth = self._joined(slice(None), padding=None)
        except CannotJoinError:
            output, truth = self._padded(name, score)
        try:
            return self._value(name, score, output, truth)
        except (TypeError, AttributeError) as error:
            if "NoneType" not in str(error):
                raise
            raise InputError(
                f"Metric {name!r} reads a single value of each batch, and those can't be joined. {SMALLER_OUTPUT}"
            ) from error

    def _joined(self, batches: slice | list[int], padding: int | None) -> tuple[Any, Any]:
        def pick(parts: list[Any]) -> list[Any]:
            return self._swapped(parts[batches] if isinstance(batches, slice) else [parts[i] for i in batches])

        return joined(pick(self.outputs), padding, self.loss), joined(pick(self.truths), padding, key="labels")

    def _swapped(self, values: Any) -> Any:
        """Rows come first while batches are joined, and go back for the metric."""
        return map_tensors(lambda t: t.transpose(0, self.row_axis) if t.ndim > self.row_axis else t, values)

    def _padded(self, name: str, score: Score) -> tuple[Any, Any]:
        """Padding is safe only for a metric that skips it, so that is tried on the shortest batch."""
        lengths = [max((t[0].numel() for t in tensors_in(truth) if t.ndim), default=0) for truth in self.truths]
        shortest, longest = lengths.index(min(lengths)), lengths.index(max(lengths))
        try:
            plain = self._joined([shortest], padding=None)
            n_rows = max(len(tensor) for tensor in tensors_in(plain[1]) if tensor.ndim)
            both = self._joined([shortest, longest], self.ignored)
            padded = map_tensors(lambda tensor: tensor[:n_rows] if tensor.ndim else tensor, both)
            values = [self._value(name, score, *pair) for pair in (plain, padded)]
            if math.isclose(*values, rel_tol=1e-5) or all(map(math.isnan, values)):
                return self._joined(slice(None), self.ignored)
        except CannotJoinError, RuntimeError, ValueError, IndexError:
            pass
        raise InputError(
            f"Metric {name!r} needs the whole held-out set, and its batches differ in shape. Make it skip labels of "
            f"{self.ignored}, which pad them. Or: {SMALLER_OUTPUT}"
        )

    def _value(self, name: str, score: Score, output: Any, truth: Any) -> float:
        output, truth = self._swapped((output, truth))
        labels = labels_in(truth)
        if isinstance(labels, Tensor) and labels.ndim == 1 and not labels.is_floating_point():
            kept = labels != self.ignored
            output, truth = map_tensors(lambda t: t[kept] if t.shape[:1] == kept.shape else t, (output, truth))
        try:
            value = score(output, shaped_like(truth, output))
        except RuntimeError:  # it may hold tensors of its own on the card
            if self.device.type == "cpu":
                raise
            output, truth = map_tensors(lambda t: t.to(self.device) if t.ndim else t, (output, truth))
            value = score(output, shaped_like(truth, output))
        number = value if isinstance(value, Tensor) else torch.as_tensor(value, dtype=torch.float64, device="cpu")
        return one_number(number, f"Metric {name!r}").item()

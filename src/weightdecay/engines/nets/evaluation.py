"""Losses and metrics over a whole data set, for each copy."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.single import Copies
from weightdecay.engines.nets.task import Task, truth_of

_POOLED_VALUES = 2**26  # of all copies' outputs


@torch.no_grad()
def evaluate(copies: Copies, task: Task, batches: Iterable[Any], with_metrics: bool) -> np.ndarray:
    """Rows for the loss and each metric, and a column for each copy.

    Metrics such as AUC and F1 are no means over batches, so they see as many batches at once as can be joined.
    """
    losses, weights, measured = [], [], []
    pool: list[tuple[list[Any], Any, float]] = []

    def measure_pool() -> None:
        outputs, truths, shares = zip(*pool, strict=True)
        values = [task.measure(_joined(each), _joined(truths)) for each in zip(*outputs, strict=True)]
        measured.append((values, sum(shares)))
        pool.clear()

    for batch in batches:
        if weight := task.weight(batch):
            loss, outputs = copies.evaluate(batch, with_metrics and bool(task.metrics))
            losses.append(loss)
            weights.append(weight)
            if outputs:
                if pool and not _can_join(pool[-1][0][0], pool[-1][1], outputs, truth_of(batch), len(pool)):
                    measure_pool()
                pool.append((outputs, truth_of(batch), weight))
    if not losses:
        raise InputError("Every label in the data is marked as ignored, so there is no loss.")
    mean_loss = np.average(torch.stack(losses).cpu().double().numpy(), axis=0, weights=weights)
    if not pool:
        return mean_loss[None]
    measure_pool()
    values, shares = zip(*measured, strict=True)
    return np.vstack([mean_loss, np.average(values, axis=0, weights=shares).T])


def _can_join(last_output: Any, last_truth: Any, outputs: list[Any], truth: Any, n_pooled: int) -> bool:
    pairs = (last_output, outputs[0]), (last_truth, truth)
    alike = all(isinstance(a, Tensor) and a.ndim and a.shape[1:] == b.shape[1:] for a, b in pairs)
    return alike and n_pooled * len(outputs) * outputs[0].numel() < _POOLED_VALUES


def _joined(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else torch.cat(parts)

"""Find a way to score a data set that doesn't depend on its batches, and check it, or ask for one."""

from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch

from weightdecay.base.errors import InputError
from weightdecay.base.machine import free_memory
from weightdecay.engines.nets.batches import Batches, map_tensors, rows_in, tensors_in
from weightdecay.engines.nets.copies.single import Single
from weightdecay.engines.nets.scoring.accuracy import Accuracy, UseWatcher
from weightdecay.engines.nets.scoring.evaluation import ASK_FOR_SHARES, Scorer, VaryingTermsError
from weightdecay.engines.nets.scoring.joining import CannotJoinError, joined
from weightdecay.engines.nets.scoring.metrics import SMALLER_OUTPUT
from weightdecay.engines.nets.scoring.terms import IGNORED, LossWatcher
from weightdecay.engines.nets.task import Task

_CHECKED_BATCHES = 3
_TOLERANCE, _COARSE_TOLERANCE = 1e-4, 1e-2


@torch.no_grad()
def scorer_for(single: Single, task: Task, batches: Batches, row_bytes: float, n_copies: int, metrics: bool) -> Scorer:
    """`row_bytes` is the memory that a row takes in one of the `n_copies` that are scored together."""
    single.set_training(False)
    first, watcher = batches.first(), LossWatcher()
    with UseWatcher() as uses:
        loss, count, output = task.evaluate(single.model, map_tensors(torch.clone, first), watcher, gives_count=None)
    calls = watcher.classifications
    scorer = Scorer(task, gives_count=count is not None, ignored=calls[0].ignored if calls else IGNORED)

    if count is None:
        coarse = watcher.is_coarse or batches.device.type != "cpu" or next(single.model.parameters()).itemsize < 4
        check = _Check(scorer, single, _COARSE_TOLERANCE if coarse else _TOLERANCE)
        counts_are_known = any(term.count is not None for term in watcher.terms(loss))
        if not (counts_are_known and all(map(check.holds_in_parts, islice(batches(), _CHECKED_BATCHES)))):
            if _fits_one_batch(batches, first, row_bytes * n_copies):
                scorer = replace(scorer, as_one_batch=True)
            elif counts_are_known or not check.holds_across(batches):
                raise InputError(
                    f"The loss on {batches.name} depends on how it is batched, and each batch's share of the whole "
                    f"can't be worked out. {ASK_FOR_SHARES}"
                )
    if not metrics:
        return scorer
    held = 3 * n_copies * batches.count * sum(tensor.nbytes for tensor in tensors_in(output))
    if task.own_metrics and held > free_memory():
        raise InputError(
            f"A metric sees all held-out outputs at once, which would need about {held / 1e9:,.1f} GB. "
            f'"accuracy" and "perplexity" need none. Or: {SMALLER_OUTPUT}'
        )
    accuracy = Accuracy.of(output, first, uses, calls) if "accuracy" in task.metrics.values() else None
    scorer = replace(scorer, with_metrics=True, accuracy=accuracy)
    if task.own_metrics:
        scorer(single, batches())  # so that a metric that fails does so before the long work
    return scorer


def _fits_one_batch(batches: Batches, first: Any, row_bytes: float) -> bool:
    device = batches.device
    room = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_memory()
    if not batches.has_rows_first or batches.count * rows_in(first) * row_bytes > room / 2:
        return False
    return len({tuple(tensor.shape[1:] for tensor in tensors_in(batch)) for batch in batches()}) == 1


class _Check:
    """Whether the same rows in other batches give the same loss."""

    def __init__(self, scorer: Scorer, single: Single, tolerance: float) -> None:
        self._scorer, self._single, self._tolerance = scorer, single, tolerance

    def holds_in_parts(self, batch: Any) -> bool:
        """True also if it can't be tried. Sequences may have their rows along the second dimension."""
        outcomes = []
        for axis in (0, 1):
            sizes = {tensor.shape[axis : axis + 1] for tensor in tensors_in(batch) if tensor.ndim}
            size = sum(sizes.pop()) if len(sizes) == 1 else 0
            if size == 1:
                return True
            if size:
                cut = (size + 1) // 3  # unequal, or any count would do
                parts = [_narrowed(batch, axis, 0, cut), _narrowed(batch, axis, cut, size - cut)]
                outcomes.append(self._agree([batch], parts))
                if outcomes[-1]:
                    return True
        return False not in outcomes or self._agree([batch], [batch], tolerance=0) is False  # or it draws noise

    def holds_across(self, batches: Batches) -> bool:
        try:
            return all(self._agree([a, b], [joined([a, b])]) for a, b in pairwise(batches()))
        except CannotJoinError:
            return False

    def _agree(self, one_way: list[Any], other_way: list[Any], tolerance: float | None = None) -> bool | None:
        try:
            one, other = (self._scorer(self._single, map_tensors(torch.clone, way)) for way in (one_way, other_way))
        except VaryingTermsError:
            return False
        except Exception:  # the model may take batches of one size only
            return None
        return np.allclose(one.loss, other.loss, rtol=self._tolerance if tolerance is None else tolerance, atol=1e-9)


def _narrowed(batch: Any, axis: int, start: int, length: int) -> Any:
    return map_tensors(lambda tensor: tensor.narrow(axis, start, length) if tensor.ndim else tensor, batch)

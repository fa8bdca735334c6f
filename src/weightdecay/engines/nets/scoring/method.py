"""Find a way to score a data set that doesn't depend on its batches, and check it, or ask for one."""

from dataclasses import dataclass, replace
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
from weightdecay.engines.nets.scoring.terms import IGNORED, LossWatcher, Term
from weightdecay.engines.nets.task import Task

_CHECKED_BATCHES, _MOST_JOINED = 3, 8
_TOLERANCE, _COARSE_TOLERANCE = 1e-4, 1e-2
_BATCH_BYTES = 2**23  # smaller batches spend their time in Python
_SMALL_BYTES = 2**29  # up to here, one batch is preferred to trusting a loss that was written by hand


@torch.no_grad()
def scorer_for(single: Single, task: Task, batches: Batches, row_bytes: float, n_copies: int, metrics: bool) -> Scorer:
    """Watch the first batch being scored, and settle how the loss and the metrics of all `batches` are to be found.

    `row_bytes` is the memory that a row takes in one of the `n_copies` that are scored together.
    """
    single.set_training(False)
    first = batches.first()
    with UseWatcher() as uses:
        seen = _Seen.of(single, task, first)
    calls = seen.watcher.classifications
    scorer = Scorer(
        task,
        gives_count=seen.gives_count,
        ignored=calls[0].ignored if calls else IGNORED,
        loops_over_rows=seen.watcher.met_loop_over_rows,
    )
    has_own_metrics = metrics and task.own_metrics
    if not seen.gives_count:
        # A metric may read a single value of the output, which only one batch can give for the whole set.
        reads_single_values = has_own_metrics and any(tensor.ndim == 0 for tensor in tensors_in(seen.output))
        scorer = _free_of_batching(scorer, single, batches, seen, row_bytes * n_copies, reads_single_values)
    if not metrics:
        return scorer

    held = 3 * n_copies * batches.count * sum(tensor.nbytes for tensor in tensors_in(seen.output))
    if has_own_metrics and held > free_memory():
        raise InputError(
            f"A metric sees all held-out outputs at once, which would need about {held / 1e9:,.1f} GB. "
            f'"accuracy" and "perplexity" need none. Or: {SMALLER_OUTPUT}'
        )
    accuracy = Accuracy.of(seen.output, first, uses, calls) if "accuracy" in task.metrics.values() else None
    scorer = replace(scorer, with_metrics=True, accuracy=accuracy)
    if has_own_metrics:
        scorer(single, batches())  # so that a metric that fails does so before the long work
    return scorer


@dataclass(frozen=True)
class _Seen:
    """One batch's evaluation."""

    watcher: LossWatcher
    terms: list[Term]
    output: Any
    gives_count: bool

    @staticmethod
    def of(single: Single, task: Task, batch: Any, gives_count: bool | None = None) -> _Seen:
        n_rows = rows_in(batch)
        watcher = LossWatcher(n_rows, may_loop_over_rows=n_rows > 1)
        loss, count, output = task.evaluate(single.model, map_tensors(torch.clone, batch), watcher, gives_count)
        terms = watcher.terms(loss)
        if count is not None and all(_is_plain_mean(term, n_rows) for term in terms):
            # The first value is a mean. So the second is no count: it is an output, or a mistake.
            if torch.as_tensor(count).is_floating_point():
                return _Seen.of(single, task, batch, gives_count=False)
            if count != 1:
                raise InputError(
                    "eval_step returns a mean and a count. With a count, the loss must be the batch's sum."
                )
        return _Seen(watcher, terms, output, count is not None)

    @property
    def uncounted(self) -> list[float]:
        return [float(term.total) for term in self.terms if term.count is None]


def _is_plain_mean(term: Term, n_rows: int) -> bool:
    """A mean that was multiplied by its count is a sum again, and half a sum is no mean."""
    if term.count is None or isinstance(term.scale, torch.Tensor) or term.scale != 1:
        return False
    if isinstance(term.count, torch.Tensor) or term.cells is None:
        return True
    return term.count in (n_rows, term.cells().numel())


def _free_of_batching(
    scorer: Scorer, single: Single, batches: Batches, seen: _Seen, row_bytes: float, prefers_one_batch: bool
) -> Scorer:
    """Take the first of these ways that works.

    1. Pool the terms' totals and counts, if cutting batches bears that out, for PyTorch's own losses or a large set.
    2. Score the set as one batch, if it fits.
    3. Pool the terms of any other loss, with the same check.
    4. Weigh each batch by its rows, if joining every batch with the next bears that out.
    """
    coarse = seen.watcher.is_coarse or batches.device.type != "cpu" or next(single.model.parameters()).itemsize < 4
    check = _Check(scorer, single, _COARSE_TOLERANCE if coarse else _TOLERANCE)
    sample = list(islice(batches(), _CHECKED_BATCHES))
    # A term without a count is harmless if it is the same in every batch, as a penalty on the weights is.
    counts_are_known = len(seen.uncounted) < len(seen.terms) and all(
        _Seen.of(single, scorer.task, batch, False).uncounted == seen.uncounted
        for batch in sample[1:]
        if seen.uncounted
    )
    row_axis = check.row_axis(sample, batches.has_rows_first) if counts_are_known else None
    is_standard = getattr(scorer.task.criterion, "__module__", "").startswith("torch.") and not scorer.task.eval_step
    set_bytes = batches.count * rows_in(sample[0]) * row_bytes
    if row_axis is not None and ((is_standard and not prefers_one_batch) or set_bytes > _SMALL_BYTES):
        return replace(scorer, row_axis=row_axis, least_rows=_least_rows(single, batches, sample, check, row_bytes))

    device = batches.device
    room = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_memory()
    if batches.has_rows_first and set_bytes < room / 2 and check.runs_as_one_batch(batches):
        return replace(scorer, as_one_batch=True, has_rows=row_axis is not None)
    if row_axis is not None:
        return replace(scorer, row_axis=row_axis)
    if not counts_are_known and check.holds_across(batches):
        return scorer
    raise InputError(
        f"The loss on {batches.name} may depend on how it is batched, and each batch's share of the whole can't be "
        f"worked out. {ASK_FOR_SHARES}"
    )


def _least_rows(single: Single, batches: Batches, sample: list[Any], check: _Check, row_bytes: float) -> int:
    """Small batches of tensors are scored several at a time. `row_bytes` doesn't count what frozen layers need."""
    is_measured = all(parameter.requires_grad for parameter in single.model.parameters())
    if not (batches.in_memory and is_measured and len(sample) > 1 and check.holds_joined(sample[0], sample[1])):
        return 1
    return int(min(_BATCH_BYTES / row_bytes, _MOST_JOINED * batches.batch_size))


class _Check:
    """Whether the same rows in other batches give the same loss."""

    def __init__(self, scorer: Scorer, single: Single, tolerance: float) -> None:
        self._scorer, self._single, self._tolerance = scorer, single, tolerance

    def row_axis(self, sample: list[Any], has_rows_first: bool) -> int | None:
        """The axis along which batches can be cut without changing the loss, or None if a cut changes it.

        The counts that were read off stand, with axis 0, if no cut can be run, or if the model draws random numbers
        even in evaluation, so that no two losses agree.
        """
        outcomes = {}
        for axis in (0,) if has_rows_first else (0, 1):
            outcomes[axis] = [self._holds_in_parts(batch, axis) for batch in sample]
            if has_rows_first and len(sample) > 1:
                outcomes[axis].append(self.holds_joined(sample[0], sample[1]))
            if True in outcomes[axis] and False not in outcomes[axis]:
                return axis
            if axis == 0 and rows_in(sample[0]) == 1 and False not in outcomes[0]:
                return 0
        never_fails = not any(False in found for found in outcomes.values())
        draws_noise = self._agree(sample[:1], sample[:1], tolerance=0) is False
        return 0 if never_fails or draws_noise else None

    def runs_as_one_batch(self, batches: Batches) -> bool:
        try:
            replace(self._scorer, as_one_batch=True)(self._single, batches())
        except Exception:  # the batches differ in shape, or the model takes one size only
            return False
        return True

    def holds_across(self, batches: Batches) -> bool:
        """No count was read off here, so a pair that can't be joined counts as a failure."""
        return all(self.holds_joined(*pair) for pair in pairwise(batches()))

    def _holds_in_parts(self, batch: Any, axis: int) -> bool | None:
        sizes = {tensor.shape[axis] if tensor.ndim > axis else 0 for tensor in tensors_in(batch) if tensor.ndim}
        if len(sizes) != 1 or (size := sizes.pop()) < 2:
            return None
        cut = (size + 1) // 3  # off centre, since equal halves agree under any count
        return self._agree([batch], [_narrowed(batch, axis, 0, cut), _narrowed(batch, axis, cut, size - cut)])

    def holds_joined(self, one: Any, other: Any) -> bool | None:
        try:
            return self._agree([one, other], [joined([one, other])])
        except CannotJoinError:
            return None

    def _agree(self, one_way: list[Any], other_way: list[Any], tolerance: float | None = None) -> bool | None:
        """None if one of the ways can't be run."""
        try:
            one, other = (self._scorer(self._single, map_tensors(torch.clone, way)) for way in (one_way, other_way))
        except VaryingTermsError:
            return False
        except Exception:  # the model may take batches of one size only
            return None
        return np.allclose(one.loss, other.loss, rtol=self._tolerance if tolerance is None else tolerance, atol=1e-9)


def _narrowed(batch: Any, axis: int, start: int, length: int) -> Any:
    return map_tensors(lambda tensor: tensor.narrow(axis, start, length) if tensor.ndim else tensor, batch)

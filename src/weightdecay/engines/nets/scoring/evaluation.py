"""Losses and metrics over a whole data set, for each copy."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from weightdecay.base.errors import InputError
from weightdecay.engines.nets.batches import Batches, map_tensors, rows_in, truth_of
from weightdecay.engines.nets.copies.single import Copies
from weightdecay.engines.nets.scoring.accuracy import Accuracy
from weightdecay.engines.nets.scoring.joining import joined
from weightdecay.engines.nets.scoring.metrics import WholeSet, on_host
from weightdecay.engines.nets.scoring.terms import IGNORED, LossWatcher, Term
from weightdecay.engines.nets.task import Task

ASK_FOR_SHARES = (
    "Pass eval_step=lambda model, batch: (loss_sum, count), with the batch's summed loss and what it is a sum over."
)
_PARTS = 20  # of a set that is scored as one batch, for its standard error


class VaryingTermsError(InputError):
    pass


@dataclass(frozen=True, eq=False)
class Scores:
    """Each has a row for each copy."""

    loss: np.ndarray
    metrics: list[np.ndarray] = field(default_factory=list)
    influence: np.ndarray | None = None  # (copies, rows): what each row adds to the loss's error; they sum to 0


@dataclass(frozen=True)
class Scorer:
    """How to score one data set."""

    task: Task
    gives_count: bool = False  # eval_step returns (loss_sum, count)
    as_one_batch: bool = False
    with_metrics: bool = False
    accuracy: Accuracy | None = None
    ignored: int = IGNORED
    row_axis: int = 0
    has_rows: bool = True  # the loss is made of a value for each row
    loops_over_rows: bool = False  # it is computed for one row at a time, and averaged in Python
    least_rows: int = 1  # in a batch of tensors

    def enlarged(self, batches: Batches) -> Batches:
        return replace(batches, batch_size=self.least_rows) if self.least_rows > batches.batch_size else batches

    @torch.no_grad()
    def __call__(self, copies: Copies, batches: Iterable[Any], by_row: bool = False) -> Scores:
        if self.as_one_batch:
            batches = [joined(list(batches))]
        measured, truths = [], []
        for batch in batches:
            found = copies.map(lambda model, batch=batch: self._measure(model, batch, by_row))  # type: ignore[misc]
            if "output" in found:
                found["output"] = on_host(found["output"])
                truths.append(on_host(truth_of(batch)))
            measured.append(found)
        if len({found["totals"].shape for found in measured}) > 1:
            raise VaryingTermsError(f"The loss has other terms in some batches than in others. {ASK_FOR_SHARES}")

        with np.errstate(all="ignore"):
            totals, counts = (_stacked(measured, name).sum(axis=0) for name in ("totals", "counts"))  # (copies, terms)
            if not counts.any():
                raise InputError("Every label in the data is marked as ignored, so there is no loss.")
            counts[counts == 0] = 1
            terms = totals / counts
            loss = _stacked(measured, "loss")[0] if self.as_one_batch else terms.sum(axis=1)
            metrics = [self._metric(name, measured, truths, loss) for name in self.task.metrics if self.with_metrics]
            if not by_row:
                return Scores(loss, metrics)
            if not self.has_rows:
                return Scores(loss, metrics, self._influence_of_parts(copies, batch))
            rows = torch.cat([found["rows"] for found in measured], dim=-1).cpu().double().numpy()
            if not rows[:, :, 1, 1:].any():  # one row holds it all, so there is no spread to see
                return Scores(loss, metrics)
            influence = (rows[:, :, 0] - terms[..., None] * rows[:, :, 1]) / counts[..., None]
            return Scores(loss, metrics, influence.sum(axis=1))

    @torch.no_grad()
    def try_on(self, copies: Copies, batch: Any) -> None:
        copies.map(lambda model: self._measure(model, batch, by_row=True))

    def _measure(self, model: nn.Module, batch: Any, by_row: bool) -> dict[str, Any]:
        """Tensors only, since this may run under vmap."""
        n_rows = rows_in(batch)
        watcher = LossWatcher(n_rows, self.loops_over_rows)
        loss, count, output = self.task.evaluate(model, batch, watcher, self.gives_count)
        terms = watcher.terms(loss)
        if count is not None:
            cells = terms[0] if len(terms) == 1 and terms[0].count is None else Term(loss)
            terms = [replace(cells, total=loss, count=count)]

        def number(value: Any) -> Tensor:
            return torch.as_tensor(value, dtype=_precise(loss), device=loss.device).reshape(())

        counts = torch.stack([number(n_rows if term.count is None else term.count) for term in terms])
        totals = torch.stack([number(term.total) * (n_rows if term.count is None else 1) for term in terms])
        found = {"totals": totals, "counts": counts, "loss": number(loss)}
        if by_row:
            found["rows"] = torch.stack([_by_row(*each, n_rows) for each in zip(terms, totals, counts, strict=True)])
        if self.with_metrics and self.accuracy:
            found["accuracy"] = self.accuracy.counts(output, batch, watcher.classifications, terms)
        if self.with_metrics and self.task.own_metrics:
            if output is None:
                raise InputError("With metrics, step must return (loss, output), or an output that has a .loss.")
            found["output"] = output
        return found

    def _metric(self, name: str, measured: list[dict[str, Any]], truths: list[Any], loss: np.ndarray) -> np.ndarray:
        score = self.task.metrics[name]
        if score == "accuracy":
            right, counted = _stacked(measured, "accuracy").sum(axis=0).T
            return right / counted
        if score == "perplexity":
            return np.exp(loss)
        device, values = measured[0]["totals"].device, []
        for copy, own_loss in enumerate(loss.tolist()):
            outputs = [map_tensors(itemgetter(copy), found["output"]) for found in measured]
            values.append(WholeSet(outputs, truths, own_loss, self.ignored, device, self.row_axis).measure(name, score))
        return np.array(values)

    def _influence_of_parts(self, copies: Copies, whole: Any) -> np.ndarray:
        """A loss that is no mean has no value for a row, so the jackknife leaves out a part at a time."""
        n_rows, plain = rows_in(whole), Scorer(self.task, self.gives_count)
        n_parts = min(_PARTS, n_rows)
        part_of = torch.arange(n_rows, device="cpu") % n_parts
        rests = (map_tensors(itemgetter(part_of != part), whole) for part in range(n_parts if n_parts > 1 else 0))
        losses = np.array([plain(copies, [rest]).loss for rest in rests] or [plain(copies, [whole]).loss]).T
        return (losses.mean(axis=1, keepdims=True) - losses) * (n_parts - 1) / n_parts


def _precise(loss: Tensor) -> torch.dtype:
    return torch.promote_types(loss.dtype, torch.float32)


def _stacked(measured: list[dict[str, Any]], name: str) -> np.ndarray:
    return torch.stack([found[name] for found in measured]).cpu().double().numpy()


def _by_row(term: Term, total: Tensor, count: Tensor, n_rows: int) -> Tensor:
    """(2, rows): each row's part of a term's total, and of its count. Without cells, the first row has it all."""

    def dealt(cells: Tensor) -> Tensor:
        flat = cells.flatten().to(total.dtype)
        return F.pad(flat, (0, -len(flat) % n_rows)).reshape(n_rows, -1).sum(dim=1)

    if term.cells is None or term.count is None:
        return torch.stack([dealt(total), dealt(count)])
    cells = term.cells()
    shares = dealt(term.cell_counts() if term.cell_counts else torch.ones_like(cells))
    return torch.stack([dealt(cells) * term.scale, (shares * count / shares.sum()).nan_to_num()])

"""Warnings about the table itself: a column that gives the target away, and rows that aren't independent."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from shlex import quote
from typing import Any, NamedTuple

import numpy as np

from weightdecay.base.text import counted, listing
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.families.tweedie import LogLink
from weightdecay.tables.columns.date import Date
from weightdecay.tables.findings.leaks import FEWEST_ROWS, Columns, LeakSearch, with_the_same_zeros, zero_counts
from weightdecay.tables.findings.order import OrderSearch
from weightdecay.tables.fitting.prepare import Prepared, Reader
from weightdecay.tables.inference.schema import Schema
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.read.block import Block

_EXPOSURE = re.compile(r"exposure|^expo$|duration|(person|policy|vehicle).?years|at.?risk", re.IGNORECASE)
_FEWEST_GROUPS, _MOST_GROUPS = 5, 0.8  # and the second is a share of the rows


@dataclass(frozen=True, eq=False)
class _Review:
    """One pass over the rows with the fitted model."""

    reader: Reader
    model: TableModel
    leaks: list[LeakSearch]
    order: OrderSearch
    with_zeros: list[int]  # the targets that may hold 0

    def __call__(self, block: Block) -> tuple[Any, ...]:
        model, outcomes = self.model, self.reader.outcomes(block)
        values, (Y, log_exposure) = model.encoder.values(block), np.hsplit(outcomes, [len(model.targets)])
        predictions = model.family.predict(model.sums(values) + log_exposure.sum(axis=1, keepdims=True))
        errors, centred = model.family.residuals(Y, predictions).T, (Y - self.reader.targets.fills).T
        columns = Columns.of(values, model.encoder.fills)
        leaks = tuple(search.sums(values, columns, y) for search, y in zip(self.leaks, centred, strict=True))
        zeros = zero_counts(values, Y[:, self.with_zeros]) if self.with_zeros else np.zeros(0)
        return leaks, zeros, self.order.sums(values, centred, errors), (predictions < 0).sum(axis=0)


class Findings(NamedTuple):
    notes: list[str]
    has_leak: bool = False


def findings(prepared: Prepared, model: TableModel, effects: np.ndarray, has_copies: bool) -> Findings:
    """`effects` has the size of each feature's slope, for each target."""
    roles, encoder = prepared.roles, model.encoder
    if prepared.n_rows < FEWEST_ROWS:
        return Findings(list(_other_families(prepared, np.zeros(len(roles.targets)))))
    leaks = [LeakSearch.of(encoder, each) for each in effects]
    dates = {index: column for index, column in encoder.amounts.items() if isinstance(column, Date)}
    order = OrderSearch(dates, prepared.n_rows, 0 if model.classes is None else len(model.classes))
    with_zeros = _with_zeros(prepared, model)
    leak_sums, zeros, order_sums, n_negative = prepared.total(_Review(prepared.reader, model, leaks, order, with_zeros))

    notes, is_honest = [], np.ones(len(roles.targets), np.bool_)
    for target, (search, sums) in enumerate(zip(leaks, leak_sums, strict=True)):
        culprits, subject = search.culprits(sums), roles.targets[target]
        if not culprits and target in with_zeros:
            marked = with_the_same_zeros(zeros[with_zeros.index(target)], prepared.n_rows)
            culprits = [encoder.names[index] for index in np.flatnonzero(marked)]
            subject = f"Whether {subject} is 0" if model.classes is None else subject
        if 0 < len(culprits) < len(encoder.columns):
            is_honest[target] = False
            notes.append(
                f"{subject} follows almost exactly from {listing(culprits)}, which may give the target "
                "away. Use --drop on what won't be known when you predict."
            )
    if roles.time is None and not roles.groups:
        with np.errstate(all="ignore"):
            notes += list(islice(_grouped(prepared.schema), 1)) or islice(
                order.notes(order_sums, is_honest, has_copies), 1
            )
    return Findings([*notes, *_unused_exposure(prepared), *_other_families(prepared, n_negative)], not is_honest.all())


def _with_zeros(prepared: Prepared, model: TableModel) -> list[int]:
    """The first of two classes counts as 0."""
    if model.classes is not None:
        return [0] if len(model.classes) == 2 else []
    return [index for index, each in prepared.schema.targets.amounts.items() if each.range and each.range[0] == 0]


def _unused_exposure(prepared: Prepared) -> Iterator[str]:
    roles, family = prepared.roles, prepared.reader.family
    if not isinstance(family, LogLink) or roles.exposure:
        return
    names = [column.name for column in prepared.schema.features.amounts.values()]
    for name in filter(_EXPOSURE.search, [*names, roles.weight or ""]):
        target = roles.targets[0]
        yield f"If {target} is a total that grows with {name}, and not a rate, use --exposure {quote(name)}."
        return


def _other_families(prepared: Prepared, n_negative: np.ndarray) -> Iterator[str]:
    """Of the first target that least squares doesn't suit."""
    if prepared.reader.family is not GAUSSIAN:
        return
    targets = prepared.roles.targets
    for name, family, count in zip(targets, prepared.schema.fitting_families, n_negative.tolist(), strict=True):
        option = f"fit with --family {family}" + (" on that target alone" if len(targets) > 1 else "")
        if family == "logistic":
            yield f"{name} has two values, and least squares gives no probabilities. For those, use {option}."
            return
        if family is not None and count:
            yield (
                f"The model predicts below zero for {counted(int(count), 'row')}, and {name} never is. If that "
                f"matters, try {option}, which can't, and compare the RMSE."
            )
            return


def _grouped(schema: Schema) -> Iterator[str]:
    for name, labels in schema.labels.items():
        if _FEWEST_GROUPS <= labels.count <= _MOST_GROUPS * labels.n_cells:
            yield (
                f"Rows look grouped: several share each {name}. If you will predict for new ones, "
                f"this estimate of the error is too low; use fit with --group {quote(name)}."
            )

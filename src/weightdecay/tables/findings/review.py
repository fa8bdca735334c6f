"""Warnings about the table itself: a column that gives the target away, and rows that aren't independent."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from shlex import quote
from typing import Any

import numpy as np

from weightdecay.base.text import counted, listing
from weightdecay.families.gaussian import GAUSSIAN
from weightdecay.tables.columns.date import Date
from weightdecay.tables.findings.leaks import FEWEST_ROWS, Columns, LeakSearch
from weightdecay.tables.findings.order import OrderSearch
from weightdecay.tables.fitting.prepare import Prepared, Reader
from weightdecay.tables.inference.schema import Schema
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.read.block import Block

_FEWEST_GROUPS, _MOST_GROUPS = 5, 0.8  # and the second is a share of the rows


@dataclass(frozen=True, eq=False)
class _Review:
    """One pass over the rows with the fitted model."""

    reader: Reader
    model: TableModel
    leaks: list[LeakSearch]
    order: OrderSearch

    def __call__(self, block: Block) -> tuple[Any, ...]:
        model, outcomes = self.model, self.reader.outcomes(block)
        values, (Y, log_exposure) = model.encoder.values(block), np.hsplit(outcomes, [len(model.targets)])
        predictions = model.family.predict(model.sums(values) + log_exposure.sum(axis=1, keepdims=True))
        errors, centred = model.family.residuals(Y, predictions).T, (Y - self.reader.targets.fills).T
        columns = Columns.of(values, model.encoder.fills)
        leaks = tuple(search.sums(values, columns, y) for search, y in zip(self.leaks, centred, strict=True))
        return leaks, self.order.sums(values, centred, errors), (predictions < 0).sum(axis=0)


def findings(prepared: Prepared, model: TableModel, effects: np.ndarray, has_copies: bool) -> list[str]:
    """`effects` has the size of each feature's slope, for each target."""
    roles, encoder = prepared.roles, model.encoder
    if prepared.n_rows < FEWEST_ROWS:
        return list(_other_families(prepared, np.zeros(len(roles.targets))))
    leaks = [LeakSearch.of(encoder, each) for each in effects]
    dates = {index: column for index, column in encoder.amounts.items() if isinstance(column, Date)}
    order = OrderSearch(dates, prepared.n_rows, 0 if model.classes is None else len(model.classes))
    review = _Review(prepared.reader, model, leaks, order)
    leak_sums, order_sums, n_negative = prepared.total(review)

    notes, is_honest = [], np.ones(len(roles.targets), np.bool_)
    for target, (search, sums) in enumerate(zip(leaks, leak_sums, strict=True)):
        if 0 < len(culprits := search.culprits(sums)) < len(encoder.columns):
            is_honest[target] = False
            notes.append(
                f"{roles.targets[target]} follows almost exactly from {listing(culprits)}, which may give the target "
                "away. Use --drop on what won't be known when you predict."
            )
    if roles.time is None and not roles.groups:
        with np.errstate(all="ignore"):
            notes += list(islice(_grouped(prepared.schema), 1)) or islice(
                order.notes(order_sums, is_honest, has_copies), 1
            )
    return [*notes, *_other_families(prepared, n_negative)]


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

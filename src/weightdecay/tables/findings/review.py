"""Warnings about the table itself: a column that gives the target away, and rows that aren't independent."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from shlex import quote
from typing import Any

import numpy as np

from weightdecay.base.text import listing
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns.date import Date
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.findings.leaks import FEWEST_ROWS, Columns, LeakSearch
from weightdecay.tables.findings.order import OrderSearch
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.inference.schema import Schema
from weightdecay.tables.read.block import Block

_FEWEST_GROUPS, _MOST_GROUPS = 5, 0.8  # and the second is a share of the rows


@dataclass(frozen=True, eq=False)
class _Review:
    """One pass over the rows with the fitted model."""

    features: Encoder
    targets: Encoder
    coef: np.ndarray
    intercept: np.ndarray
    mean: np.ndarray
    leaks: list[LeakSearch]
    order: OrderSearch

    def __call__(self, block: Block) -> tuple[Any, ...]:
        values, Y = self.features.values(block), self.targets.values(block)
        errors, centred = (Y - self.intercept - self.features.times(values, self.coef)).T, (Y - self.mean).T
        columns = Columns.of(values, self.features.fills)
        leaks = tuple(search.sums(values, columns, y) for search, y in zip(self.leaks, centred, strict=True))
        return leaks, self.order.sums(values, centred, errors)


def findings(prepared: Prepared, encoder: Encoder, sweep: Sweep, mean: np.ndarray, has_copies: bool) -> list[str]:
    """`encoder` is the model's, and `mean` the training targets'."""
    path, roles = sweep.linear, prepared.roles
    assert path is not None
    if prepared.n_rows < FEWEST_ROWS or sweep.lowest_index is None:
        return []
    model, spreads = path.model(np.full(len(roles.targets), sweep.lowest_index)), path.scale.copy()
    if not sweep.method.standardize:
        spreads[encoder.starts[list(encoder.amounts)]] = [np.ptp(c.range or (0, 1)) for c in encoder.amounts.values()]
    leaks = [LeakSearch.of(encoder, np.abs(coef) * spreads) for coef in model.coef]
    order = OrderSearch({i: c for i, c in encoder.amounts.items() if isinstance(c, Date)}, prepared.n_rows)
    review = _Review(encoder, prepared.reader.targets, model.coef, model.intercept, mean, leaks, order)
    leak_sums, order_sums = prepared.total(review)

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
    return notes


def _grouped(schema: Schema) -> Iterator[str]:
    for name, labels in schema.labels.items():
        if _FEWEST_GROUPS <= labels.count <= _MOST_GROUPS * labels.n_cells:
            yield (
                f"Rows look grouped: several share each {name}. If you will predict for new ones, "
                f"this estimate of the error is too low; use fit with --group {quote(name)}."
            )

"""Which rows `fit` holds out. No choice depends on the order of the rows, unless the user's own splitter does."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import listing
from weightdecay.data.splits import Folds, dealt_folds, forward_folds, listed_folds, make_folds
from weightdecay.tables.cells.words import level_key
from weightdecay.tables.columns.column import Amount
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.fitting.units import Units
from weightdecay.tables.read.block import Block


@dataclass(frozen=True, eq=False)
class Validation:
    folds: Folds | None  # None for leave-one-out
    weights: np.ndarray | None = None  # in place of the table's


def validation(prepared: Prepared, units: Units, cv: Any, seed: int) -> Validation:
    roles, n_rows = prepared.roles, prepared.n_rows
    if prepared.schema.time is not None:
        times = prepared.column(partial(_times, prepared.schema.time))
        return Validation(
            replace(forward_folds(times, cv), manner=f"forward in {listing([prepared.schema.time.name])}")
        )
    if roles.groups:
        groups = prepared.column(partial(_groups, roles.groups))
        by = (
            listing(list(roles.groups))
            if len(roles.groups) == 1
            else f"each combination of {listing(list(roles.groups))}"
        )
        folds = make_folds(cv, n_rows, groups, seed, _targets(prepared, cv))
        return Validation(replace(folds, manner=f"grouped by {by}"))
    if cv is None or (isinstance(cv, str) and cv == "loo"):
        return Validation(None, units.merged_weights())
    if isinstance(cv, Integral) and units.are_known:
        return Validation(dealt_folds(units.of_rows, cv, seed))
    folds = make_folds(cv, n_rows, None, seed, _targets(prepared, cv))
    return Validation(_with_copies_together(folds, units.of_rows) if units.has_copies else folds)


def _with_copies_together(folds: Folds, unit_of: np.ndarray) -> Folds:
    """Each copy goes where the user's splits put its first row."""
    first_of = np.unique(unit_of, return_index=True)[1][unit_of]

    def followed(rows: Any) -> np.ndarray:
        return np.flatnonzero(np.isin(first_of, rows.within(0, len(unit_of))))

    pairs = [(followed(split.train.rows), followed(split.test.rows)) for split in folds.splits]
    if not (pairs := [pair for pair in pairs if len(pair[0]) and len(pair[1])]):
        raise InputError("Every split of cv has only copies of its training rows to test on. Use a number of folds.")
    return listed_folds(pairs, len(unit_of))


def _targets(prepared: Prepared, cv: Any) -> np.ndarray | None:
    """For a splitter, which may stratify."""
    if isinstance(cv, str) or not hasattr(cv, "split"):
        return None
    Y = prepared.column(prepared.reader.targets.values)
    return Y[:, 0] if Y.shape[1] == 1 else Y


def _times(column: Amount, block: Block) -> np.ndarray:
    moments = column.read(block)
    block.refuse(np.isnan(moments), column.name, "every row needs a time.")
    return moments


def _groups(names: tuple[str, ...], block: Block) -> np.ndarray:
    labels = None
    for name in names:
        text = block.texts[name]
        keys = np.array([level_key(word) for word in text.lexicon.words], object)[text.codes]
        block.refuse(keys == "", name, "every row needs a group.")
        labels = keys if labels is None else labels + "\0" + keys
    assert labels is not None
    return labels

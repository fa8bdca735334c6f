"""Which rows `fit` holds out. No choice depends on the order of the rows, unless the user's own splitter does."""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import listing
from weightdecay.data.inputs import is_loo, literal_folds
from weightdecay.data.rowsets import as_array
from weightdecay.data.splits import (
    DEFAULT_FOLDS,
    Folds,
    dealt_folds,
    forward_folds,
    listed_folds,
    make_folds,
)
from weightdecay.engines.glm.validation import affords_leave_one_out
from weightdecay.families.likelihood import Likelihood
from weightdecay.families.logistic import Logistic
from weightdecay.tables.cells.words import level_key
from weightdecay.tables.columns.column import Amount
from weightdecay.tables.fitting.prepare import Prepared
from weightdecay.tables.fitting.units import Units
from weightdecay.tables.read.block import Block


@dataclass(frozen=True, eq=False)
class Validation:
    folds: Folds | None  # None for leave-one-out
    weights: np.ndarray | None = None  # in place of the table's


def validation(prepared: Prepared, units: Units, cv: Any, seed: int, needs_folds: bool = False) -> Validation:
    roles, time, reader = prepared.roles, prepared.schema.time, prepared.reader
    if needs_folds and time is None and not roles.groups and (cv is None or is_loo(cv)):
        cv = literal_folds(cv, None, int(units.of_rows.max()) + 1)
    if cv is None and time is None and not roles.groups and isinstance(reader.family, Likelihood):
        affordable = affords_leave_one_out(prepared.n_rows, len(reader.features.features), reader.family)
        cv = "loo" if affordable else DEFAULT_FOLDS
    if time is not None:
        folds = forward_folds(prepared.column(partial(_times, time)), cv)
        folds = replace(folds, manner=f"forward in {listing([time.name])}")
    elif roles.groups:
        groups = prepared.column(partial(_groups, roles.groups))
        each = "each combination of " if len(roles.groups) > 1 else ""
        folds = make_folds(cv, prepared.n_rows, groups, seed, _targets(prepared, cv), classes=_classes(prepared))
        folds = replace(folds, manner=f"grouped by {each}{listing(list(roles.groups))}")
    elif cv is None or is_loo(cv):
        return Validation(None, units.merged_weights())
    elif isinstance(cv, Integral) and (units.are_known or isinstance(reader.family, Logistic)):
        return Validation(dealt_folds(units.of_rows, cv, seed, _classes(prepared)))
    else:
        folds = make_folds(cv, prepared.n_rows, None, seed, _targets(prepared, cv))
    return Validation(_purged(folds, units.of_rows) if units.has_copies else folds)


def _purged(folds: Folds, unit_of: np.ndarray) -> Folds:
    """No fold trains on a copy of one of its test rows."""
    n_rows, pairs, changed = len(unit_of), [], False
    for split in folds.splits:
        train, test = (as_array(side.rows.within(0, n_rows)) for side in (split.train, split.test))
        is_copy = np.isin(unit_of[train], unit_of[test])
        changed |= bool(is_copy.any())
        if not is_copy.all():
            pairs.append((train[~is_copy], test))
    if not pairs:
        raise InputError("In every fold, the training rows are only copies of the test rows. Remove the copies.")
    return replace(listed_folds(pairs, n_rows), manner=folds.manner) if changed else folds


def _targets(prepared: Prepared, cv: Any) -> np.ndarray | None:
    """For a splitter, which may stratify."""
    if isinstance(cv, str) or not hasattr(cv, "split"):
        return None
    Y = prepared.column(prepared.reader.targets.values)
    return Y[:, 0] if Y.shape[1] == 1 else Y


def _classes(prepared: Prepared) -> np.ndarray | None:
    """Each row's, for stratified folds."""
    if not isinstance(prepared.reader.family, Logistic):
        return None
    return prepared.column(prepared.reader.targets.columns[0].read).astype(np.int16)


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

"""The chapter's training run on a table."""

from dataclasses import replace
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback
from weightdecay.data.source import join
from weightdecay.engines.ridge.sweep import optimum_for
from weightdecay.engines.sgd.sweep import sweep_sgd
from weightdecay.results.linear import StoredPath
from weightdecay.results.selection import RULES
from weightdecay.tables.dialect import ReadOptions
from weightdecay.tables.prepare import Prepared, assign_roles, encode, layout_of, require_rows, staged, text_columns
from weightdecay.tables.result import TableFit, TestRows, conclude
from weightdecay.tables.survey import Roles, has_targets, read_targets
from weightdecay.tables.table import Table

_EVALUATIONS = 100


def train_table(
    data: Any,
    columns: dict[str, Any],
    options: ReadOptions,
    *,
    valid_fraction: float,
    rule: str,
    test: Any,
    callback: Callback | None,
    **training: Any,
) -> TableFit:
    """`columns` maps target, drop, categorical and numeric to names, and `training` goes to `sweep_sgd`."""
    checks.one_of("rule", rule, RULES)
    if not 0 < valid_fraction < 1:
        raise InputError(f"--valid-fraction must lie between 0 and 1, not {valid_fraction:g}.")
    table = Table(data, columns["target"], options)
    roles = assign_roles(table, **columns)
    by_block, held_out = _hold_out(table, roles, valid_fraction, training["seed"])
    prepared = Prepared(table, roles, options.date_order, held_out=by_block)
    test_rows = None if test is None else TestRows(test, table, roles, options)
    if test_rows:
        test_rows.match(prepared.encoder)

    n_features = len(prepared.encoder.features)
    require_memory(24 * len(held_out) * n_features, "Training on this table (fit can stream it)")
    rows = join([chunk for block in prepared.blocks() for chunk in encode(block, prepared.encoder, roles, 0)])
    X, Y, valid = rows.X[~held_out], rows.Y[~held_out], (rows.X[held_out], rows.Y[held_out])
    del rows
    eval_every = max(checks.whole_number("epochs", training["epochs"]) // _EVALUATIONS, 1)
    sweep = sweep_sgd(X, Y, valid=valid, eval_every=eval_every, callback=staged(callback, "Training"), **training)
    assert isinstance(sweep.models, StoredPath)
    sweep = replace(
        sweep,
        models=replace(sweep.models, layout=layout_of(prepared.encoder, roles)),
        optimum=optimum_for(sweep, X, Y, valid),
    )
    return conclude(prepared, sweep.select(rule), len(held_out), Y.mean(axis=0), test_rows, "")


def _hold_out(table: Table, roles: Roles, fraction: float, seed: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Marks for a random share of the rows with a target: by block over all rows, and over those rows alone."""
    usable = [has_targets(read_targets(block, roles)) for block in table.blocks(text_columns(roles))]
    counts = [int(marks.sum()) for marks in usable]
    n_rows = sum(counts)
    require_rows(table, roles, sum(map(len, usable)), n_rows, least=3)
    rng = np.random.default_rng(checks.whole_number("seed", seed, 0))
    held_out = rng.permutation(n_rows) < min(max(round(fraction * n_rows), 1), n_rows - 2)
    for marks, chosen in zip(usable, np.split(held_out, np.cumsum(counts)[:-1]), strict=True):
        marks[marks.copy()] = chosen
    return usable, held_out

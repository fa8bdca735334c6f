"""The chapter's training run on a table."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base import checks
from weightdecay.base.errors import InputError
from weightdecay.base.machine import require_memory
from weightdecay.base.progress import Callback
from weightdecay.engines.sgd.sweep import sweep_sgd
from weightdecay.results.choice import RULES
from weightdecay.sweeps.exact import optimum_for
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.fitting.fitted import Fitted
from weightdecay.tables.fitting.prepare import Prepared, layout_of, staged
from weightdecay.tables.fitting.result import TableFit
from weightdecay.tables.fitting.spread import Errors
from weightdecay.tables.fitting.study import Study
from weightdecay.tables.inference.schema import require_rows
from weightdecay.tables.model.model import TableModel
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.options import ReadOptions

_EVALUATIONS = 100
_SAMPLE_ROWS = 4096


def train_table(
    data: Any,
    columns: dict[str, Any],
    options: ReadOptions,
    *,
    valid_fraction: float,
    rule: str,
    copies: str | None,
    test: Any,
    callback: Callback | None,
    **training: Any,
) -> TableFit:
    """`columns` maps each option that gives columns a part to their names, and `training` goes to `sweep_sgd`."""
    checks.one_of("rule", rule, RULES)
    if not 0 < valid_fraction < 1:
        raise InputError(f"`valid_fraction=` must lie between 0 and 1, not {valid_fraction:g}.")
    study = Study.of(data, columns, options, copies, test, family="gaussian", power=None, callback=callback)
    prepared, typed = study.prepared, study.prepared.schema.features
    require_rows(prepared.table, prepared.roles, prepared.schema.survey, least=3)
    require_memory(24 * prepared.n_rows * len(typed.features), "Training on this table (fit can stream it)")

    fitted, held_out = _split(study.units.of_rows, valid_fraction, checks.whole_number("seed", training["seed"], 0))
    values = prepared.column(typed.values)[fitted]
    encoder = Encoder([column.learnt_from(own) for column, own in zip(typed.columns, values.T, strict=True)])
    del values
    X, Y = prepared.column(partial(_features, encoder)), prepared.column(prepared.schema.targets.values)
    X, Y, valid = X[fitted], Y[fitted], (X[held_out], Y[held_out])

    eval_every = max(checks.whole_number("epochs", training["epochs"]) // _EVALUATIONS, 1)
    sweep = sweep_sgd(X, Y, valid=valid, eval_every=eval_every, callback=staged(callback, "Training"), **training)
    assert sweep.linear is not None
    sweep = replace(
        sweep,
        models=replace(sweep.linear, layout=layout_of(encoder, prepared.roles)),
        optimum=optimum_for(sweep, X, Y, valid),
    )
    found = Fitted.of_linear(prepared, encoder, sweep.select(rule), Y.mean(axis=0))
    return study.conclude(found, errors=_errors(prepared, found.model, held_out[:_SAMPLE_ROWS]))


def _errors(prepared: Prepared, model: TableModel, numbers: np.ndarray) -> Errors:
    rows = replace(prepared, reader=replace(prepared.reader, features=model.encoder)).rows_at(np.sort(numbers))
    rows = rows.take(numbers.argsort().argsort())
    return Errors(rows, rows.Y.T - model.sums(rows.X).T)


def _features(encoder: Encoder, block: Block) -> np.ndarray:
    return encoder.expand(encoder.values(block))


def _split(unit_of: np.ndarray, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on and those to hold out, each in an order that doesn't depend on the table's."""
    n_units = int(unit_of.max()) + 1
    if n_units < 3:
        raise InputError(f"train needs at least 3 different rows, and there are {n_units}.")
    rank = np.random.default_rng(seed).permutation(n_units)[unit_of]
    order = rank.argsort()
    n_held_out = np.count_nonzero(rank < min(max(round(fraction * n_units), 1), n_units - 2))
    return order[n_held_out:], order[:n_held_out]

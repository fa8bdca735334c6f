"""`fit_table`: the exact answer for a table."""

import os
from contextlib import ExitStack
from typing import Any

from weightdecay.base import checks
from weightdecay.base.devices import exact_device
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, require_writable
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text, printable
from weightdecay.data.source import Source
from weightdecay.data.splits import forward_folds
from weightdecay.engines.ridge.solver import solve
from weightdecay.engines.ridge.spectrum import Options, Path
from weightdecay.engines.ridge.sweep import make_scheme
from weightdecay.results.selection import RULES
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns import Encoder
from weightdecay.tables.dialect import ReadOptions
from weightdecay.tables.guess import Guess
from weightdecay.tables.prepare import Prepared, as_list, assign_roles
from weightdecay.tables.result import OUTPUTS, TableFit, TestRows, conclude
from weightdecay.tables.table import Table


def fit_table(
    data: Any,
    target: Any,
    *,
    decays: Any = None,
    cv: Any = None,
    group: str | None = None,
    time: str | None = None,
    weight: str | None = None,
    per_target: bool = False,
    rule: str = "min",
    drop: Any = None,
    categorical: Any = None,
    numeric: Any = None,
    test: Any = None,
    standardize: bool = True,
    seed: int = 0,
    device: Any = None,
    cluster: str | None = None,
    out: PathLike | None = None,
    callback: Callback | None = None,
    **read_options: Any,
) -> TableFit:
    """Do what `weightdecay fit` does: type the columns, choose the decay, and fit.

    Args:
        data: A DataFrame, or the path of a delimited, Excel or Parquet file or of a folder of files.
        target: The column to predict, or a list of them.
        cv: "loo" or a number of folds. By default leave-one-out, or 5 folds with `group` or `time`.
        group, time: A column whose values stay on one side of each fold; with `time`, training comes first.
        drop, categorical, numeric: Columns to leave out, or to read as levels or as numbers.
        test: Another table, which is scored and affects no choice.
        cluster: A Dask scheduler's address, or "local".
        out: A folder for model.json, sweep.csv and report.html. Without it nothing is written.
        read_options: encoding, sheet, separator, decimal, header_row, date_order.

    Returns:
        A `TableFit` with `.sweep`, `.model` and `.save(folder)`.
    """
    call = _as_call(locals().copy())
    options = ReadOptions.of(read_options)
    grid = None if decays is None else checks.strengths(decays)
    checks.one_of("rule", rule, RULES)
    if time is not None and (group is not None or cv == "loo"):
        raise InputError("--time makes its own folds, so it can't be combined with --group or --cv loo.")
    if out is not None:
        require_writable(out, OUTPUTS, [data, test])
    device = None if device is None else exact_device(device)
    table = Table(data, [str(name) for name in as_list(target)], options)
    roles = assign_roles(
        table,
        target=target,
        weight=weight,
        group=group,
        time=time,
        drop=drop,
        categorical=categorical,
        numeric=numeric,
    )

    test_rows = None if test is None else TestRows(test, table, roles, options)

    def fit(encoder: Encoder, source: Source, labels: Any = None) -> Sweep:
        if test_rows:
            test_rows.match(encoder)
        scheme = forward_folds(labels, cv) if roles.time else make_scheme(source, cv, None, labels, seed)
        lone_rows = scheme is None and any(1 in column.counts for column in encoder.columns)
        known = Options(bool(standardize), True, one_hot=encoder.one_hot, lone_rows=lone_rows)
        return solve(source, scheme, known, grid).sweep

    with ExitStack() as stack:
        if cluster is not None:
            from weightdecay.data.cluster import connected

            stack.enter_context(connected(cluster))
        guess = Guess(table, roles, options.date_order, callback)
        sweep = guess.fit(fit, device) if cluster is None else None
        prepared = guess.prepared or Prepared(table, roles, options.date_order, cluster is not None, callback)
        sweep = sweep or fit(prepared.encoder, prepared.source(device), prepared.fold_labels())
    assert isinstance(sweep.models, Path)
    if roles.time or roles.group:
        manner = f"forward in {roles.time}" if roles.time else f"grouped by {roles.group}"
        sweep.settings["validation"] += f", {printable(manner)}"
    chosen = sweep.select(rule, per_target=per_target)
    result = conclude(prepared, chosen, prepared.survey.n_rows, sweep.models.frame.y.mean, test_rows, call)
    if out is not None:
        result.save(out)
    return result


def _as_call(arguments: dict[str, Any]) -> str:
    defaults = (fit_table.__kwdefaults__ or {}) | {"callback": arguments["callback"], "out": arguments["out"]}
    given = arguments.pop("read_options") | arguments
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in given.items()
        if value is not defaults.get(name)
    }
    return call_text("fit_table", "", given)

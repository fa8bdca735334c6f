"""`fit_table`: the exact answer for a table."""

import os
from contextlib import ExitStack
from typing import Any

from weightdecay.base import checks
from weightdecay.base.devices import exact_device
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, require_writable
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text
from weightdecay.data.scaling import Options
from weightdecay.engines.ridge.solver import solve
from weightdecay.results.choice import RULES
from weightdecay.tables.fitting.result import OUTPUTS, TableFit
from weightdecay.tables.fitting.study import Study
from weightdecay.tables.fitting.validation import validation
from weightdecay.tables.read.options import ReadOptions


def fit_table(
    data: Any,
    target: Any,
    *,
    decays: Any = None,
    cv: Any = None,
    group: Any = None,
    time: Any = None,
    weight: Any = None,
    per_target: bool = False,
    rule: str = "min",
    drop: Any = None,
    categorical: Any = None,
    numeric: Any = None,
    verbatim: Any = None,
    copies: str | None = None,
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
        data: A pandas, Polars or Arrow table, or the path of a file or of a folder of files.
        target: The column to predict, or a list of them.
        cv: "loo", a number of folds or a splitter. By default leave-one-out, or 5 folds with `group` or `time`.
        group: One or more columns. Rows that agree in all of them stay on one side of each fold.
        time: A column by which each fold trains on earlier rows than it tests on. It stays a feature.
        drop, categorical, numeric: Columns to leave out, or to read as levels or as numbers.
        verbatim: Columns whose levels are taken as written, so that North and NORTH stay apart.
        copies: "together" or "apart": how repeated rows are held out. By default together, unless they are chance.
        test: Another table, which is scored and affects no choice.
        cluster: A Dask scheduler's address, or "local".
        out: A folder for model.json, sweep.csv and report.html. Without it nothing is written.
        read_options: encoding, sheet, separator, decimal, header_row, date_order, first_year, missing, all_rows.

    Returns:
        A `TableFit` with `.sweep`, `.model` and `.save(folder)`.
    """
    columns = {"target": target, "weight": weight, "group": group, "time": time, "drop": drop}
    columns |= {"categorical": categorical, "numeric": numeric, "verbatim": verbatim}
    choices = {"decays": decays, "cv": cv, "per_target": per_target, "rule": rule, "copies": copies, "test": test}
    engine = {"standardize": standardize, "seed": seed, "device": device, "cluster": cluster}
    call = _as_call({"data": data} | columns | choices | engine | read_options)
    options = ReadOptions.of(read_options)
    grid = None if decays is None else checks.strengths(decays)
    checks.one_of("rule", rule, RULES)
    if time is not None and (group is not None or cv == "loo"):
        raise InputError("`time=` makes its own folds, so it can't be combined with `group=` or `cv='loo'`.")
    if out is not None:
        require_writable(out, OUTPUTS, [data, test])
    device = None if device is None else exact_device(device)
    seed = checks.whole_number("seed", seed, 0)

    with ExitStack() as stack:
        if cluster is not None:
            from weightdecay.data.cluster import connected

            stack.enter_context(connected(cluster))
        study = Study.of(data, columns, options, copies, test, on_cluster=cluster is not None, callback=callback)
        encoder, held_out = study.prepared.schema.features, validation(study.prepared, study.units, cv, seed)
        lone_rows = held_out.folds is None and any(1 in column.counts for column in encoder.categories.values())
        known = Options(bool(standardize), True, one_hot=encoder.one_hot, lone_rows=lone_rows)
        solution = solve(study.prepared.source(device, callback, held_out.weights), held_out.folds, known, grid)
        chosen = solution.sweep.select(rule, per_target=per_target)
        result = study.conclude(encoder, chosen, solution.target_means, call)
    if out is not None:
        result.save(out)
    return result


def _as_call(given: dict[str, Any]) -> str:
    """With the options that differ from their defaults."""
    defaults = fit_table.__kwdefaults__ or {}
    changed = {name: value for name, value in given.items() if value is not defaults.get(name)}
    spelt = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in changed.items()}
    return call_text("fit_table", "", spelt)

"""`fit_table`: the best decay for a table, and its model."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from weightdecay.base import checks
from weightdecay.base.devices import exact_device
from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, require_writable
from weightdecay.base.progress import Callback
from weightdecay.base.text import call_text, changed_from
from weightdecay.families.known import FAMILIES, require_own_options
from weightdecay.results.choice import RULES, Choice
from weightdecay.results.ladder import TERMS
from weightdecay.tables.fitting.fitted import Fitted
from weightdecay.tables.fitting.linear import Plan, has_many_levels, linear_sweep
from weightdecay.tables.fitting.result import OUTPUTS, TableFit
from weightdecay.tables.fitting.study import Study
from weightdecay.tables.fitting.validation import validation
from weightdecay.tables.read.options import ReadOptions


def fit_table(
    data: Any,
    target: Any,
    *,
    terms: str = "linear",
    family: str = "auto",
    exposure: Any = None,
    power: float | None = None,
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
        terms: "linear"; "curves", with a strength for each column's curve, seasons or levels; "pairs", with the pairs
            of columns that matter too; or "auto", the simplest of these that held-out rows don't clearly reject.
        family: "gaussian", "logistic", "poisson", "gamma" or "tweedie". By default one target that is text or has two
            values is logistic, and any other gaussian.
        exposure, power: The column that a count or amount is proportional to, and Tweedie's power.
        cv: "loo", a number of folds or a splitter. By default leave-one-out, or 5 folds with `group` or `time`, or
            where leave-one-out is too costly.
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
    columns |= {"categorical": categorical, "numeric": numeric, "verbatim": verbatim, "exposure": exposure}
    choices = {"terms": terms, "family": family, "power": power}
    choices |= {"decays": decays, "cv": cv, "per_target": per_target, "rule": rule, "copies": copies, "test": test}
    engine = {"standardize": standardize, "seed": seed, "device": device, "cluster": cluster}
    given = {"data": data} | columns | choices | engine | read_options
    call = call_text("fit_table", "", changed_from(fit_table.__kwdefaults__ or {}, given))
    options = ReadOptions.of(read_options)
    grid = None if decays is None else checks.strengths(decays)
    checks.one_of("rule", rule, RULES)
    checks.one_of("`family=`", family, ("auto", *FAMILIES))
    checks.one_of("`terms=`", terms, TERMS)
    if terms == "auto" and decays is not None:
        raise InputError(
            "`terms='auto'` learns its strengths. To multiply them by `decays=`, use `terms='curves'` or pairs."
        )
    if terms != "linear" and device is not None:
        raise InputError("Curves and pairs are computed on the CPU. Leave out `device=`.")
    require_own_options(family, power, exposure)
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
        how = {"family": family, "power": power, "on_cluster": cluster is not None, "callback": callback}
        study = Study.of(data, columns, options, copies, test, **how)
        prepared = study.prepared
        needs_folds = terms != "linear" or (cv is None and has_many_levels(prepared))
        plan = Plan(validation(prepared, study.units, cv, seed, needs_folds), grid, bool(standardize), device, callback)
        if terms == "linear":
            sweep, baseline = linear_sweep(study, plan)
            sweep = sweep.select(rule, per_target=per_target)
            fitted = Fitted.of_linear(prepared, prepared.schema.features, sweep, baseline)
            folds = plan.held_out.folds if time is not None or group is not None else None
            fitted = replace(fitted, hint=study.hint(fitted, folds))
        else:
            from weightdecay.tables.fitting.flexible import fit_terms

            fitted = fit_terms(study, plan, terms, Choice(rule, per_target))
        result = study.conclude(fitted, call)
    if out is not None:
        result.save(out)
    return result

"""`weightdecay fit`."""

from typing import Annotated, Any

from typer import Option

from weightdecay.base.files import require_writable
from weightdecay.cli import options as o
from weightdecay.cli.output import deliver
from weightdecay.show.bar import ProgressBar


@o.with_groups(columns=o.COLUMNS, reading=o.READING)
def fit(
    data: o.Data,
    target: o.Targets,
    terms: Annotated[
        str,
        Option(metavar="KIND", help="linear, curves or pairs. auto takes the simplest that is not clearly beaten."),
    ] = "linear",
    family: Annotated[
        str,
        Option(metavar="NAME", help="gaussian, logistic, poisson, gamma or tweedie. auto is logistic for classes."),
    ] = "auto",
    exposure: Annotated[
        list[str] | None, Option(metavar="COL", help="The time or size that a count or amount is proportional to.")
    ] = None,
    power: Annotated[float | None, Option(metavar="V", help="Tweedie's, between 1 and 2. Default: 1.5.")] = None,
    cv: Annotated[
        str | None, Option(metavar="loo|K", help="Leave-one-out (the default, if affordable), or K folds.")
    ] = None,
    group: Annotated[
        list[str] | None, Option(metavar="COL", help="Keep rows that share this value in one fold. Repeatable.")
    ] = None,
    # These and --exposure are lists so that a second one is refused, and doesn't quietly replace the first.
    time: Annotated[
        list[str] | None, Option(metavar="COL", help="Test each fold on later rows than it trains on.")
    ] = None,
    weight: Annotated[list[str] | None, Option(metavar="COL", help="Weigh each row by this column.")] = None,
    per_target: Annotated[bool, Option("--per-target", help="Choose a decay for each target.")] = False,
    decay: o.Decays = None,
    rule: o.Rule = "min",
    test: o.Test = None,
    copies: o.Copies = None,
    standardize: o.Standardize = True,
    device: Annotated[str | None, Option(metavar="D", help="Compute on a PyTorch device, such as cuda.")] = None,
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler, or local to start one.")] = None,
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.Json = False,
    *,
    columns: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Find the best decay for a table, and save the model and a report."""
    from weightdecay.tables.fitting.fit import fit_table
    from weightdecay.tables.fitting.result import OUTPUTS

    require_writable(out or ".", OUTPUTS if out else (), [data, test])
    with ProgressBar() as callback:
        result = fit_table(
            data,
            target,
            terms=terms.lower(),
            family=family.lower(),
            exposure=exposure,
            power=power,
            decays=decay,
            cv=None if cv is None else int(cv) if cv.isdecimal() else cv.lower(),
            group=group,
            time=time,
            weight=weight,
            per_target=per_target,
            rule=rule,
            test=test,
            copies=copies,
            standardize=standardize,
            seed=seed,
            device=device,
            cluster=cluster,
            callback=callback,
            **columns,
            **reading,
        )
    deliver(result, "fit", out, as_json)

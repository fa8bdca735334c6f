"""`weightdecay train`."""

from typing import Annotated

from typer import Option

from weightdecay.base.files import require_writable
from weightdecay.cli import options as o
from weightdecay.cli.output import deliver
from weightdecay.show.bar import ProgressBar


def train(
    data: o.Data,
    target: o.Targets,
    epochs: o.Epochs = 100,
    lr: Annotated[float | None, Option(metavar="V", help="The learning rate. Default: a stable one.")] = None,
    batch_size: o.BatchSize = 32,
    valid_fraction: Annotated[float, Option(metavar="F", help="The share of rows that is held out.")] = 0.2,
    decay: o.Decays = None,
    rule: o.Rule = "min",
    drop: o.Drop = None,
    categorical: o.Categorical = None,
    numeric: o.Numeric = None,
    test: o.Test = None,
    standardize: o.Standardize = True,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    date_order: o.DateOrder = None,
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Train on a table by SGD at many decays, and save the curves, the model and a report."""
    from matplotlib.figure import Figure

    from weightdecay.show.plots import as_png, grid, plot
    from weightdecay.tables.dialect import ReadOptions
    from weightdecay.tables.result import OUTPUTS
    from weightdecay.tables.train import train_table

    require_writable(out or ".", OUTPUTS if out else (), [data, test])
    with ProgressBar() as callback:
        result = train_table(
            data,
            {"target": target, "drop": drop, "categorical": categorical, "numeric": numeric},
            ReadOptions(encoding, sheet, separator, decimal, header_row, date_order),
            valid_fraction=valid_fraction,
            rule=rule,
            test=test,
            callback=callback,
            decays=decay,
            epochs=epochs,
            lr=lr,
            batch_size=batch_size,
            standardize=standardize,
            seed=seed,
        )
    deliver(result, "train", out, as_json, **{"curves.png": as_png(plot(result.sweep, grid(Figure(), 1, 3)))})

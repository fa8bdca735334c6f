"""`weightdecay train`."""

from typing import Annotated, Any

from typer import Option

from weightdecay.base.files import require_writable
from weightdecay.cli import options as o
from weightdecay.cli.output import deliver
from weightdecay.show.bar import ProgressBar


@o.with_groups(columns=o.COLUMNS, reading=o.READING)
def train(
    data: o.Data,
    target: o.Targets,
    epochs: o.Epochs = 100,
    lr: Annotated[float | None, Option(metavar="V", help="The learning rate. Default: a stable one.")] = None,
    batch_size: o.BatchSize = 32,
    valid_fraction: Annotated[float, Option(metavar="F", help="The share of rows that is held out.")] = 0.2,
    decay: o.Decays = None,
    rule: o.Rule = "min",
    test: o.Test = None,
    copies: o.Copies = None,
    standardize: o.Standardize = True,
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.Json = False,
    *,
    columns: dict[str, Any],
    reading: dict[str, Any],
) -> None:
    """Train on a table by SGD at many decays, and save the curves, the model and a report."""
    from matplotlib.figure import Figure

    from weightdecay.show.plots import as_png, grid, plot
    from weightdecay.tables.fitting.result import OUTPUTS
    from weightdecay.tables.fitting.train import train_table
    from weightdecay.tables.read.options import ReadOptions

    require_writable(out or ".", OUTPUTS if out else (), [data, test])
    with ProgressBar() as callback:
        result = train_table(
            data,
            {"target": target} | columns,
            ReadOptions.of(reading),
            valid_fraction=valid_fraction,
            rule=rule,
            test=test,
            copies=copies,
            callback=callback,
            decays=decay,
            epochs=epochs,
            lr=lr,
            batch_size=batch_size,
            standardize=standardize,
            seed=seed,
        )
    deliver(result, "train", out, as_json, **{"curves.png": as_png(plot(result.sweep, grid(Figure(), 1, 3)))})

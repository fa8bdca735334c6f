"""`weightdecay demo`."""

from typing import Annotated

from typer import Option

from weightdecay.base.files import require_writable
from weightdecay.base.text import printable
from weightdecay.cli import options as o
from weightdecay.cli.output import print_json, save
from weightdecay.show.bar import ProgressBar


def demo(
    decay: o.Decays = None,
    n_train: Annotated[int, Option(metavar="N", help="Training rows.")] = 20,
    n_test: Annotated[int, Option(metavar="N", help="Test rows.")] = 100,
    n_features: Annotated[int, Option(metavar="N", help="Features.")] = 200,
    weight: Annotated[float, Option(metavar="V", help="The true weight of every feature.")] = 0.01,
    bias: Annotated[float, Option(metavar="V", help="The true bias.")] = 0.05,
    noise: Annotated[float, Option(metavar="V", help="The sd of the noise on the targets.")] = 0.01,
    epochs: o.Epochs = 100,
    lr: Annotated[float, Option(metavar="V", help="The learning rate.")] = 0.003,
    batch_size: o.BatchSize = 5,
    eval_every: Annotated[int, Option(metavar="N", help="Epochs between evaluations.")] = 5,
    init_std: Annotated[float, Option(metavar="V", help="The sd of the random start.")] = 1.0,
    seed: o.Seed = 0,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Run the weight-decay chapter's experiment, at decays 0, 5 and 10."""
    from weightdecay.data.synthetic import synthetic
    from weightdecay.lesson import explain, run

    require_writable(out or ".")
    data = synthetic(
        n_train=n_train,
        n_test=n_test,
        n_features=n_features,
        weight=weight,
        bias=bias,
        noise=noise,
        seed=seed,
    )
    with ProgressBar() as callback:
        settings = run.Settings(epochs, lr, batch_size, eval_every, init_std, seed)
        experiment = run.experiment(data, decay or [0, 5, 10], settings, callback)
    folder = save({"curves.png": explain.picture(experiment)}, out, "demo")
    if as_json:
        print_json(explain.as_json(experiment) | {"out": str(folder)})
    else:
        print(f"{explain.text(experiment)}\n\nThe curves are in {printable(folder / 'curves.png')}", flush=True)

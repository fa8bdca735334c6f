"""The experiment in words, numbers and a picture."""

from typing import Any

from matplotlib.figure import Figure

from weightdecay.base.text import figure
from weightdecay.lesson.run import Experiment, Replay
from weightdecay.results.sweep import Sweep
from weightdecay.show import panels
from weightdecay.show.plots import as_png, grid
from weightdecay.show.terminal import aligned, paragraph

_UNSEEN_START = " With no decay, SGD also keeps the part of its start that the training rows never see."
_RESULTS = ("decays", "train_loss", "valid_loss", "weight_norm")


def text(experiment: Experiment) -> str:
    ((X, _), (X_test, _)), settings = experiment.data, experiment.settings
    sections = [
        paragraph(
            f"{len(X):,} training rows, {len(X_test):,} test rows, {X.shape[1]:,} features; "
            f"{settings.epochs:,} epochs, lr {settings.lr:g}, batch {settings.batch_size}, "
            f"a random start with sd {settings.init_std:g}."
        ),
        "From scratch: the penalty is in the loss (half squared error)\n" + _table(experiment.scratch),
        "Concise: weight_decay is in the optimizer (squared error; the bias starts random too)\n"
        + _table(experiment.concise),
    ]
    if experiment.scratch.optimum is not None:
        sections.append(
            paragraph(
                "The exact columns show the optimum that training at that decay heads for."
                + (_UNSEEN_START if len(X) < X.shape[1] else "")
            )
        )
    if experiment.scratch.diverged.any() or experiment.concise.diverged.any():
        sections.append(paragraph("A run diverges when its steps overshoot. Try a smaller --lr."))
    sections.append("What does the decay buy?\n" + paragraph(_baseline(experiment), "  "))
    if experiment.replay is not None:
        sections.append(
            "Is the optimizer's decay in the loss?\n" + paragraph(_answer(experiment.replay, settings.lr), "  ")
        )
    return "\n\n".join(sections)


def _table(sweep: Sweep) -> str:
    columns: dict[str, Any] = {
        "train loss": sweep.train_loss,
        "test loss": sweep.valid_loss,
        "norm of w": sweep.weight_norm,
    }
    cells = {
        name: ["diverged" if lost else figure(v) for v, lost in zip(values, sweep.diverged, strict=True)]
        for name, values in columns.items()
    }
    if sweep.optimum is not None and sweep.optimum.valid_loss is not None:
        cells["exact: test loss"] = list(map(figure, sweep.optimum.valid_loss))
        cells["exact: norm"] = list(map(figure, sweep.optimum.weight_norm))
    rows = zip((f"{decay:g}" for decay in sweep.decays), *cells.values(), strict=True)
    return aligned([["decay", *cells], *map(list, rows)])


def _baseline(experiment: Experiment) -> str:
    sweep, zero_start = experiment.scratch, experiment.zero_start_loss
    assert sweep.baseline_loss is not None and sweep.valid_loss is not None
    from_zero = figure(zero_start) if zero_start < 1e6 * sweep.baseline_loss else "diverges"
    words = (
        f"In half squared error, predicting the mean scores {figure(sweep.baseline_loss)}, "
        f"and a zero start without decay {from_zero}."
    )
    if sweep.best_index is None:
        return words
    best = sweep.valid_loss[sweep.best_index[0]]
    words += f" The best run above scores {figure(best)}."
    gain = sweep.valid_loss[0] - best
    if sweep.decays[0] == 0 and gain > 0 and abs(best - zero_start) < 0.1 * gain:
        words += " So here the decay mostly erases the random start."
    return words


def _answer(replay: Replay, lr: float) -> str:
    doubled = f"weight_decay={2 * replay.decay:g}"
    return (
        f"No: it adds decay × w to the gradient, and never to the reported loss. With {doubled}, the first batch "
        f"reports a loss of {figure(replay.loss)}, without the penalty of {figure(replay.penalty)}. Its step adds "
        f"decay × w (length {figure(replay.decay_norm)}) to the loss's gradient (length "
        f"{figure(replay.gradient_norm)}). That is the penalty's own gradient, so with the ½ matched both ways take "
        f"the same steps: after {replay.steps:,} of them, the optimizer ({doubled}, lr={lr / 2:g}) and the penalty "
        f"(decay {replay.decay:g}, lr={lr:g}) differ by at most {replay.gap:.1e} in any weight."
    )


def picture(experiment: Experiment) -> bytes:
    canvas = Figure()
    runs = (
        (experiment.scratch, "From scratch", "half squared error"),
        (experiment.concise, "Concise", "squared error"),
    )
    for ax, (sweep, title, units) in zip(grid(canvas, 1, 2)[0], runs, strict=True):
        assert sweep.history is not None and sweep.baseline_loss is not None
        shown = panels.spread_out(len(sweep.decays), 6)
        panels.draw_history(ax, [sweep.runs.name(index) for index in shown], sweep.history, shown, units, "test")
        ax.set_title(title, fontsize=10, y=1.0)
    return as_png(canvas)


def as_json(experiment: Experiment) -> dict[str, Any]:
    def results(sweep: Sweep) -> dict[str, Any]:
        found = {name: getattr(sweep, name) for name in (*_RESULTS, "diverged", "baseline_loss")}
        return found | ({"exact": {name: getattr(sweep.optimum, name) for name in _RESULTS}} if sweep.optimum else {})

    return {
        "scratch": results(experiment.scratch) | {"zero_start_loss": experiment.zero_start_loss},
        "concise": results(experiment.concise),
        "same_steps": None if experiment.replay is None else vars(experiment.replay),
    }

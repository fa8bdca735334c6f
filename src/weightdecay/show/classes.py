"""Pictures for classes and ratios: calibration, the confusion table, and what each feature multiplies."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes

from weightdecay.families.logistic import Logistic
from weightdecay.results.parts import ClassScores
from weightdecay.results.sweep import Sweep
from weightdecay.show import digest, style
from weightdecay.show.origin import Origin
from weightdecay.show.overview import output_labels, shown_index

_RATIOS = 12
_NUMBERED, _NAMED = 8, 30  # the most classes whose counts, and whose names, fit in the confusion table


def _of_classes(sweep: Sweep) -> tuple[ClassScores, list[str]]:
    family = sweep.method.family
    assert sweep.scores is not None and sweep.scores.classes is not None and isinstance(family, Logistic)
    return sweep.scores.classes, [str(label) for label in family.classes.tolist()]


def calibration(ax: Axes, sweep: Sweep) -> None:
    """Each tenth of the predicted probability against how often it came true, with Wilson's 95% interval."""
    scores, labels = _of_classes(sweep)
    table = scores.calibration[shown_index(sweep)]
    weight, said, came_true = table[:, table[0] > 0]
    n_rows, share = weight / weight.sum() * scores.effective_rows, came_true / weight
    middle = (n_rows * share + 2) / (n_rows + 4)
    reach = 2 * np.sqrt(n_rows * share * (1 - share) + 1) / (n_rows + 4)
    ax.plot([0, 1], [0, 1], color=style.GREY, linewidth=0.9)
    ax.vlines(said / weight, middle - reach, middle + reach, color=style.HELD_OUT, alpha=0.45)
    ax.plot(said / weight, share, "o", color=style.HELD_OUT, markersize=4)
    ax.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
    of_what = style.short((output_labels(sweep) or labels[1:])[0]) if len(labels) == 2 else "the likeliest class"
    style.finish(ax, "Held-out calibration, with 95% intervals", "", "share that came true")
    style.literal(ax.set_xlabel(f"predicted probability of {of_what}", fontsize=9))


def confusion(ax: Axes, sweep: Sweep) -> None:
    """Each row is shaded by its shares, so that a rare class can be read too."""
    scores, labels = _of_classes(sweep)
    assert scores.confusion is not None
    table = scores.confusion[shown_index(sweep)]
    shares = table / np.maximum(table.sum(axis=1, keepdims=True), 1e-300)
    ax.imshow(np.sqrt(shares), cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    style.finish(ax, "Held-out confusion table", "predicted", "true")
    ax.grid(False)
    if len(labels) <= _NUMBERED:
        for (true, predicted), count in np.ndenumerate(table):
            colour = "white" if shares[true, predicted] > 0.35 else "black"
            text = f"{count:,.0f}" if count >= 100 or count == round(count) else f"{count:.3g}"
            ax.text(predicted, true, text, ha="center", va="center", color=colour, fontsize=style.SMALL)
    if len(labels) <= _NAMED:
        size = style.SMALL if len(labels) <= 15 else 6
        style.name_ticks(ax, [style.short(label, 16) for label in labels], size, both=True)


def ratios(ax: Axes, sweep: Sweep, output: int = 0, origin: Origin | None = None) -> None:
    family, found = sweep.method.family, digest.largest_coefficients(sweep, origin, output, _RATIOS)[1][::-1]
    assert family is not None
    values, places = np.clip([each.natural_ratio for each in found], 1e-20, 1e20), np.arange(len(found))
    colours = [style.HELD_OUT if value > 1 else style.TRAIN for value in values]
    ax.hlines(places, 1, values, color=colours, linewidth=1.2)
    ax.scatter(values, places, s=18, color=colours)
    ax.axvline(1, color=style.GREY, linewidth=0.9)
    ax.set_xscale("log")
    ticks = ticker.FixedLocator(ratio_ticks(*ax.get_xlim()))
    ax.xaxis.set(major_locator=ticks, major_formatter=style.PLAIN, minor_locator=ticker.NullLocator())
    unit = "standard deviation" if sweep.method.standardize else "unit"
    per = f"for a level, or per {unit}" if any(each.is_indicator for each in found) else f"per {unit}"
    style.finish(ax, f"The {family.effect_name}s that matter most", f"{family.effect_name} {per}", "")
    style.name_ticks(ax, [style.short(each.name, 30) for each in found], style.SMALL - 1)


def ratio_ticks(low: float, high: float) -> list[float]:
    if high / low < 5:
        return [tick for tick in ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5]).tick_values(low, high) if tick > 0]
    subs = (1, 2, 5) if high / low < 60 else (1, 3) if high / low < 1000 else (1,)
    return list(ticker.LogLocator(subs=subs, numticks=6).tick_values(low, high))

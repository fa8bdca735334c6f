"""Pictures of runs at several learning rates."""

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm
from matplotlib.tri import Triangulation

from weightdecay.results.sweep import Sweep
from weightdecay.show import style
from weightdecay.show.overview import shown_index

_LEVELS = np.array([0, 1, 2, 5, 10, 20, 50, 100])  # per cent above the lowest loss
_COLOURS = colormaps["viridis_r"]
_NORM = BoundaryNorm(_LEVELS, _COLOURS.N, extend="max")


def _excess(sweep: Sweep) -> np.ndarray:
    """In per cent of the lowest loss, and no more than the colours can show."""
    losses = np.where(sweep.diverged, np.nan, sweep.valid_loss)
    lowest = np.fmin.reduce(losses)
    return np.minimum(100 * (losses - lowest) / (abs(lowest) or 1), 2 * _LEVELS[-1])


def loss_map(ax: Axes, sweep: Sweep) -> None:
    """Runs are marked in their own colour, and the shading between them is interpolated."""
    lrs, decays, excess, best = sweep.lrs, sweep.decays, _excess(sweep), shown_index(sweep)
    _shade(ax, sweep, excess)
    fine = ~sweep.diverged
    size = 34 if len(lrs) <= 60 else 12
    look = {"cmap": _COLOURS, "norm": _NORM, "edgecolors": "black", "linewidths": 0.5, "zorder": 3}
    dots = ax.scatter(lrs[fine], decays[fine], size, excess[fine], **look)  # type: ignore[arg-type]
    for is_marked, marker, label in (
        (sweep.diverged & ~sweep.runs.failed, "x", "diverged"),
        (sweep.runs.failed, "+", "failed"),
    ):
        if is_marked.any():
            ax.plot(lrs[is_marked], decays[is_marked], marker, color="red", label=label)
    if sweep.best_index is not None:
        ring = {"markersize": 12, "markerfacecolor": "none", "color": "red", "zorder": 4}
        ax.plot(lrs[best], decays[best], "o", label=f"chosen: {sweep.runs.name(best)}", **ring)  # type: ignore[arg-type]
    style.decay_axis(ax, lrs)
    style.decay_axis(ax, decays, "y")
    bar = ax.figure.colorbar(dots, ax=ax, fraction=0.06, pad=0.02, format=ticker.PercentFormatter(decimals=0))
    bar.ax.tick_params(labelsize=style.SMALL)
    box, shrink = ax.get_position(), 0.09 * ax.get_position().width  # for the bar's labels
    ax.set_position((box.x0, box.y0, box.width - shrink, box.height))
    bar.ax.set_position(bar.ax.get_position().translated(-shrink, 0))
    for each in ax, bar.ax:
        each.set_in_layout(True)
    style.legend(ax, *ax.get_legend_handles_labels())
    style.finish(ax, "Held-out loss above the lowest", "learning rate", "decay")


def _shade(ax: Axes, sweep: Sweep, excess: np.ndarray) -> None:
    """Between runs that are neighbours in rate and pull. Contours are cut in logarithms, as the axes are."""
    assert sweep.runs.pulls is not None
    used = (sweep.decays > 0) & ~sweep.runs.failed
    rates, decays, pulls = (np.log10(each[used]) for each in (sweep.lrs, sweep.decays, sweep.runs.pulls))
    if used.sum() < 3 or sweep.diverged.all():
        return
    if np.linalg.matrix_rank([rates - rates[0], pulls - pulls[0]], tol=1e-6) < 2:
        return
    mesh = Triangulation(rates, decays, Triangulation(rates, pulls).triangles)
    heights = np.log1p(np.nan_to_num(excess[used], nan=2 * _LEVELS[-1]))
    colours = _COLOURS(_NORM(_LEVELS))
    shading = ax.tricontourf(mesh, heights, np.log1p([*_LEVELS, 3 * _LEVELS[-1]]), colors=colours, alpha=0.55)
    for path in shading.get_paths():
        path.vertices = 10 ** np.asarray(path.vertices)


def by_rate(ax: Axes, sweep: Sweep) -> None:
    losses = np.where(sweep.diverged, np.nan, sweep.valid_loss)
    lowest = []
    for kind, label, colour in (
        (sweep.decays > 0, "with decay", style.HELD_OUT),
        (sweep.decays == 0, "without decay", style.TRAIN),
    ):
        if kind.any():
            rates = np.unique(sweep.lrs[kind])
            lowest.append([np.fmin.reduce(losses[kind & (sweep.lrs == rate)]) for rate in rates])
            ax.plot(rates, lowest[-1], "o-", color=colour, markersize=3.5, label=label)
    values = np.concatenate(lowest)
    style.decay_axis(ax, sweep.lrs)
    style.value_axis(
        ax, values, ceiling=max(each + abs(each) for each in np.nan_to_num([*map(np.fmin.reduce, lowest)]))
    )
    style.legend(ax, *ax.get_legend_handles_labels())
    style.finish(ax, "Lowest held-out loss at each rate", "learning rate", "loss")

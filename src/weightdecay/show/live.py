"""`LivePlot`: training curves that redraw as a sweep runs."""

from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from weightdecay.base.errors import InputError
from weightdecay.base.progress import Progress
from weightdecay.results.points import run_name
from weightdecay.show.panels import draw_history, spread_out
from weightdecay.show.screen import Screen


class LivePlot:
    """A `callback` for `sweep_sgd` and `sweep_torch` that draws train and held-out loss by epoch.

    It shows up to four strengths, in a window or a notebook. Without a display it draws the last frame only,
    which `figure.savefig` can save.
    """

    def __init__(self, ax: Axes | None = None) -> None:
        if isinstance(ax, Progress):
            raise InputError("callback needs an instance: write LivePlot(), with the brackets.")
        self.ax = plt.subplots(figsize=(6, 4), layout="constrained")[1] if ax is None else ax
        self.figure = self.ax.get_figure(root=True)
        self._own_lines: set[Line2D] = set()
        self._screen: Screen | None = None

    def __call__(self, progress: Progress) -> None:
        if progress.history is None or progress.decays is None or self.figure is None:
            return
        self._screen = self._screen or Screen(self.figure)
        last = progress.done == progress.total
        if not (last or self._screen.is_due()):
            return
        for line in [line for line in self.ax.lines if line in self._own_lines]:
            line.remove()
        others = set(self.ax.lines)
        shown = spread_out(len(progress.decays), 4)
        names = [run_name(progress.decays, progress.lrs, index) for index in shown]
        draw_history(self.ax, names, progress.history, shown)
        self._own_lines = set(self.ax.lines) - others
        self._screen.refresh(force=True)

"""Curves that grow point by point, for hand-written training loops."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.lines import Line2D

from weightdecay.show.screen import Screen


class Animator:
    """`add(x, ys)` extends one curve for each value in `ys`, and shows the result where there is a screen."""

    def __init__(
        self,
        xlabel: str | None = None,
        ylabel: str | None = None,
        legend: Sequence[str] | None = None,
        xlim: Sequence[float] | None = None,
        ylim: Sequence[float] | None = None,
        xscale: str = "linear",
        yscale: str = "linear",
        fmts: Sequence[str] = ("-", "--", "-.", ":"),
        figsize: tuple[float, float] = (5, 3.5),
    ) -> None:
        self.fig, self.ax = plt.subplots(figsize=figsize, layout="constrained")
        options = {
            "xlabel": xlabel,
            "ylabel": ylabel,
            "xscale": xscale,
            "yscale": yscale,
            "xlim": xlim,
            "ylim": ylim,
        }
        self.ax.set(**{name: value for name, value in options.items() if value is not None})
        self.ax.grid(alpha=0.3)
        self._legend, self._formats = legend, cycle(fmts)
        self._lines: list[Line2D] = []
        self._screen = Screen(self.fig)

    def add(self, x: Any, y: Any) -> None:
        """`y` is a number or one for each curve, where None adds nothing. `x` is shared, or one for each."""
        ys = _listed(y)
        while len(self._lines) < len(ys):
            self._lines += self.ax.plot([], [], next(self._formats))
            if self._legend:
                self.ax.legend(self._lines[: len(self._legend)], self._legend[: len(self._lines)])
        for line, position, value in zip(self._lines, cycle(_listed(x)), ys, strict=False):
            if position is not None and value is not None:
                line.set_data(np.append(line.get_xdata(), position), np.append(line.get_ydata(), value))
        self.ax.relim()
        self.ax.autoscale_view()
        self._screen.refresh()


def _listed(values: Any) -> list[Any]:
    """Plain numbers from a number, a tensor, or a sequence of either."""
    values = values.tolist() if hasattr(values, "tolist") else values
    items = values if isinstance(values, Sequence) else [values]
    return [item.item() if hasattr(item, "item") else item for item in items]

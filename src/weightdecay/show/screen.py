"""Redraw a figure while work goes on: in a notebook, in a window, or not at all without a display."""

import sys
import time
from typing import Any

from matplotlib import pyplot as plt
from matplotlib.figure import Figure

_SHORTEST_PAUSE = 0.1  # seconds
_WORK_PER_DRAW = 4  # at least this much time goes to the work for each unit that goes to drawing


class Screen:
    def __init__(self, figure: Figure) -> None:
        self._figure = figure
        self._due = 0.0
        self._handle: Any = None
        self._shell: Any = None
        self._stale = False
        self._in_window = figure.canvas.required_interactive_framework is not None
        if "inline" in plt.get_backend() and "IPython" in sys.modules:
            self._shell = sys.modules["IPython"].get_ipython()
        if self._in_window:
            figure.show()

    def is_due(self) -> bool:
        """Whether anyone is watching, and the last frame is old enough."""
        return (self._in_window or self._shell is not None) and time.monotonic() >= self._due

    def refresh(self, force: bool = False) -> None:
        """Show the figure's present state, unless a frame was drawn a moment ago."""
        if self._shell is not None and not self._stale:
            self._shell.events.register("post_run_cell", self._finish_cell)
        self._stale = True
        if force or self.is_due():
            start = time.monotonic()
            self._draw()
            now = time.monotonic()
            self._due = now + max(_SHORTEST_PAUSE, _WORK_PER_DRAW * (now - start))

    def _draw(self) -> None:
        if self._shell is not None:
            from IPython.display import display

            if self._handle is None:
                self._handle = display(self._figure, display_id=True)
                plt.close(self._figure)  # or the notebook would show it again at the end of the cell
            else:
                self._handle.update(self._figure)
        elif self._in_window and plt.fignum_exists(self._figure.number):
            self._figure.canvas.draw_idle()
            self._figure.canvas.flush_events()

    def _finish_cell(self, _result: object) -> None:
        """Frames may have been skipped, so the last state is drawn when the cell ends."""
        self._shell.events.unregister("post_run_cell", self._finish_cell)
        self._stale = False
        self._draw()

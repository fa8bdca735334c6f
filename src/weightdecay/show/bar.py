"""`ProgressBar`: how far long work has come, on standard error."""

import sys
import time
from typing import Any, Self

lazy from weightdecay.base.progress import Progress

_QUIET_SECONDS = 0.5  # work that ends sooner shows nothing
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 3.0  # between lines, when standard error is not a terminal


class ProgressBar:
    """A `callback` for any sweep: a bar in a terminal, and an occasional line elsewhere.

    As a context manager it also clears the bar after an error.
    """

    def __init__(self) -> None:
        self._on_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._due: float | None = None
        self._bar: Any = None

    def __call__(self, event: Progress) -> None:
        now = time.monotonic()
        self._due = self._due or now + (_QUIET_SECONDS if self._on_terminal else _LOG_SECONDS)
        if event.done == event.total:
            self.__exit__()
        elif now >= self._due:
            self._due = now + (_REDRAW_SECONDS if self._on_terminal else _LOG_SECONDS)
            amount = f"{event.done / event.total:.0%}" if event.total else f"{event.done:,} rows"
            self._show(f"{event.stage or 'Working'}: {amount}", event)

    def _show(self, text: str, event: Progress) -> None:
        if not self._on_terminal:
            print(text, file=sys.stderr)
            return
        if self._bar is None:
            from rich import console, progress

            columns = "{task.description}", progress.BarColumn(), progress.TimeRemainingColumn()
            screen = console.Console(stderr=True)
            self._bar = progress.Progress(
                *columns, console=screen, transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._bar.add_task(text, total=None)
            self._bar.start()
            screen.show_cursor()  # so that an interrupted script can't leave it hidden
        self._bar.update(
            self._bar.task_ids[0],
            description=text,
            completed=event.done,
            total=event.total or None,
            refresh=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

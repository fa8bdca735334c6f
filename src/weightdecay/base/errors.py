"""Errors that the user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """Bad input. The message names the cause, and the command prints it without a traceback.

    An option stands in backticks, as in a call: `sheet=` or `header_row=0`. The command spells it as a flag.
    """


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import into a message that says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {error.name}, which is not installed. "
            f'In your copy of weightdecay, run: pip install ".[{extra}]"'
        ) from error

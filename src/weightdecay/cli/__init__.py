"""The `weightdecay` command: its process, and how it ends."""

import atexit
import gc
import io
import signal
import sys

from weightdecay.base.errors import InputError, MissingExtraError
from weightdecay.base.text import printable
from weightdecay.cli.flags import with_flags


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stderr = sys.stderr or io.StringIO()  # if it is closed, `print` would send notices into the results
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that drafts are removed
    # Searching the libraries' long-lived objects for cycles, and again at exit, takes a quarter of a short run.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        from weightdecay.cli.app import app

        app(prog_name="weightdecay")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (InputError, MissingExtraError) as error:
        _fail(with_flags(str(error)))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except MemoryError as error:
        _fail(f"Out of memory. {error}")


def _fail(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(2)

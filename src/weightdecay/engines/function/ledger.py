"""A checkpoint of finished runs, as `runs.json`. A run that raised is left out, and so is tried again."""

import hashlib
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.base.files import PathLike, claimed, read_versioned, whole_file
from weightdecay.engines.function.outcome import Outcome
from weightdecay.results.points import Point

FORMAT, VERSION, MANIFEST = "weightdecay-runs", 1, "runs.json"


def fingerprint(run: Callable[..., Any]) -> str:
    """Of the function's own text, if that can be found. What it calls and reads is beyond us."""
    text = ""
    with suppress(OSError, TypeError):
        text = inspect.getsource(run.func if isinstance(run, partial) else run)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


class Ledger:
    def __init__(self, path: Path | None, steps: int | None, code: str) -> None:
        self._path, self._steps, self._code = path, steps, code
        self._records: dict[
            tuple[int, Point], tuple[dict[str, float], str]
        ] = {}  # by seed, with the code's fingerprint
        self.n_of_other_code = 0
        if path is not None and path.exists():
            self._read(path)

    def _read(self, path: Path) -> None:
        content = read_versioned(path, FORMAT, VERSION, "checkpoint")
        try:
            for run in content["runs"]:
                values = {name: float(value) for name, value in run["values"].items()}
                if "valid_loss" not in values:
                    raise KeyError("valid_loss")
                self._records[int(run["seed"]), Point(float(run["lr"]), float(run["decay"]))] = values, run["code"]
            steps = content["steps"]
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from error
        if steps != self._steps:
            raise InputError(
                f"The checkpoint {path.parent} was made with steps={steps}. Repeat that call, or use another folder."
            )

    def recall(self, seed: int, point: Point) -> Outcome | None:
        if (seed, point) not in self._records:
            return None
        values, code = self._records[seed, point]
        self.n_of_other_code += code != self._code
        return Outcome(values)

    def add(self, seed: int, point: Point, outcome: Outcome) -> None:
        if self._path is None or outcome.error:
            return
        self._records[seed, point] = outcome.values, self._code
        runs = [
            {"seed": seed, **point._asdict(), "values": {k: repr(v) for k, v in values.items()}, "code": code}
            for (seed, point), (values, code) in self._records.items()
        ]
        with whole_file(self._path) as stream:
            stream.write(
                json.dumps({"format": FORMAT, "version": VERSION, "steps": self._steps, "runs": runs}).encode()
            )


@contextmanager
def opened(folder: PathLike | None, steps: int | None, run: Callable[..., Any]) -> Iterator[Ledger]:
    if folder is None:
        yield Ledger(None, steps, "")
        return
    with claimed(folder) as path:
        yield Ledger(path / MANIFEST, steps, fingerprint(run))

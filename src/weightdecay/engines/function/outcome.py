"""One call of the user's function, and what came of it."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.text import listing
from weightdecay.results.points import Point


@dataclass(frozen=True)
class Outcome:
    values: dict[str, float] = field(default_factory=dict)  # with "valid_loss", unless there is an error
    error: str | None = None


def call(run: Callable[..., Any], point: Point, seed: int, raised: list[Exception]) -> Outcome:
    """The first exception goes into `raised`."""
    try:
        answer = run(decay=point.decay, lr=point.lr, seed=seed)
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they hold the model, which may fill the card
        if not raised:
            error.add_note(f"It came from run(decay={point.decay:g}, lr={point.lr:g}, seed={seed}).")
            raised.append(error)
        return Outcome(error=f"{type(error).__name__}: {error}")
    return Outcome(_values(answer))


def _values(answer: Any) -> dict[str, float]:
    """Entries that are not single numbers are left out."""
    named = answer if isinstance(answer, Mapping) else {"valid_loss": answer}
    values = {str(name): number for name, value in named.items() if (number := _number(value)) is not None}
    if "valid_loss" in values:
        return values
    what = f"the keys {listing([*named])}. To seek the highest accuracy, give 1 - accuracy as the loss"
    if "valid_loss" in named:
        shape = tuple(getattr(named["valid_loss"], "shape", ()))
        what = f"a {type(named['valid_loss']).__name__}" + (f" of shape {shape}" if shape else "")
    raise InputError(f'run must return the held-out loss as one number, or a dict with it as "valid_loss", not {what}.')


def _number(value: Any) -> float | None:
    if not isinstance(value, str | bytes):
        with suppress(TypeError, ValueError, RuntimeError):  # whatever each library's arrays raise
            return float(value.item() if hasattr(value, "item") else value)
    return None


def table(outcomes: list[list[Outcome]], name: str) -> np.ndarray:
    """(repeats, points), with NaN where a run did not give it."""
    return np.array([[outcome.values.get(name, np.nan) for outcome in repeat] for repeat in outcomes])

"""Models of growing freedom, compared on the same held-out rows."""

from dataclasses import dataclass

TERMS = ("linear", "curves", "pairs", "auto")


@dataclass(frozen=True)
class Rung:
    name: str
    loss: float  # held out, at its best strength
    over: int | None = None  # the rung that it is compared with
    gain_se: float | None = None  # of the paired difference in the loss


@dataclass(frozen=True)
class Ladder:
    rungs: list[Rung]
    chosen: int

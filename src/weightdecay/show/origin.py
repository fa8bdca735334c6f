"""What a sweep on a table knows beyond the numbers, for the terminal and the report."""

from collections.abc import Sequence
from dataclasses import dataclass

from weightdecay.results.effects import Effects
from weightdecay.results.ladder import Ladder
from weightdecay.results.parts import Scores


@dataclass(frozen=True, eq=False)
class Origin:
    name: str
    n_rows: int
    summary: list[str]  # what was read, filled and left out, in sentences
    treatments: list[tuple[str, str]]  # each column, and what was done to it
    level_rows: dict[str, int]  # for a feature that stands for a level, the rows that have it
    answers: frozenset[str]  # the features that are true or false
    left_out: dict[str, str]  # each column that was not used, and why
    command: str
    targets: tuple[str, ...]
    test: Scores | None = None  # of the chosen model alone, on rows that had no part in any choice
    ladder: Ladder | None = None
    effects: Sequence[Effects] = ()  # of a model with terms

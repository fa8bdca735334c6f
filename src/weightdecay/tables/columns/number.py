"""Columns of numbers, and of true and false."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from weightdecay.base.text import figure
from weightdecay.tables.cells.numbers import DURATION, PERCENT, SHORT_DURATION
from weightdecay.tables.cells.words import TRUTH
from weightdecay.tables.columns.column import Amount, by_row
from weightdecay.tables.read.block import Block

_TIMES = (DURATION, SHORT_DURATION)


@dataclass(frozen=True, kw_only=True)
class Number(Amount):
    type: Literal["number"] = "number"
    lenient: bool = False  # cells that aren't numbers count as empty
    unit: str = ""  # that the training cells had: %, a currency, or a form of duration

    def read(self, block: Block) -> np.ndarray:
        if self.name in block.dates:
            raise block.error(0, self.name, "holds dates, where numbers are needed.")
        if self.name in block.places:
            return block.column(self.name)
        text = block.texts[self.name]
        values = text.lexicon.numbers.with_mark(block.decimals.get(self.name, "."))
        return values[text.codes] if self.lenient else by_row(block, self.name, text, values, "is not a number.")

    @property
    def is_duration(self) -> bool:
        return self.unit in _TIMES

    def clash(self, unit: str, low: float, high: float) -> str | None:
        """Why later cells with `unit`, from `low` to `high`, can't be taken as the training cells were."""
        if unit == self.unit or self.range is None:
            return None

        def fits(factor: float, bounds: tuple[float, float]) -> bool:
            return bounds[0] <= low * factor and high * factor <= bounds[1]

        if self.is_duration and unit in ("", *_TIMES):  # a workbook turns 9:30 into 09:30:00, or into seconds
            return None if fits(1, self.range) else f"is not written as {self.unit}, unlike the training cells"
        if unit and self.unit:
            return f"is in {unit}, and the model was trained on {self.unit}"
        if unit == PERCENT and fits(100, self.near):
            return "has a % sign, unlike the training cells, which may make it 100 times too small"
        if self.unit == PERCENT and fits(0.01, self.near) and not fits(1, self.near):
            return "has no % sign, unlike the training cells, which makes it 100 times too large"
        return None

    def describe(self, n_empty: int) -> str:
        assert self.range is not None
        kind = "duration in seconds" if self.is_duration else "number"
        return f"{kind}, from {figure(self.range[0])} to {figure(self.range[1])}{self._fill_note(n_empty)}"


@dataclass(frozen=True, kw_only=True)
class Boolean(Amount):
    type: Literal["boolean"] = "boolean"
    ticked: bool = False  # training had one answer and blanks, so a blank is the other answer, and not a gap

    def read(self, block: Block) -> np.ndarray:
        if self.name in block.texts:
            text = block.texts[self.name]
            truth = np.array([TRUTH.get(word.lower(), np.nan) for word in text.lexicon.words])
            either = np.where(np.isnan(truth), text.lexicon.numbers.with_mark("."), truth)
            values = by_row(block, self.name, text, either, "is not true or false.")
        else:
            values = Number(name=self.name).read(block)
        return np.where(np.isnan(values), self.fill, values) if self.ticked else values

    def with_facts(self, mean: float, low: float, high: float) -> Self:
        return super().with_facts(self.fill if self.ticked else mean, 0, 1)

    def describe(self, n_empty: int) -> str:
        blanks = f"; an empty cell is {self.fill:g}" if self.ticked else self._fill_note(n_empty)
        return f"true or false, as 1 or 0{blanks}"

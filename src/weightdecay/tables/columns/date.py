"""Columns of dates and times."""

from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from weightdecay.tables.cells.dates import DATE_ORDERS, FIRST_YEAR, as_date
from weightdecay.tables.columns.column import Amount, by_row
from weightdecay.tables.read.block import Block, Text


@dataclass(frozen=True, kw_only=True)
class Date(Amount):
    """Days since 1970."""

    type: Literal["date"] = "date"
    date_order: Literal["dmy", "mdy", "ymd"] | None = None  # None if every order gives the same dates
    first_year: int = FIRST_YEAR

    def __post_init__(self) -> None:
        if not 1000 <= self.first_year <= 2900:
            raise ValueError("first_year is not a year")

    def read(self, block: Block) -> np.ndarray:
        if self.name in block.dates:
            return block.column(self.name)
        text = block.texts.get(self.name) or Text.of(pd.Series(block.column(self.name)))  # 20141013 is a number too
        days = text.lexicon.days(self.first_year)[self.date_order or DATE_ORDERS[0]]
        order = f" in the order {self.date_order}; see `date_order=`." if self.date_order else "."
        return by_row(block, self.name, text, days, f"is not a date{order}")

    def read_as(self, other: Self) -> Self:
        return replace(other, fill=self.fill, range=self.range)

    @property
    def span(self) -> str:
        assert self.range is not None
        return f"{as_date(self.range[0])} to {as_date(self.range[1])}"

    def describe(self, n_empty: int) -> str:
        return f"date, from {self.span}, as days since 1970{self._fill_note(n_empty)}"

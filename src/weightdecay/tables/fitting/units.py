"""What is held out as one: a row, or a row with its copies. Units are numbered by their content, not their place."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from weightdecay.base.checks import one_of
from weightdecay.base.text import counted
from weightdecay.data.arrays import ceil_divide
from weightdecay.data.copies import Fingerprints, are_copies, fingerprints, multipliers, n_repeats
from weightdecay.data.source import Chunk
from weightdecay.tables.fitting.prepare import Prepared, Reader
from weightdecay.tables.read.block import Block

MAX_SEARCHED_ROWS = 10_000_000
_FEATURE_SHIFT = np.uint64(20)
COPIES = ("together", "apart")


def _listed_prints(reader: Reader, block: Block) -> list[Fingerprints]:
    return [reader.fingerprints(block)]


@dataclass(eq=False)
class Units:
    prepared: Prepared
    given: str | None  # what the user has said of repeated rows

    def __post_init__(self) -> None:
        if self.given is not None:
            one_of("`copies=`", self.given, COPIES)

    @property
    def are_known(self) -> bool:
        """Past the limit, a copy has too little leverage to be worth the memory."""
        return self.prepared.n_rows <= MAX_SEARCHED_ROWS or self.given == "together"

    @cached_property
    def prints(self) -> Fingerprints:
        return Fingerprints.joined(self.prepared.total(partial(_listed_prints, self.prepared.reader)))

    @cached_property
    def n_repeats(self) -> int:
        return n_repeats(self.prints.rows) if self.are_known else 0

    @cached_property
    def has_copies(self) -> bool:
        return self.n_repeats > 0 and self.judge(self.prints)

    def judge(self, prints: Fingerprints) -> bool:
        """Whether the repeats are copies, among rows that begin with the table's."""
        if self.given:
            return self.given == "together"
        prepared = self.prepared
        n_columns = len(prepared.reader.features.columns)
        return are_copies(prints, n_columns, lambda rows: prepared.values_at(rows[rows < prepared.n_rows]))

    @cached_property
    def of_rows(self) -> np.ndarray:
        """Each row's unit, counted from 0. Rows that are equal by chance can stand in for each other."""
        if not self.are_known:
            return np.arange(self.prepared.n_rows)
        # The targets lead, so that two runs with different features still share their folds.
        keys = self.prints.y + (self.prints.x >> _FEATURE_SHIFT)
        if self.n_repeats and not self.has_copies and (weights := self._weights) is not None:
            keys += fingerprints(weights[:, None], multipliers(1, 2)) >> _FEATURE_SHIFT
        order = keys.argsort()
        units = np.empty(len(keys), np.int32 if len(keys) < 2**31 else np.int64)
        if self.has_copies:
            keys.sort()
            units[order] = np.concatenate([[False], keys[1:] != keys[:-1]]).cumsum(dtype=units.dtype)
        else:
            units[order] = np.arange(len(keys), dtype=units.dtype)
        return units

    @cached_property
    def _weights(self) -> np.ndarray | None:
        return self.prepared.column(self.prepared.reader.weights) if self.prepared.reader.has_weights else None

    def first_rows(self) -> np.ndarray:
        """Of each unit."""
        first = np.empty(int(self.of_rows.max()) + 1, np.intp)
        first[self.of_rows[::-1]] = np.arange(len(self.of_rows))[::-1]
        return first

    def sample(self, size: int) -> Chunk:
        """About `size` rows of a weight above 0, which are picked and ordered by their content."""
        n_rows = self.prepared.n_rows
        stride = ceil_divide(n_rows, size)
        numbers = np.flatnonzero(self.of_rows % stride == 0) if self.are_known else np.arange(0, n_rows, stride)
        if len(numbers) > 4 * size:  # some row has very many copies
            numbers = np.sort(self.first_rows()[::stride])
        rows = self.prepared.rows_at(numbers)
        own_prints = self.prepared.reader.features.fingerprints(rows.X, stream=0)
        order = np.lexsort((own_prints, self.of_rows[numbers])) if self.are_known else np.arange(len(rows))
        return rows.take(order if rows.weights is None else order[rows.weights[order] > 0])

    def merged_weights(self) -> np.ndarray | None:
        """One row with the weight of all its copies gives the same fit, and leave-one-out then leaves them all out."""
        if not self.has_copies:
            return None
        weights = np.zeros(self.prepared.n_rows)
        weights[self.first_rows()] = np.bincount(self.of_rows, self._weights)
        return weights

    def notices(self) -> list[str]:
        if not self.are_known:
            return [f"Did not search over {MAX_SEARCHED_ROWS:,} rows for copies, which matter little there (--copies)."]
        if not self.n_repeats:
            return []
        found = f"Found {counted(self.n_repeats, 'repeated row')}"
        if self.has_copies:
            return [f"{found}. Copies of a row are held out together (--copies)."]
        reason = "" if self.given else ", which chance can explain"
        return [f"{found}{reason}. Each counts as a row of its own (--copies)."]

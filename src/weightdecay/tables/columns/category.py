"""Columns of levels."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from weightdecay.tables.cells.words import is_missing, is_surely_missing, level_key
from weightdecay.tables.columns.column import Column
from weightdecay.tables.read.block import Block


@dataclass(frozen=True, kw_only=True)
class Category(Column):
    """A value is the index of a level. An unseen level is the average of the known ones, as a gap is their mean."""

    type: Literal["category"] = "category"
    levels: tuple[str, ...]
    counts: tuple[int, ...]  # of each level's training rows

    def __post_init__(self) -> None:
        if not 0 < len(self.levels) == len(set(self.levels)) == len(self.counts):
            raise ValueError("levels must be different, and each must have a count")
        if not 1 <= min(self.counts) <= max(self.counts) < 2**53:
            raise ValueError("counts must be 1 or more")

    @property
    def first_encoded(self) -> int:
        """Of two levels, only the second gets a feature."""
        return 1 if len(self.levels) == 2 else 0

    @property
    def features(self) -> list[str]:
        return [f"{self.name}={level or '(empty)'}" for level in self.levels[self.first_encoded :]]

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], ...]:
        """As written, by key and in any case. A spelling that two levels share finds neither."""
        lookups = []
        for form in (str, level_key, str.casefold):
            forms = list(map(form, self.levels))
            counts = Counter(forms)
            lookups.append({spelling: index for index, spelling in enumerate(forms) if counts[spelling] == 1})
        return tuple(lookups)

    def _level_of(self, word: str) -> float:
        exact, by_key, any_case = self._lookups
        if word in exact:
            return exact[word]
        found = by_key.get(level_key(word), any_case.get(word.casefold()))
        if found is None and is_missing(word) and word.lower() != "nd":  # another spelling of nothing
            found = next((index for index, level in enumerate(self.levels) if is_surely_missing(level)), None)
        return np.nan if found is None else found

    def read(self, block: Block) -> np.ndarray:
        text = block.texts[self.name]
        return np.array([self._level_of(word) for word in text.lexicon.words], np.float64)[text.codes]

    @property
    def _shares(self) -> np.ndarray:
        return (np.array(self.counts) / sum(self.counts))[self.first_encoded :]

    def expand(self, values: np.ndarray, out: np.ndarray) -> None:
        rows = np.flatnonzero(values >= self.first_encoded)
        out[rows, values[rows].astype(np.intp) - self.first_encoded] = 1
        out[np.isnan(values)] = self._shares

    def effect(self, values: np.ndarray, coef: np.ndarray) -> np.ndarray:
        by_level = np.vstack([np.zeros((self.first_encoded, len(coef))), coef.T, coef @ self._shares])
        return by_level[np.where(np.isnan(values), len(self.levels), values).astype(np.intp)]

    def learnt_from(self, values: np.ndarray) -> Self:
        counts = np.bincount(values.astype(np.intp), minlength=len(self.levels))
        seen = np.flatnonzero(counts)
        return replace(self, levels=tuple(self.levels[index] for index in seen), counts=tuple(counts[seen].tolist()))

    def describe(self, n_empty: int) -> str:
        if len(self.levels) == 2:
            return f"category: 1 for {self.levels[1] or '(empty)'}, 0 for {self.levels[0] or '(empty)'}"
        return f"category: {len(self.levels):,} levels, a feature each"

"""The parts that the user has given to columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.tables.cells.lexicon import Lexicon
from weightdecay.tables.cells.words import is_label
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.options import as_list
from weightdecay.tables.read.table import Table

_COMPATIBLE = [
    {"target", "numeric"},
    {"target", "categorical"},
    {"target", "verbatim"},
    {"weight", "numeric"},
    {"exposure", "numeric"},
    {"time", "numeric"},
    {"time", "drop"},
    {"categorical", "verbatim"},
]


@dataclass(frozen=True)
class Roles:
    targets: tuple[str, ...] = ()
    weight: str | None = None
    groups: tuple[str, ...] = ()
    time: str | None = None
    dropped: frozenset[str] = frozenset()
    categorical: frozenset[str] = frozenset()
    numeric: frozenset[str] = frozenset()
    verbatim: frozenset[str] = frozenset()
    exposure: str | None = None
    has_labels: bool = False  # the target is text, in which a word such as None names a class

    @staticmethod
    def of(table: Table, **given: Any) -> Roles:
        """From each option's columns, under the table's own names."""
        found = {option: list(dict.fromkeys(table.find(as_list(names)))) for option, names in given.items()}
        if not found["target"]:
            raise InputError("Name the column to predict with `target=`.")
        options_of: dict[str, list[str]] = {}
        for option, names in found.items():
            if option in ("weight", "time", "exposure") and len(names) > 1:
                raise InputError(f"`{option}=` takes one column, not {len(names)}.")
            for name in names:
                for earlier in options_of.setdefault(name, []):
                    if {earlier, option} not in _COMPATIBLE:
                        raise InputError(f"Column {name!r} is given to both `{earlier}=` and `{option}=`.")
                options_of[name].append(option)
        weight, time, exposure = (next(iter(found.get(each, [])), None) for each in ("weight", "time", "exposure"))
        dropped, categorical, numeric, verbatim = (
            frozenset(found[option]) for option in ("drop", "categorical", "numeric", "verbatim")
        )
        groups = tuple(found.get("group", ()))
        return Roles(tuple(found["target"]), weight, groups, time, dropped, categorical, numeric, verbatim, exposure)

    @property
    def beside_targets(self) -> list[str]:
        """The other columns that each row must have a number in."""
        return [name for name in (self.weight, self.exposure) if name]

    def parts(self) -> dict[str, str]:
        """The columns that are not features, and what they are instead."""
        parts = dict.fromkeys(self.dropped, "dropped") | dict.fromkeys(self.groups, "the groups for folds")
        parts |= {self.weight: "the row weights"} if self.weight else {}
        parts |= {self.exposure: "the exposure"} if self.exposure else {}
        return parts | dict.fromkeys(self.targets, "target")

    def with_targets(self, block: Block) -> Block:
        """The rows that have every target."""
        usable = np.ones(len(block), np.bool_)
        for name in self.targets:
            if name in block.places:
                usable &= ~np.isnan(block.column(name))
            else:
                text = block.texts[name]
                usable &= self._is_filled(name, text.lexicon)[text.codes]
        return block.take(usable)

    def _is_filled(self, name: str, lexicon: Lexicon) -> np.ndarray:
        if name in self.numeric:
            return lexicon.numbers.readable
        if self.has_labels:
            return np.array([bool(word) if name in self.verbatim else is_label(word) for word in lexicon.words])
        return ~lexicon.missing

"""Spare a large table one reading: fit on the types of its first rows, and survey the others on the way.

The guess only ever saves time. Where the survey proves it wrong, the fit starts again from the true types.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.base.progress import Callback, Progress
from weightdecay.data.source import Chunk, Source, combine
from weightdecay.results.sweep import Sweep
from weightdecay.tables.columns import Column, Encoder, Gaps
from weightdecay.tables.infer import infer
from weightdecay.tables.prepare import Prepared, encode, stream, text_columns
from weightdecay.tables.survey import Roles, Survey, survey
from weightdecay.tables.table import Table

Fit = Callable[[Encoder, Source], Sweep]


class _WrongGuessError(Exception):
    pass


@dataclass(eq=False)
class Guess:
    table: Table
    roles: Roles
    date_order: str | None
    callback: Callback | None
    reading: bool = False
    prepared: Prepared | None = None  # once every row has been surveyed

    def fit(self, fit: Fit, device: Any) -> Sweep | None:
        """None if there is no guess to make, or it was wrong."""
        if self.table.is_small() or self.roles.time or self.roles.group:
            return None
        if (n_rows := self.table.likely_rows()) is None or (encoder := self._first_types()) is None:
            return None

        def parts() -> Iterator[Chunk]:
            return self.prepared.chunks() if self.prepared else self._first_pass(encoder, n_rows)

        try:
            return fit(encoder, stream(parts, n_rows, encoder, self.roles, device, self.callback))
        except _WrongGuessError:
            return None
        except InputError:
            if self.reading:
                raise
            return None  # it came of the guessed types or size, and the true ones may pass

    def _first_types(self) -> Encoder | None:
        table, roles = self.table, self.roles
        with suppress(InputError):
            first = survey(table.first_block(text_columns(roles)), table.names, roles)
            if first.n_rows == first.n_read > 0:
                schema = infer(first, table.names, roles, table.source, self.date_order)
                return None if schema.filled or schema.reread else Encoder(schema.columns)
        return None

    def _first_pass(self, encoder: Encoder, n_rows: int) -> Iterator[Chunk]:
        found: Any = None
        self.reading = True
        start, gaps, holds = 0, Gaps(), True
        for block in self.table.blocks(text_columns(self.roles)):
            own: Survey = survey(block, self.table.names, self.roles)
            found = combine(found, own)
            holds &= own.n_rows == own.n_read and start + own.n_rows <= n_rows
            holds &= encoder.text_names <= block.texts.keys()
            try:
                yield from encode(block, encoder, self.roles, start, gaps) if holds else ()
            except InputError:
                holds = False
            holds &= not (gaps.missing.total() or gaps.unseen.total())
            start += own.n_rows
            if self.callback and not holds:
                self.callback(Progress(found.n_read, 0, stage="Reading"))
        self.prepared = Prepared(self.table, self.roles, self.date_order, callback=self.callback, surveyed=found)
        if not (holds and start == n_rows and _shape(self.prepared.encoder) == _shape(encoder)):
            raise _WrongGuessError


def _shape(encoder: Encoder) -> list[Column]:
    """All that matters to rows without gaps."""
    return [replace(column, fill=0.0, counts=()) for column in encoder.columns]

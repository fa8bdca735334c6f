"""From a table and the user's options to typed columns and encoded rows, here or on a cluster's workers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.base.progress import Callback, Progress
from weightdecay.base.text import counted
from weightdecay.data.arrays import Layout, slices
from weightdecay.data.source import Chunk, Source, StreamSource, combine, total_of
from weightdecay.engines.ridge.fitter import summary_rows
from weightdecay.tables import cells
from weightdecay.tables.block import Block
from weightdecay.tables.columns import Column, Encoder, Gaps
from weightdecay.tables.infer import Schema, infer
from weightdecay.tables.names import find_columns
from weightdecay.tables.survey import Roles, Survey, has_targets, read_targets, survey
from weightdecay.tables.table import Piece, Table
from weightdecay.tables.values import read_days, read_numbers

_CHUNK_CELLS = 2**22
_PIECES_PER_TASK = 64


def as_list(names: Any) -> list[Any]:
    if hasattr(names, "iloc"):
        raise InputError('Name columns of the table, such as target="price"; don\'t pass their values.')
    return [] if names is None else list(names) if np.iterable(names) and not isinstance(names, str) else [names]


def assign_roles(table: Table, **given: Any) -> Roles:
    """Each option's columns under the table's own names. No column may have two parts."""
    found = {option: find_columns(as_list(names), table.names, table.source) for option, names in given.items()}
    if not found["target"]:
        raise InputError("Name the column to predict with --target.")
    owner: dict[str, str] = {}
    for option, names in found.items():
        for name in names:
            if owner.setdefault(name, option) != option and {owner[name], option} != {"target", "numeric"}:
                raise InputError(f"Column {name!r} is given to both --{owner[name]} and --{option}.")
    weight, group, time = (next(iter(found.get(option, [])), None) for option in ("weight", "group", "time"))
    sets = (frozenset(found[option]) for option in ("drop", "categorical", "numeric"))
    return Roles(list(dict.fromkeys(found["target"])), weight, group, time, *sets)


def with_targets(block: Block, roles: Roles) -> tuple[Block, np.ndarray]:
    """The rows that have every target, and those targets."""
    Y = read_targets(block, roles)
    usable = has_targets(Y)
    return block.take(usable), Y[usable]


def _all_filled(block: Block, name: str, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        raise block.error(bad.argmax(), name, problem)


def encode(block: Block, encoder: Encoder, roles: Roles, start: int, gaps: Gaps | None = None) -> Iterator[Chunk]:
    """A block's training rows as features, numbered from `start`, a bounded chunk at a time."""
    block, Y = with_targets(block, roles)
    values, weights = encoder.parse(block, gaps), None
    if roles.weight is not None:
        weights = read_numbers(block, roles.weight)
        _all_filled(block, roles.weight, ~(weights >= 0), "a weight must be a number, 0 or more.")
    width = len(encoder.features)
    for rows in slices(len(block), max(_CHUNK_CELLS // width, summary_rows(width, Y.shape[1]))):
        numbers = range(start + rows.start, start + rows.stop)
        yield Chunk(encoder.expand(values[rows]), Y[rows], None if weights is None else weights[rows], numbers)


def _fold_labels(roles: Roles, time: Column | None, block: Block) -> list[np.ndarray]:
    block, _ = with_targets(block, roles)
    if time is not None:
        moments = (
            read_days(block, time.name, time.date_order) if time.kind == "date" else read_numbers(block, time.name)
        )
        _all_filled(block, time.name, np.isnan(moments), "every row needs a time.")
        return [moments]
    assert roles.group is not None
    text = block.texts[roles.group]
    keys = np.array([cells.level_key(word) for word in text.values], object)[text.codes]
    _all_filled(block, roles.group, keys == "", "every row needs a group.")
    return [keys]


def _encode_pieces(
    pieces: Sequence[tuple[Piece, int]], as_text: frozenset[str], encoder: Encoder, roles: Roles
) -> Iterator[Chunk]:
    for piece, start in pieces:
        yield from encode(piece.read(as_text), encoder, roles, start)


def _on_pieces(work: Callable[[Block], Any], as_text: frozenset[str], pieces: Sequence[Piece]) -> Any:
    return total_of(work(piece.read(as_text)) for piece in pieces)


def _tasks(pieces: list[Any]) -> list[dict[str, Any]]:
    """Enough tasks to keep workers busy, and no more: each sends back a summary."""
    return [{"pieces": pieces[run]} for run in slices(len(pieces), min(len(pieces) // 16, _PIECES_PER_TASK))]


@dataclass(eq=False)
class Prepared:
    """A surveyed table. `held_out` marks, block by block, rows that must not shape the types or the fills."""

    table: Table
    roles: Roles
    date_order: str | None
    on_cluster: bool = False
    callback: Callback | None = None
    held_out: Sequence[np.ndarray] | None = None
    surveyed: Survey | None = None  # if that has been done already

    def __post_init__(self) -> None:
        self.as_text = text_columns(self.roles)
        while True:
            self.survey: Survey = self.surveyed or self._survey()
            self.schema: Schema = infer(self.survey, self.table.names, self.roles, self.table.source, self.date_order)
            if not self.schema.reread:
                break
            self.as_text, self.surveyed = self.as_text | self.schema.reread, None
        self.encoder = Encoder(self.schema.columns)

    def blocks(self) -> Iterator[Block]:
        return self.table.blocks(self.as_text)

    def first_block(self) -> Block:
        return self.table.first_block(self.as_text)

    def chunks(self) -> Iterator[Chunk]:
        for block, start in zip(self.blocks(), self._starts(), strict=False):
            yield from encode(block, self.encoder, self.roles, start)

    def source(self, device: Any) -> Source:
        if not self.on_cluster:
            return stream(self.chunks, self.survey.n_rows, self.encoder, self.roles, device, self.callback)
        from weightdecay.data.cluster import ClusterSource

        pieces = list(zip(self.table.pieces(for_workers=True), self._starts(), strict=False))
        read = partial(_encode_pieces, as_text=self.as_text, encoder=self.encoder, roles=self.roles)
        about = _about(self.survey.n_rows, self.encoder, self.roles, device)
        return ClusterSource(read=read, parts=_tasks(pieces), **about)

    def _starts(self) -> list[int]:
        return np.cumsum([0, *self.survey.block_rows]).tolist()

    def fold_labels(self) -> np.ndarray | None:
        """Each training row's time or group, if there is one."""
        if self.roles.time is None and self.roles.group is None:
            return None
        return np.concatenate(self._over_blocks(partial(_fold_labels, self.roles, self.schema.time_order)))

    def _survey(self) -> Survey:
        work = partial(survey, names=self.table.names, roles=self.roles)
        if self.held_out is None:
            found = self._over_blocks(work)
        else:
            found = total_of(
                work(block, allowed=~rows) for block, rows in zip(self.blocks(), self.held_out, strict=True)
            )
        require_rows(self.table, self.roles, *((found.n_read, found.n_rows) if found else (0, 0)))
        return found

    def _over_blocks(self, work: Callable[[Block], Any]) -> Any:
        if self.on_cluster:
            from weightdecay.data.cluster import add_up_on_workers

            tasks = _tasks(list(self.table.pieces(for_workers=True)))
            return add_up_on_workers(partial(_on_pieces, work, self.as_text), tasks)
        total, rows = None, 0
        for block in self.blocks():
            total, rows = combine(total, work(block)), rows + len(block)
            if self.callback:
                self.callback(Progress(rows, 0, stage="Reading"))
        return total


def layout_of(encoder: Encoder, roles: Roles) -> Layout:
    return Layout(tuple(encoder.features), tuple(roles.targets), flat_target=False)


def _about(n_rows: int, encoder: Encoder, roles: Roles, device: Any) -> dict[str, Any]:
    sizes = {"n_rows": n_rows, "n_features": len(encoder.features), "n_targets": len(roles.targets)}
    return sizes | {"layout": layout_of(encoder, roles), "device": device}


def stream(
    parts: Callable[[], Iterable[Chunk]],
    n_rows: int,
    encoder: Encoder,
    roles: Roles,
    device: Any,
    callback: Callback | None,
) -> Source:
    return StreamSource(parts=parts, callback=staged(callback, "Fitting"), **_about(n_rows, encoder, roles, device))


def text_columns(roles: Roles) -> frozenset[str]:
    return roles.categorical | set(as_list(roles.group))


def require_rows(table: Table, roles: Roles, n_read: int, n_usable: int, least: int = 2) -> None:
    if n_read == 0:
        raise InputError(f"{table.source} has no rows under its header.")
    if n_usable < least:
        targets = " and ".join(map(repr, roles.targets[:5]))
        raise InputError(
            f"{table.source} needs at least {counted(least, 'row')} with a value for {targets}, and has {n_usable}."
        )


def staged(callback: Callback | None, stage: str) -> Callback | None:
    return callback and (lambda progress: callback(replace(progress, stage=stage)))

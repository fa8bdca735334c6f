"""A typed table as rows for an engine, here or on a cluster's workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from weightdecay.base.devices import Array
from weightdecay.base.errors import InputError
from weightdecay.base.progress import Callback
from weightdecay.data.arrays import Layout, slices
from weightdecay.data.copies import Fingerprints, fingerprints, multipliers
from weightdecay.data.source import Chunk, Source, StreamSource, join
from weightdecay.engines.ridge.summaries import summary_rows
from weightdecay.families.family import Family
from weightdecay.families.known import family_named
from weightdecay.families.tweedie import LogLink, Poisson
from weightdecay.tables.columns.classes import Classes
from weightdecay.tables.columns.encoder import Encoder
from weightdecay.tables.columns.number import Number
from weightdecay.tables.inference.roles import Roles
from weightdecay.tables.inference.schema import Schema, infer, total_of_usable
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.options import ReadOptions, as_list
from weightdecay.tables.read.table import Table, blocks_of

_CHUNK_CELLS, _GATHERED_CELLS = 2**22, 3 * 2**19


@dataclass(frozen=True, eq=False)
class Reader:
    """What a worker needs to turn blocks into rows. Its methods take the rows that have every target."""

    roles: Roles
    features: Encoder
    targets: Encoder
    weight: Number | None
    exposure: Number | None
    family: Family
    starts: np.ndarray  # the number of each block's first such row
    as_values: bool = False  # chunks hold a value for each column, with NaN for a gap, in place of features

    def outcomes(self, block: Block) -> np.ndarray:
        """A chunk's Y: the targets, and then the logarithm of the exposure."""
        Y = self.targets.values(block)
        if isinstance(self.family, LogLink):
            is_bad = self.family.is_impossible(Y[:, 0])
            Y = self._usable(block, Y[:, 0], is_bad, self.targets.names[0], self.family.demand)[:, None]
        return Y if self.exposure is None else np.column_stack([Y, self._log_exposure(block)])

    def _log_exposure(self, block: Block) -> np.ndarray:
        assert self.exposure is not None
        exposure = self.exposure.read(block)
        is_bad = ~((exposure > 0) & np.isfinite(exposure))
        demand = "an exposure must be a number above 0. Rows that were never at risk tell nothing: drop them all."
        return np.log(self._usable(block, exposure, is_bad, self.exposure.name, demand))

    def _usable(self, block: Block, values: np.ndarray, is_bad: np.ndarray, column: str, demand: str) -> np.ndarray:
        """A row of weight 0 is not fitted, so any value will do there."""
        if not is_bad.any():
            return values
        weights = self._given_weights(block)
        block.refuse(is_bad if weights is None else is_bad & (weights > 0), column, demand)
        return np.where(is_bad, 1.0, values)

    @property
    def has_weights(self) -> bool:
        return self.weight is not None or (self.exposure is not None and not isinstance(self.family, Poisson))

    def weights(self, block: Block) -> np.ndarray | None:
        weights = self._given_weights(block)
        if self.has_weights and self.exposure is not None and isinstance(self.family, LogLink):
            return self.family.weights_with(self._log_exposure(block), weights)
        return weights

    def _given_weights(self, block: Block) -> np.ndarray | None:
        if self.weight is None:
            return None
        weights = self.weight.read(block)
        block.refuse(
            ~((weights >= 0) & np.isfinite(weights)), self.weight.name, "a weight must be a number, 0 or more."
        )
        return weights

    @cached_property
    def identifying(self) -> Encoder:
        """The features by which rows count as the same. A copy may have been given another time."""
        others = [column for column in self.features.columns if column.name != self.roles.time]
        return Encoder(others) if others and self.roles.time else self.features

    def fingerprints(self, block: Block) -> Fingerprints:
        x = self.identifying.fingerprints(self.identifying.values(block), stream=0)
        if self.exposure is not None:
            x += fingerprints(self.exposure.read(block)[:, None], multipliers(1, 3))
        return Fingerprints(x, self.targets.fingerprints(self.targets.values(block), stream=1))

    def _among(self, numbers: np.ndarray, block: Block) -> Block:
        own = numbers[slice(*numbers.searchsorted(self.starts[block.index : block.index + 2]))]
        return block if len(own) == len(block) else block.take(own - self.starts[block.index])

    def values_at(self, numbers: np.ndarray, block: Block) -> list[np.ndarray]:
        return [self.identifying.filled(self.identifying.values(self._among(numbers, block)))]

    def rows_at(self, numbers: np.ndarray, block: Block) -> tuple[list[Any], ...]:
        own = self._among(numbers, block)
        return [self.features.values(own)], [self.outcomes(own)], [self.weights(own)]

    @property
    def width(self) -> int:
        return len(self.features.columns if self.as_values else self.features.features)

    @property
    def filled(self) -> int | None:
        """The cells in a row, if chunks are sparse."""
        return len(self.features.columns) if self.features.is_sparse and not self.as_values else None

    def _matrix(self, values: np.ndarray, weights: np.ndarray | None) -> Array:
        if self.as_values:  # a source refuses NaN in the rows that it drops
            return values if weights is None else np.where(weights[:, None] > 0, values, 0)
        return self.features.expand(values) if self.filled is None else self.features.sparse(values)

    def chunks(self, block: Block, weights: np.ndarray | None = None) -> Iterator[Chunk]:
        """A bounded chunk at a time. `weights` take the place of the block's own."""
        values, Y, start = self.features.values(block), self.outcomes(block), int(self.starts[block.index])
        weights = self.weights(block) if weights is None else weights
        least = 1 if self.as_values else summary_rows(self.width, Y.shape[1])
        for rows in slices(len(block), max(_CHUNK_CELLS // (self.filled or self.width), least)):
            own, numbers = None if weights is None else weights[rows], range(start + rows.start, start + rows.stop)
            yield Chunk(self._matrix(values[rows], own), Y[rows], own, numbers)


@dataclass(frozen=True, eq=False)
class Prepared:
    table: Table
    roles: Roles
    schema: Schema
    reader: Reader

    @staticmethod
    def of(
        data: Any, columns: dict[str, Any], options: ReadOptions, family: str, power: float | None, **how: Any
    ) -> Prepared:
        """`columns` maps each option that gives columns a part to their names, and `how` goes to `Table`."""
        table = Table(data, [str(name) for name in as_list(columns["target"])], options, **how)
        with table.advising():
            roles = Roles.of(table, **columns)
            if family not in ("auto", "gaussian") and len(roles.targets) > 1:
                raise InputError(f"`family={family!r}` takes one target, not {len(roles.targets)}.")
            schema = infer(table, roles, family)
        target = schema.targets.columns[0]
        chosen = family_named(schema.family, target.labels if isinstance(target, Classes) else None, power)
        starts = np.cumsum([0, *schema.survey.block_rows])
        reader = Reader(schema.roles, schema.features, schema.targets, schema.weight, schema.exposure, chosen, starts)
        return Prepared(table, schema.roles, schema, reader)

    @property
    def n_rows(self) -> int:
        return self.schema.survey.n_rows

    def total(self, work: Callable[[Block], Any]) -> Any:
        """Over the rows that have every target."""
        return total_of_usable(self.table, self.roles, work)

    def column(self, work: Callable[[Block], Any]) -> np.ndarray:
        """Something for each row, in memory."""
        return np.concatenate(self.total(partial(_listed, work)))

    def values_at(self, numbers: np.ndarray) -> np.ndarray:
        return np.concatenate(self.total(partial(self.reader.values_at, numbers)))

    def rows_at(self, numbers: np.ndarray) -> Chunk:
        """The values, outcomes and weights of ascending rows."""
        values, Y, weights = self.total(partial(self.reader.rows_at, numbers))
        joined = None if weights[0] is None else np.concatenate(weights)
        return Chunk(np.concatenate(values), np.concatenate(Y), joined, numbers)

    def source(
        self, device: Any, callback: Callback | None, weights: np.ndarray | None = None, as_values: bool = False
    ) -> Source:
        """`weights` take the place of the table's own."""
        reader, layout = replace(self.reader, as_values=as_values), layout_of(self.reader.features, self.roles)
        sizes: dict[str, Any] = {
            "n_rows": self.n_rows,
            "n_features": reader.width,
            "filled": reader.filled,
            "n_targets": len(self.roles.targets) + (reader.exposure is not None),
        }
        if not self.table.on_cluster:

            def parts() -> Iterator[Chunk]:
                return _chunks(reader, self.table.blocks(), weights, 0)

            return StreamSource(
                parts=parts, layout=layout, device=device, callback=staged(callback, "Fitting"), **sizes
            )
        from weightdecay.data.cluster import ClusterSource

        tasks = []
        for blocks, task in self.table.tasks():
            start, stop = reader.starts[[blocks.start, blocks.stop]]
            tasks.append(task | {"weights": None if weights is None else weights[start:stop], "first": start})
        return ClusterSource(
            read=partial(_chunks_on_worker, reader), parts=tasks, layout=layout, device=device, **sizes
        )


def _listed(work: Callable[[Block], Any], block: Block) -> list[Any]:
    return [work(block)]


def _chunks(reader: Reader, blocks: Iterator[Block], weights: np.ndarray | None, first: int) -> Iterator[Chunk]:
    """`weights` start at row `first`."""
    chunks = _chunks_by_block(reader, blocks, weights, first)
    return _gathered(chunks, _GATHERED_CELLS // reader.width) if reader.as_values else chunks


def _gathered(chunks: Iterator[Chunk], least_rows: int) -> Iterator[Chunk]:
    """The moments of terms cost much for each chunk, however few rows it has."""
    for first in chunks:
        held = [first]
        while sum(map(len, held)) < least_rows and (more := next(chunks, None)) is not None:
            held.append(more)
        yield replace(join(held), index=range(first.index[0], held[-1].index[-1] + 1))


def _chunks_by_block(
    reader: Reader, blocks: Iterator[Block], weights: np.ndarray | None, first: int
) -> Iterator[Chunk]:
    for block in map(reader.roles.with_targets, blocks):
        start, stop = reader.starts[block.index : block.index + 2] - first
        if len(block):
            yield from reader.chunks(block, None if weights is None else weights[start:stop])


def _chunks_on_worker(reader: Reader, weights: np.ndarray | None, first: int, **task: Any) -> Iterator[Chunk]:
    return _chunks(reader, blocks_of(**task), weights, first)


def layout_of(encoder: Encoder, roles: Roles) -> Layout:
    return Layout(tuple(encoder.features), roles.targets, flat_target=False)


def staged(callback: Callback | None, stage: str) -> Callback | None:
    if callback is None:
        return None
    return lambda progress: callback(replace(progress, stage=stage))

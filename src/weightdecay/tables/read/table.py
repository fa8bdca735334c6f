"""A table from a file, a folder or a DataFrame, as blocks that any work can be added up over."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from weightdecay.base.errors import InputError
from weightdecay.base.machine import reuse_freed_memory
from weightdecay.base.progress import Callback, Progress
from weightdecay.base.text import counted, listing
from weightdecay.base.threads import ahead_in_threads, thread_count
from weightdecay.data.arrays import slices
from weightdecay.data.source import combine, total_of
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.extra_rows import Ledger
from weightdecay.tables.read.formats.files import open_table
from weightdecay.tables.read.formats.source import Piece
from weightdecay.tables.read.marks import Evidence, Judge, Marks
from weightdecay.tables.read.missing import emptied
from weightdecay.tables.read.names import find_columns, name_key
from weightdecay.tables.read.options import ReadOptions
from weightdecay.tables.read.shelf import Shelf

PIECE_CELLS = 2**21
_MOST_READERS = 4  # each holds a piece
_PIECES_PER_TASK = 64
_GROWTH = 4  # from bytes on disk to bytes in memory, at most: a digit and its separator become a float

Work = Callable[[Block], Any]


@dataclass(frozen=True)
class _Reading:
    """One piece, and all that is needed to read it anywhere."""

    piece: Piece
    index: int
    as_text: frozenset[str]
    skipped: Collection[int]
    ours: dict[str, str] | None  # the table's names for those of a file that spells them otherwise

    def __call__(self) -> Block:
        as_text = [theirs for theirs, name in self.ours.items() if name in self.as_text] if self.ours else self.as_text
        block = replace(self.piece.read(as_text, self.skipped), index=self.index)
        return block.renamed(self.ours) if self.ours else block


@dataclass(frozen=True)
class _Finish:
    """What has been settled about the cells, applied to each block as it is handed out."""

    decimals: dict[str, dict[str, str]] = field(default_factory=dict)
    missing: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __call__(self, block: Block) -> Block:
        block = replace(block, decimals=self.decimals.get(block.source, {}))
        return emptied(block, self.missing) if self.missing else block


@dataclass(frozen=True)
class _ByFile:
    facts: dict[str, Any]

    def __add__(self, other: _ByFile) -> _ByFile:
        return _ByFile(self.facts | {file: combine(self.facts.get(file), new) for file, new in other.facts.items()})


class Table:
    """`wanted` are columns that the caller expects. `survey` must come before any other pass."""

    def __init__(
        self,
        data: Any,
        wanted: Sequence[str],
        options: ReadOptions,
        *,
        test: Any = None,
        on_cluster: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self._opened = opened = open_table(data, wanted, options, test)
        self.source, self.name, self.options, self.on_cluster = opened.source, opened.name, options, on_cluster
        self.names = opened.files[0].names
        for file in opened.files[1:]:
            find_columns(self.names, file.names, file.source)
            find_columns(file.names, self.names, opened.files[0].source)
        self.marks = Marks({}, ".", [])
        self.extra_rows: dict[str, dict[int, str]] | None = {} if options.all_rows else None
        self._callback, self._finish, self._as_text = callback, _Finish(), frozenset[str]()
        self._shelf: Shelf | None = None
        self._on_workers: list[Any] | None = None
        self.set_missing(options.missing)

    def find(self, wanted: Sequence[Any]) -> list[str]:
        """The table's own names. Under a header of several rows, one row's name will do if no other column has it."""
        header = self._opened.files[0].header
        if header and len(self.options.header_row) > 1:
            owners = [
                (name_key(part), name) for parts, name in zip(header.parts, self.names, strict=True) for part in parts
            ]
            counts = Counter(key for key, _ in owners)
            aliases = {key: name for key, name in owners if counts[key] == 1}
            wanted = [name if name in self.names else aliases.get(name_key(str(name)), name) for name in wanted]
        return find_columns(wanted, self.names, self.source)

    @property
    def missing(self) -> dict[str, tuple[str, ...]]:
        return self._finish.missing

    def set_missing(self, pairs: Iterable[tuple[str | None, str]]) -> None:
        missing = dict(self.missing)
        for column, value in pairs:
            for name in self.names if column is None else [column] if column in missing else self.find([column]):
                missing[name] = tuple(dict.fromkeys([*missing.get(name, ()), value]))
        self._finish = replace(self._finish, missing=missing)

    @property
    def header_may_go_on(self) -> bool:
        """The row under the header looks like names too."""
        header = self._opened.files[0].header
        return bool(header and header.advice)

    @contextmanager
    def advising(self) -> Iterator[None]:
        """An error may come of a header that fills two rows."""
        try:
            yield
        except InputError as error:
            header = self._opened.files[0].header
            if header and header.advice and header.advice not in str(error):
                raise InputError(f"{error} {header.advice}") from error
            raise

    def read_as_text(self, names: Collection[str]) -> bool:
        """From now on, leave these columns as they were written. False if that is nothing new."""
        if self._as_text.issuperset(names):
            return False
        self._as_text |= set(names)
        self._shelf = self._on_workers = None
        return True

    def survey(self, work: Work, used: Collection[str], trained_decimal: str | None = None, strict: bool = True) -> Any:
        """Settle which rows are data and which mark is the decimal one, and add up `work` on the way.

        Only `used` columns count. With `strict`, subtotals are refused.
        """
        separators = {file.source: file.separator for file in self._opened.files}
        look = partial(_look, work, self.names, frozenset(used), not self.options.all_rows)
        while True:
            by_file, found = self.total(look, "Reading") or (None, None)
            facts = by_file.facts if by_file else {}
            if self.extra_rows is None:
                self.extra_rows = {source: ledger.extra_rows() for source, (ledger, _) in facts.items()}
                if any(self.extra_rows.values()):
                    self._shelf = self._on_workers = None
                    continue
            evidence = {source: marks for source, (_, marks) in facts.items()}
            judge = Judge(evidence, separators, self.options.decimal, trained_decimal)
            if not self.read_as_text(judge.to_reread()):
                break
        for source, (ledger, _) in facts.items():
            if ledger and strict:
                ledger.require_no_subtotals(source)
        self.marks = judge.marks()
        self._finish = replace(self._finish, decimals=self.marks.by_file)
        return found

    @property
    def skipped_files(self) -> list[str]:
        return self._opened.notices

    @property
    def n_extra_rows(self) -> int:
        return sum(map(len, (self.extra_rows or {}).values()))

    def notices(self) -> list[str]:
        """Each guess that was made in reading, with the option that overrules it."""
        lines, header = [*self.skipped_files, *self.marks.notices], self._opened.files[0].header
        if header and header.skipped_titles:
            titles = counted(header.skipped_titles, "row")
            lines.append(f"Took row {header.last_line} as the header, and skipped {titles} above it (--header-row).")
        if kinds := sorted({kind for rows in (self.extra_rows or {}).values() for kind in rows.values()}):
            lines.append(f"Skipped {counted(self.n_extra_rows, 'row')} of {listing(kinds)} (--all-rows).")
        return lines

    def total(self, work: Work, stage: str = "Checking") -> Any:
        """The sum of `work` over the blocks, in order."""
        if self.on_cluster:
            from weightdecay.data.cluster import add_up_on_workers

            return add_up_on_workers(partial(_total, work), [task for _, task in self.tasks()])
        total, n_rows = None, 0
        for block, found in self._worked(work):
            total, n_rows = combine(total, found), n_rows + len(block)
            if self._callback:
                self._callback(Progress(n_rows, 0, stage=stage))
        return total

    def blocks(self) -> Iterator[Block]:
        if self._shelf and self._shelf.is_whole:
            return map(self._finish, self._shelf)
        return (self._finish(block) for block, _ in self._worked(len))

    def tasks(self) -> list[tuple[slice, dict[str, Any]]]:
        """Enough to keep a cluster busy, each with the indexes of its blocks. `blocks_of(**task)` gives those."""
        from weightdecay.data.cluster import kept_on_workers

        if self._on_workers is None:
            for file in self._opened.files:
                if not file.suits_workers:
                    raise InputError(
                        f"Workers can't read parts of {file.source}. A cluster needs plain CSV or Parquet."
                    )
            readings = list(self._readings())
            runs = list(slices(len(readings), min(len(readings) // 16, _PIECES_PER_TASK)))
            held = kept_on_workers([readings[run] for run in runs], _GROWTH * (self._opened.size or 0))
            self._on_workers = list(zip(runs, held, strict=True))
        return [(run, {"held": held, "finish": self._finish}) for run, held in self._on_workers]

    def _worked(self, work: Work) -> Iterator[tuple[Block, Any]]:
        """Parsed and worked on in several threads. The first pass fills the shelf for the others."""

        def run(held: _Reading | Block) -> tuple[Block, Any]:
            block = held if isinstance(held, Block) else held()
            return block, work(self._finish(block))

        threads = min(thread_count(), _MOST_READERS)
        if self._shelf is not None:
            held: Iterable[_Reading | Block] = self._shelf if self._shelf.is_whole else self._readings()
            yield from ahead_in_threads(run, held, threads)
            return
        shelf = Shelf(self._opened.size)
        reuse_freed_memory()
        for block, found in ahead_in_threads(run, self._readings(), threads):
            shelf.add(block)
            yield block, found
        self._shelf = shelf

    def _readings(self) -> Iterator[_Reading]:
        index = 0
        for file in self._opened.files:
            same = set(file.names) == set(self.names)
            ours = (
                None if same else dict(zip(find_columns(self.names, file.names, file.source), self.names, strict=True))
            )
            skipped = (self.extra_rows or {}).get(file.source, {})
            for piece in file.pieces(PIECE_CELLS, self.on_cluster):
                yield _Reading(piece, index, self._as_text, skipped, ours)
                index += 1


def blocks_of(held: Iterable[_Reading | Block], finish: _Finish) -> Iterator[Block]:
    return (finish(each if isinstance(each, Block) else each()) for each in held)


def _total(work: Work, **task: Any) -> Any:
    return total_of(map(work, blocks_of(**task)))


def _look(work: Work, names: list[str], used: frozenset[str], seeks_extra_rows: bool, block: Block) -> tuple[Any, Any]:
    if len(block) == 0:
        return None, work(block)
    ledger = Ledger.of(block, names) if seeks_extra_rows else None
    return _ByFile({block.source: (ledger, Evidence.of(block, used))}), work(block)

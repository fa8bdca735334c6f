"""Delimited text, cut into pieces that any thread or worker can parse alone."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.tables.block import Block, Text, to_block
from weightdecay.tables.cells import MISSING_SPELLINGS
from weightdecay.tables.dialect import Dialect, ReadOptions, sniff
from weightdecay.tables.footer import footer_rows

PIECE_BYTES = 2**22
MAX_LINE = 2**25  # characters
_BYTES_PER_COLUMN = 2**12  # a piece of a wide table needs enough rows to pay for its columns
_HEAD_LINES, _HEAD_SIZE, _FEWEST_HEAD_LINES = 300, 2**17, 8
_LONGEST_QUOTE = 1000  # lines
# Before 3.1, pandas' quick parser stops after 17 digits, and counts leading zeros among them.
_DROPS_DIGITS = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
_EXACT_DIGITS = {"float_precision": "round_trip"}


@contextmanager
def _reading(source: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {encoding.removesuffix('-sig').upper()} text. Name its encoding with --encoding; "
            "the usual ones are gb18030 (Chinese), cp1252 (Western European) and utf-16."
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{source} is a damaged gzip file: {error}.") from error


@dataclass(frozen=True)
class TextPiece:
    source: str
    dialect: Dialect
    first_row: int
    is_last: bool
    content: bytes | tuple[Path, int, int]  # the text itself, or where it lies
    encoding: str = "utf-8"

    def raw(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        path, start, stop = self.content
        with path.open("rb") as stream:
            stream.seek(start)
            return stream.read(stop - start)

    def read(self, as_text: Collection[str]) -> Block:
        raw, dialect = self.raw(), self.dialect
        if b"\0" in raw:
            raise InputError(f"{self.source} holds NUL bytes, so it is damaged or not text.")
        textual = dialect.text_names | set(as_text)
        with _reading(self.source, self.encoding):
            block = self._block(raw, textual)
        if self.is_last and (skipped := footer_rows(block)):
            # The footer's words may have made text of a number column.
            block = replace(self._block(raw, textual, int(block.rows[-skipped]) - self.first_row), footer_rows=skipped)
        return block

    def _block(self, raw: bytes, textual: frozenset[str], n_rows: int | None = None) -> Block:
        dialect = self.dialect
        text_columns = [index for index, name in enumerate(dialect.names) if name in textual]
        types = dict.fromkeys(text_columns, object) or None
        frame = self._parse(raw, n_rows, dtype=types, na_values=MISSING_SPELLINGS, keep_default_na=False)
        surplus = frame.iloc[:, -1].notna()
        if surplus.any():
            raise self._too_long(self.first_row - 1 + int(surplus.argmax()))
        block = to_block(frame, dialect.names, textual, self.source, self.first_row - 1, dialect.decimal)
        # In text, NA and None may be levels. A list of such words for each column would slow every piece.
        if gappy := [index for index in text_columns if block.texts[dialect.names[index]].has_gaps(after=1)]:
            written = self._parse(raw, n_rows, usecols=gappy, dtype=object, na_filter=False)
            block.texts.update({dialect.names[index]: Text.of(written[index]) for index in gappy})
        block = block.take(slice(1, None))  # less the parser's first row, which is ours
        for name in block.texts.keys() - textual:
            block.texts[name] = replace(block.texts[name], verbatim=False)
        empty = block.is_empty()
        if empty.any():  # the parser has emptied cells such as NA, and a row of those is a row all the same
            lines = io.StringIO(raw.decode(self.encoding), newline="").readlines()[:n_rows]
            if len(lines) == len(block):
                blank = f' \t\r\n"{dialect.separator}'
                empty[empty] = [not lines[row].strip(blank) for row in np.flatnonzero(empty)]
        for name, text in block.texts.items() if b'"' in raw else ():
            for code in (code for code, cell in enumerate(text.cells) if self._holds_rows(cell)):
                raise block.error(
                    (text.codes == code).argmax(), name, "a stray quotation mark swallows the rows after it."
                )
        last = len(empty) - int(empty[::-1].argmin()) if not empty.all() else 0
        return replace(block.take(~empty), blank_rows=int(empty[:last].sum()))

    def _holds_rows(self, cell: str) -> bool:
        separators = (len(self.dialect.names) - 1) * cell.count("\n")
        return separators > 1 and cell.count(self.dialect.separator) == separators

    def _parse(self, raw: bytes, n_rows: int | None, **options: Any) -> pd.DataFrame:
        dialect = self.dialect
        width = len(dialect.names) + 1  # the spare column catches a row with too many cells
        separator = r"\s+" if dialect.separator == " " else dialect.separator
        # A first row of the full width stops pandas from taking a longer one's leading cells as an index.
        ruler = dialect.separator.join(['""'] * width).encode() + b"\n"
        try:
            return pd.read_csv(
                io.BytesIO(ruler + raw),
                sep=separator,
                header=None,
                decimal=dialect.decimal,
                encoding=self.encoding,
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
                nrows=None if n_rows is None else n_rows + 1,
                **options | (_EXACT_DIGITS if _DROPS_DIGITS and b"00000000" in raw else {}),
            )
        except pd.errors.ParserError as error:
            if found := re.search(r"fields in line (\d+)", str(error)):
                raise self._too_long(self.first_row + int(found[1]) - 2) from error
            if found := re.search(r"string starting at row (\d+)", str(error)):
                row = self.first_row + int(found[1]) - 1
                raise InputError(f"{self.source}, row {row}: a quotation mark is never closed.") from error
            raise InputError(f"{self.source} can't be read as a table: {error}") from error

    def _too_long(self, row: int) -> InputError:
        return InputError(
            f"{self.source}, row {row}: more cells than the header's {len(self.dialect.names)}. "
            "Quote cells that hold the separator, or name another with --separator."
        )


class DelimitedFile:
    """`text` stands in for the file's own content."""

    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions, text: str | None = None) -> None:
        self._path, self._text, self.source = path, text, str(path)
        try:
            self._encoding = codecs.lookup(options.encoding or "utf-8").name.replace("utf-8-sig", "utf-8")
            newline = "\n".encode(self._encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"--encoding {options.encoding!r} is not the name of an encoding.") from error
        self._compressed = path.suffix.lower() == ".gz"
        with _reading(self.source, self._encoding), self._open_text() as stream:
            head = self._head(stream)
            self.dialect = sniff(head, self.source, wanted, options)
        self.names = self.dialect.names
        self.is_seekable = text is None and not self._compressed and newline == b"\n" and head[0][-1] != "\r"

    def pieces(self) -> Iterator[TextPiece]:
        if self.is_seekable:
            yield from self._located_pieces
            return
        with _reading(self.source, self._encoding), self._open_text() as stream:
            for row, is_last, raw in self._cut(stream):
                yield TextPiece(self.source, self.dialect, row, is_last, raw)

    def likely_rows(self) -> int | None:
        if not (self.is_seekable and self._located_pieces):
            return None
        first, last = self._located_pieces[0], self._located_pieces[-1]
        return last.first_row - first.first_row + last.raw().rstrip().count(b"\n") + 1

    @cached_property
    def _located_pieces(self) -> list[TextPiece]:
        path, pieces = self._path.absolute(), []
        with path.open("rb") as stream:
            for row, is_last, raw in self._cut(stream):
                place = path, stream.tell() - len(raw), stream.tell()
                pieces.append(TextPiece(self.source, self.dialect, row, is_last, place, self._encoding))
        return pieces

    def _open_text(self) -> IO[str]:
        if self._text is not None:
            return io.StringIO(self._text, newline="")
        opener: Any = gzip.open if self._compressed else open
        return opener(self._path, "rt", encoding=self._encoding.replace("utf-8", "utf-8-sig"), newline="")

    def _head(self, stream: IO[str]) -> list[str]:
        lines: list[str] = []
        size = 0
        while len(lines) < _HEAD_LINES and (size < _HEAD_SIZE or len(lines) < _FEWEST_HEAD_LINES):
            if not (line := self._line(stream)):
                break
            if "\0" in line:
                raise InputError(f"{self.source} holds NUL bytes: it is damaged, not text, or needs --encoding utf-16.")
            lines.append(line)
            size += len(line)
        return lines

    def _line(self, stream: IO[Any]) -> Any:
        line = stream.readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise InputError(f"{self.source} has a line of over {MAX_LINE:,} characters, which is the limit.")
        return line

    def _cut(self, stream: IO[Any]) -> Iterator[tuple[int, bool, bytes]]:
        """The text under the header in runs of whole records, each with its first row and whether it is last."""
        for _ in range(self.dialect.header_lines):
            self._line(stream)
        row = self.dialect.header_lines + 1
        while run := _as_bytes(stream.read(max(PIECE_BYTES, _BYTES_PER_COLUMN * len(self.names)))):
            tail = [_as_bytes(self._line(stream))]
            quotes = _count(run, b'"') + tail[0].count(b'"')
            while quotes % 2 and tail[-1] and len(tail) < _LONGEST_QUOTE:
                tail.append(_as_bytes(self._line(stream)))
                quotes += tail[-1].count(b'"')
            run = b"".join([run, *tail])
            yield row, not tail[-1], run
            row += _count(run, b"\n") or _count(run, b"\r")


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _count(raw: bytes, character: bytes) -> int:
    """Ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(raw, np.uint8) == ord(character))) if character in raw else 0

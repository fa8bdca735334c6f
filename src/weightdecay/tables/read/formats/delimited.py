"""Delimited text, cut into pieces that any thread or worker can parse alone."""

import codecs
import gzip
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from weightdecay.base.errors import InputError
from weightdecay.tables.read.block import Block
from weightdecay.tables.read.formats.dialect import sniff
from weightdecay.tables.read.formats.parsing import Parser
from weightdecay.tables.read.formats.source import FORMATS, TableFile
from weightdecay.tables.read.options import ReadOptions

MAX_LINE = 2**25  # characters
_BYTES_PER_CELL = 2  # so that a piece of text is 4 MB
_BYTES_PER_COLUMN = 2**12  # a piece of a wide table needs enough rows to pay for its columns
_HEAD_LINES, _HEAD_SIZE, _FEWEST_HEAD_LINES = 300, 2**17, 8


@contextmanager
def _reading(source: str, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{source} is not {encoding.upper()} text. Name its encoding with `encoding=`; the usual ones are "
            f"gb18030 (Chinese), cp1252 (Western European) and utf-16. Or is it another format? {FORMATS}"
        ) from error
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{source} is a damaged gzip file: {error}.") from error


@dataclass(frozen=True)
class TextPiece:
    parser: Parser
    content: bytes | tuple[Path, int, int]  # the text itself, or where it lies

    def read(self, as_text: Collection[str], skipped: Collection[int]) -> Block:
        with _reading(self.parser.source, self.parser.encoding):
            return self.parser.block(self._raw(), as_text, skipped)

    def _raw(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        path, start, stop = self.content
        with path.open("rb") as stream:
            stream.seek(start)
            return stream.read(stop - start)


class DelimitedFile(TableFile):
    def __init__(self, path: Path, wanted: Sequence[str], options: ReadOptions) -> None:
        self._path, self.source = path, str(path)
        try:
            self._encoding = codecs.lookup(options.encoding or "utf-8").name.replace("utf-8-sig", "utf-8")
            newline = "\n".encode(self._encoding)
        except (LookupError, UnicodeError) as error:
            raise InputError(f"`encoding={options.encoding!r}` is not the name of an encoding.") from error
        self._compressed = path.suffix.lower() == ".gz"
        with _reading(self.source, self._encoding), self._open_text() as stream:
            head = self._head(stream)
        self._dialect = sniff(head, self.source, wanted, options)
        self.names, self.header, self.separator = self._dialect.names, self._dialect.header, self._dialect.separator
        self.suits_workers = not self._compressed and newline == b"\n" and head[0][-1] != "\r"

    def pieces(self, cells: int, for_workers: bool) -> Iterator[TextPiece]:
        size = max(_BYTES_PER_CELL * cells, min(_BYTES_PER_COLUMN, cells // 512) * len(self.names))
        if not self.suits_workers:
            with _reading(self.source, self._encoding), self._open_text() as stream:
                for row, raw in self._cut(stream, size):
                    yield TextPiece(Parser(self.source, self._dialect, "utf-8", row), raw)
            return
        with self._path.open("rb") as binary:
            if binary.read(3) != codecs.BOM_UTF8:
                binary.seek(0)
            for row, raw in self._cut(binary, size):
                place = self._path.absolute(), binary.tell() - len(raw), binary.tell()
                yield TextPiece(Parser(self.source, self._dialect, self._encoding, row), place if for_workers else raw)

    def _open_text(self) -> IO[str]:
        opener: Any = gzip.open if self._compressed else open
        return opener(self._path, "rt", encoding=self._encoding.replace("utf-8", "utf-8-sig"), newline="")

    def _head(self, stream: IO[str]) -> list[str]:
        lines: list[str] = []
        size = 0
        while len(lines) < _HEAD_LINES and (size < _HEAD_SIZE or len(lines) < _FEWEST_HEAD_LINES):
            if not (line := self._line(stream)):
                break
            if "\0" in line:
                raise InputError(
                    f"{self.source} holds NUL bytes: it is damaged, needs `encoding='utf-16'`, or is not text. "
                    + FORMATS
                )
            lines.append(line)
            size += len(line)
        return lines

    def _line(self, stream: IO[Any]) -> Any:
        line = stream.readline(MAX_LINE)
        if len(line) == MAX_LINE:
            raise InputError(f"{self.source} has a line of over {MAX_LINE:,} characters, which is the limit.")
        return line

    def _cut(self, stream: IO[Any], size: int) -> Iterator[tuple[int, bytes]]:
        """The text under the header in runs of whole records, each with the number of its first row."""
        header_lines, separator = self._dialect.header.last_line, self._dialect.separator.encode()
        for _ in range(header_lines):
            self._line(stream)
        row = header_lines + 1
        while start := stream.read(size):
            parts = [_as_bytes(start + self._line(stream))]
            in_quotes, overrun = _ends_in_quotes(parts[0], separator, False), 0
            while in_quotes and overrun < MAX_LINE and (line := _as_bytes(self._line(stream))):
                parts.append(line)
                in_quotes, overrun = _ends_in_quotes(line, separator, True), overrun + len(line)
            run = b"".join(parts)
            yield row, run
            row += _count(run, b"\n") or _count(run, b"\r")


def _ends_in_quotes(lines: bytes, separator: bytes, starts_in_quotes: bool) -> bool:
    """By the parser's own rules, applied backwards as far as it takes.

    Quotes in pairs change nothing. An odd one at the start of a cell opens or closes it. Any other closes a cell or is
    an inch mark, so the text after it is outside quotes whatever came before.
    """
    flips, end = False, len(lines)
    while (last := lines.rfind(b'"', 0, end)) >= 0:
        end = last
        while lines[end - 1 : end] == b'"':
            end -= 1
        if (last - end) % 2:
            continue
        start = end
        while lines[start - 1 : start] == b" " and separator != b" ":
            start -= 1
        if lines[start - 1 : start] not in (b"", b"\n", b"\r", separator):
            return flips
        flips = not flips
    return flips != starts_in_quotes


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


def _count(raw: bytes, character: bytes) -> int:
    """Ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(raw, np.uint8) == ord(character))) if character in raw else 0

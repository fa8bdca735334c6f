"""One piece of delimited text as a block, by pandas' parser."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from weightdecay.base.errors import InputError
from weightdecay.data.arrays import slices
from weightdecay.tables.cells.lexicon import Lexicon
from weightdecay.tables.cells.words import MISSING_SPELLINGS, is_filler
from weightdecay.tables.read.block import Block, ParsedWith, Text, to_block
from weightdecay.tables.read.formats.dialect import Dialect

_SCANNED_BYTES = 2**17  # at a time, which stay in a core's cache
_UNUSED_BYTES = b"\x1a\x02\x03\x04\x05\x06"
_MOST_SPARE_COLUMNS = 20_000


@dataclass(frozen=True)
class Parser:
    source: str
    dialect: Dialect
    encoding: str
    first_row: int

    def block(self, raw: bytes, as_text: Collection[str], skipped: Collection[int]) -> Block:
        """`skipped` are rows that are not data. Their words would make text of a column of numbers."""
        if b"\0" in raw:
            raise InputError(f"{self.source} holds NUL bytes, so it is damaged or not text.")
        dialect, names = self.dialect, self.dialect.names
        textual = dialect.hints.text_names | set(as_text)
        masked, stand_in = _mask_leading_zeros(raw, dialect.separator)
        types = {index: object for index, name in enumerate(names) if name in textual} or None
        skipping = [row - self.first_row for row in skipped if row >= self.first_row]
        frame, width = self._widened(masked, skipping, dtype=types, na_values=MISSING_SPELLINGS, keep_default_na=False)
        rows = self.first_row + np.setdiff1d(np.arange(len(frame) + len(skipping)), skipping, True)[: len(frame)]
        for surplus in range(len(names), width):
            cells = frame[surplus].dropna().astype(str)
            if filled := [position for position, cell in cells.items() if not is_filler(cell)]:
                raise self._too_long(rows[filled[0] - 1])

        block = to_block(frame, names, textual, self.source, rows)
        # In text, NA and None may be levels, but the parser has emptied them.
        positions = {name: index for index, name in enumerate(names) if name in block.texts}
        if gappy := [name for name, text in block.texts.items() if text.counts()[-1]]:
            options = {"usecols": [positions[name] for name in gappy], "dtype": object, "na_filter": False}
            written = self._parse(masked, width, skipping, **options)
            block.texts.update({name: Text.of(written[positions[name]]) for name in gappy})
        if stand_in:
            block.texts.update({name: _unmasked(text, stand_in) for name, text in block.texts.items()})
        if b'"' in raw:
            self._require_closed_quotes(block)
        block = replace(block, parsed_with=self._mark_used(raw, block))
        return block.without_blanks(self._blank_rows(raw, block))

    def _widened(self, raw: bytes, skipping: list[int], **options: Any) -> tuple[pd.DataFrame, int]:
        """Rows may end in any number of empty cells. Spare columns take those, and show a row that is too long."""
        width = len(self.dialect.names)
        while True:
            try:
                return self._parse(raw, width, skipping, **options), width
            except pd.errors.ParserError as error:
                if found := re.search(r"fields in line (\d+), saw (\d+)", str(error)):
                    width = 2 * int(found[2]) - len(self.dialect.names)
                    if int(found[2]) - len(self.dialect.names) > _MOST_SPARE_COLUMNS:
                        raise self._too_long(self.first_row + int(found[1]) - 2) from error
                elif found := re.search(r"string starting at row (\d+)", str(error)):
                    row = self.first_row + int(found[1]) - 1
                    raise InputError(f"{self.source}, row {row}: a quotation mark is never closed.") from error
                else:
                    raise InputError(f"{self.source} can't be read as a table: {error}") from error

    def _parse(self, raw: bytes, width: int, skipping: list[int], **options: Any) -> pd.DataFrame:
        separator = self.dialect.separator
        # A first row of the full width stops pandas from taking a longer one's leading cells as an index.
        ruler = separator.join(['""'] * width).encode() + b"\n"
        frame = pd.read_csv(
            io.BytesIO(ruler + raw),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            decimal=self.dialect.hints.decimal,
            encoding=self.encoding,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            skiprows=[row + 1 for row in skipping] or None,
            **options,
        )
        return frame[1:]

    def _mark_used(self, raw: bytes, block: Block) -> ParsedWith | None:
        hints = self.dialect.hints
        if hints.decimal.encode() not in raw:
            return None
        return ParsedWith(hints.decimal, hints.shown & block.places.keys(), frozenset(block.places) - hints.shown)

    def _blank_rows(self, raw: bytes, block: Block) -> np.ndarray:
        """The parser has emptied cells such as NA, and a row of those is a row all the same."""
        blank = block.is_empty()
        if blank.any():
            lines = io.StringIO(raw.decode(self.encoding), newline="").readlines()
            separator = self.dialect.separator
            if b'"' in raw:  # a record may span lines
                lines = [
                    separator.join(cells) for cells in csv.reader(lines, delimiter=separator, skipinitialspace=True)
                ]
            blank[blank] = [
                is_filler(lines[row].replace(separator, "").strip()) for row in block.rows[blank] - self.first_row
            ]
        return blank

    def _require_closed_quotes(self, block: Block) -> None:
        for name, text in block.texts.items():
            for code, cell in enumerate(text.lexicon.cells):
                whole_rows = (len(self.dialect.names) - 1) * cell.count("\n")
                if whole_rows > 1 and cell.count(self.dialect.separator) == whole_rows:
                    raise block.error(
                        (text.codes == code).argmax(), name, "a stray quotation mark swallows the rows after it."
                    )

    def _too_long(self, row: int) -> InputError:
        return InputError(
            f"{self.source}, row {row}: more cells than the header's {len(self.dialect.names)}. "
            "Quote cells that hold the separator, or settle the layout with `separator=` or `header_row=`."
        )


def _mask_leading_zeros(raw: bytes, separator: str) -> tuple[bytes, str | None]:
    """The parser would read 020 as 20. Another character in place of that zero keeps the cell text."""
    text = np.frombuffer(b"\n" + raw[:2], np.uint8), np.frombuffer(raw, np.uint8)
    starts_cell = np.isin(np.arange(256), list(f'{separator}\n\r\t "'.encode()))
    found = []
    for offset, characters in zip((0, 1), text, strict=True):
        for part in slices(len(characters) - 2, _SCANNED_BYTES):
            before, here, after = (characters[part.start + shift : part.stop + shift] for shift in range(3))
            may_start = (before <= ord(",")) | (before == ord(separator))
            zeros = np.flatnonzero(may_start & (here == ord("0")) & (after - np.uint8(ord("0")) < 10))
            found.append(zeros[starts_cell[before[zeros]]] + part.start + offset)
    zeros = np.concatenate([np.arange(0), *found])
    stand_in = next((byte for byte in _UNUSED_BYTES if byte not in raw), None) if len(zeros) else None
    if stand_in is None:
        return raw, None
    masked = text[1].copy()
    masked[zeros] = stand_in
    return masked.tobytes(), chr(stand_in)


def _unmasked(text: Text, stand_in: str) -> Text:
    return Text(Lexicon([cell.replace(stand_in, "0") for cell in text.lexicon.cells]), text.codes)

"""What every kind of file offers: names, and pieces that can be read into blocks."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Protocol

from weightdecay.tables.read.block import Block
from weightdecay.tables.read.header import Header

FORMATS = (
    "The formats that are read are delimited text (.csv, .tsv, .txt, also as .gz), workbooks (.xlsx, .xls, .xlsb, "
    ".ods), .parquet, .feather, .json, .jsonl and .dta."
)


class Piece(Protocol):
    def read(self, as_text: Collection[str], skipped: Collection[int]) -> Block:
        """`as_text` names columns to leave as they were written, and `skipped` rows to leave out."""


class TableFile(ABC):
    source: str  # for messages
    names: list[str]
    header: Header | None = None  # if the names had to be found among the rows
    separator: str | None = None  # of delimited text
    suits_workers = False  # they can read their own pieces

    @abstractmethod
    def pieces(self, cells: int, for_workers: bool) -> Iterator[Piece]:
        """In order, each of about so many `cells`."""

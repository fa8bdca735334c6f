"""Parsed blocks, kept for the next pass: in memory while they fit, and otherwise in a temporary file."""

import pickle
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from weightdecay.base.machine import free_memory
from weightdecay.tables.read.block import Block

KEPT_BYTES = 2**29
_SPARE_DISK = 2**31  # that is left for others


def room_in_memory() -> float:
    return min(KEPT_BYTES, free_memory() / 8)


class Shelf:
    """If there is no room anywhere, `is_whole` turns false, and the table is parsed again for each pass."""

    def __init__(self, size_on_disk: int | None) -> None:
        self.is_whole = True
        self._room = room_in_memory()
        if size_on_disk and size_on_disk > 2 * self._room:
            self._room = 0
        self._may_write = size_on_disk is not None  # a DataFrame is quicker to read again
        self._blocks: list[Block] = []
        self._file: IO[bytes] | None = None
        self._n_written = 0

    def add(self, block: Block) -> None:
        self._room -= block.nbytes
        if self._room >= 0:
            self._blocks.append(block)
        elif self.is_whole and not self._write(block):
            self.close()

    def _write(self, block: Block) -> bool:
        try:
            if not self._may_write or shutil.disk_usage(tempfile.gettempdir()).free < _SPARE_DISK:
                return False
            if self._file is None:
                if _is_in_memory(Path(tempfile.gettempdir())):
                    return False
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (it has no name, so nothing outlives us)
            content = pickle.dumps(block, protocol=5)
            self._n_written += 1
            return self._file.write(content) == len(content)
        except OSError:
            return False

    def __iter__(self) -> Iterator[Block]:
        yield from self._blocks
        position = 0
        for _ in range(self._n_written):
            assert self._file is not None
            self._file.seek(position)
            block, position = pickle.load(self._file), self._file.tell()
            yield block

    def close(self) -> None:
        self.is_whole, self._blocks, self._n_written = False, [], 0
        if self._file is not None:
            self._file.close()

    __del__ = close


def _is_in_memory(folder: Path) -> bool:
    import psutil

    mounts = [each for each in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(each.mountpoint)]
    return bool(mounts) and max(mounts, key=lambda each: len(each.mountpoint)).fstype in ("tmpfs", "ramfs")

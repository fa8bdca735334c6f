"""Files that are written whole or not at all."""

import json
import os
import secrets
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO

from weightdecay.base.errors import InputError

PathLike = str | os.PathLike[str]
MAX_JSON_BYTES = 2 * 10**9


@contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and take its place only on success."""
    if Path(path).exists() and not Path(path).is_file():  # a device or a pipe can't be replaced
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield stream
        draft.replace(target)
    except OSError as error:
        if error.filename in (None, str(draft)):
            error.filename = str(path)
        raise
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def locked(folder: Path, busy: str | None = None) -> Iterator[None]:
    """Wait for any other holder, or with `busy`, raise that. The system drops the lock of a process that dies."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            stack.callback(os.close, handle := os.open(folder, os.O_RDONLY))
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | (fcntl.LOCK_NB if busy else 0))
                stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # forked children share the handle
            except BlockingIOError:
                raise InputError(busy) from None
            except OSError:  # some network drives have no locks
                pass
        yield


@contextmanager
def claimed(checkpoint: PathLike) -> Iterator[Path]:
    """The folder, made if need be, for this sweep alone."""
    folder = Path(checkpoint).absolute()
    require_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder, busy=f"Another sweep is using the checkpoint {folder}."):
        yield folder


def read_versioned(file: Path, format_name: str, newest: int, noun: str) -> dict[str, Any]:
    """A JSON object of our own, of a version that this release knows."""
    if not file.is_file():
        raise InputError(f"There is no {noun} file {file}.")
    if file.stat().st_size > MAX_JSON_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_JSON_BYTES // 10**9} GB for a {noun} file.")
    try:
        content = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is damaged or not a {noun} file: it is not valid JSON ({error}).") from error
    if not isinstance(content, dict) or content.get("format") != format_name:
        raise InputError(f"{file} is not a weightdecay {noun} file.")
    version = content.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{file} is damaged: its version is not a whole number.")
    if version > newest:
        raise InputError(
            f"{file} has format version {version}, newer than this release's {newest}. Upgrade weightdecay."
        )
    return content


def checksum(parts: Iterable[Any]) -> str:
    """CRC-32 of some buffers. Numbers that a bad disk or copy has changed would otherwise pass for results."""
    value = 0
    for part in parts:
        value = zlib.crc32(part, value)
    return f"{value:08x}"


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """No file is replaced until all are written, and two runs into one folder take turns."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder), ExitStack() as stack:
        for name, content in contents.items():
            stream = stack.enter_context(whole_file(folder / name))
            stream.write(content)
            stream.flush()


def new_folder(purpose: str) -> Path:
    """Make a folder here that no other run has."""
    stem = f"weightdecay-{purpose}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in count(1):
        folder = Path(stem if attempt == 1 else f"{stem}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def require_writable(folder: PathLike, outputs: Iterable[str] = (), inputs: Iterable[object] = ()) -> None:
    """Fail before the long work if `outputs` can't go into `folder`, or would replace one of the `inputs`."""
    existing = next(path for path in (Path(folder).absolute(), *Path(folder).absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"Can't write into {folder}: {existing} is a file, not a folder.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"Can't write into {folder}: {existing} is read-only. Choose another place with `out=`.")
    read = [Path(path) for path in inputs if isinstance(path, str | os.PathLike) and Path(path).exists()]
    for target in (Path(folder, name) for name in outputs):
        if target.exists() and any(target.samefile(path) for path in read):
            raise InputError(f"{target} is an input of this run, and would be overwritten. Choose another `out=`.")

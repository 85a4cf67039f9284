"""A file that the driver has seen, and how a worker on any node reads it."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Self

from pyarrow import fs

from vidgraph.schemas.errors import VideoError
from vidgraph.store.filesystems import describe_os_error, is_local

RangeReader = Callable[[str, int, int], bytes]
"""Given a path, an offset and a length, returns those bytes."""

_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class File:
    uri: str  # fit to store and to show
    path: str
    size: int
    mtime_ns: int
    store: fs.FileSystem | None = field(default=None, repr=False)  # None: the driver's disk
    is_named: bool = False  # by itself, not through a folder or a glob

    @classmethod
    def on_disk(cls, path: str, stat: os.stat_result, *, is_named: bool = False) -> Self:
        uri = os.fsencode(path).decode(errors="backslashreplace")
        return cls(uri, path, stat.st_size, stat.st_mtime_ns, is_named=is_named)

    @classmethod
    def listed(cls, filesystem: fs.FileSystem, info: fs.FileInfo) -> Self:
        if is_local(filesystem):
            return cls(info.path, info.path, info.size, info.mtime_ns)
        scheme = "gs" if filesystem.type_name == "gcs" else filesystem.type_name
        # A listing gives milliseconds where a look-up of the same object gives seconds.
        mtime_ns = info.mtime_ns - info.mtime_ns % 1_000_000_000
        return cls(f"{scheme}://{info.path}", info.path, info.size, mtime_ns, filesystem)

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    def is_on_this_disk(self) -> bool:
        """True also for a shared mount, but not for another file that has the same path."""
        try:
            stat = Path(self.path).stat()
        except OSError:
            return False
        return (stat.st_size, stat.st_mtime_ns) == (self.size, self.mtime_ns)


@contextmanager
def open_file(file: File, from_driver: RangeReader | None = None) -> Iterator[BinaryIO]:
    """`from_driver` reads the driver's disk; it is None on the driver's own node."""
    with ExitStack() as stack:
        if file.store is not None:
            remote = stack.enter_context(file.store.open_input_file(file.path))
            raw = _RangeFile(file, lambda _, offset, length: remote.read_at(length, offset))
        elif from_driver and not file.is_on_this_disk():
            raw = _RangeFile(file, from_driver)
        else:
            try:
                local = stack.enter_context(Path(file.path).open("rb"))
            except (FileNotFoundError, PermissionError) as error:
                raise VideoError(f"Cannot read {file.name}: {describe_os_error(error)}.") from error
            yield local
            return
        try:
            yield io.BufferedReader(raw, _BLOCK_BYTES)
        finally:
            # A decoder takes a failed read for the end of the file, and would call it cut short.
            if raw.failure:
                raise raw.failure


def read_range(path: str, offset: int, length: int) -> bytes:
    with Path(path).open("rb") as stream:
        stream.seek(offset)
        return stream.read(length)


class _RangeFile(io.RawIOBase):
    def __init__(self, file: File, read: RangeReader) -> None:
        self._file, self._read = file, read
        self._offset = 0
        self.name = file.name
        self.failure: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = max(0, offset + (0, self._offset, self._file.size)[whence])
        return self._offset

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(_BLOCK_BYTES), b""))

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        length = min(most, self._file.size - self._offset)
        try:
            data = self._read(self._file.path, self._offset, length) if length > 0 else b""
        except Exception as error:
            self.failure = error
            raise
        self._offset += len(data)
        return data

"""Holds what one video produces: in memory while it is little, then in a temporary file."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import IO, Generic, TypeVar

T = TypeVar("T")
MEMORY_BYTES = 4 << 20


class Spool(Generic[T]):
    """The file has no name, so even a killed process leaves nothing behind."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._held: list[T] = []
        self._file: IO[bytes] | None = None
        self._spilled = 0

    def append(self, item: T, nbytes: int) -> None:
        self.nbytes += nbytes
        if self.nbytes <= MEMORY_BYTES:
            self._held.append(item)
            return
        self._file = self._file or tempfile.TemporaryFile(prefix="vidgraph-")  # noqa: SIM115
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        self._spilled += 1

    def __iter__(self) -> Iterator[T]:
        """Everything appended, in order. Append nothing after this."""
        yield from self._held
        if self._file:
            self._file.seek(0)
            for _ in range(self._spilled):
                yield pickle.load(self._file)

    def close(self) -> None:
        self._held.clear()
        if self._file:
            self._file.close()

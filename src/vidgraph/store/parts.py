"""One table's file of one part: whole videos, in the order of their ids."""

from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from vidgraph.schemas.errors import SetupError
from vidgraph.store.filesystems import describe_os_error, read_bytes

ROW_GROUP_BYTES = 4 << 20
"""Small enough that the statistics on `video_id` lead a reader to one video."""


def write_part(stream: IO[bytes], schema: pa.Schema, pieces: Iterable[pa.Table]) -> None:
    scalars = [field.name for field in schema if not pa.types.is_nested(field.type)]
    # Ids, frames and times repeat, and a dictionary halves the time to query them. Scores do not.
    repeating = [name for name in scalars if schema.field(name).type != pa.float32()]
    with pq.ParquetWriter(
        stream, schema, compression="zstd", use_dictionary=repeating, write_statistics=scalars
    ) as writer:
        for group in _row_groups(pieces):
            writer.write_table(group)


def _row_groups(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    held_bytes = 0
    for piece in pieces:
        held.append(piece)
        held_bytes += piece.nbytes
        if held_bytes >= ROW_GROUP_BYTES:
            rows = pa.concat_tables(held).combine_chunks()
            step = -(-len(rows) // (held_bytes // ROW_GROUP_BYTES))
            yield from (rows.slice(start, step) for start in range(0, len(rows), step))
            held, held_bytes = [], 0
    if held_bytes:
        yield pa.concat_tables(held).combine_chunks()


def read_small_files(filesystem: fs.FileSystem, paths: Iterable[str]) -> Iterator[pa.Table]:
    """One request per file and many at once, since an object store is slow to answer each."""

    def read(path: str) -> pa.Table:
        try:
            data = pa.BufferReader(read_bytes(filesystem, path))
            return pq.ParquetFile(data).read(use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            reason = describe_os_error(error) if isinstance(error, OSError) else "it is damaged"
            raise SetupError(f"Cannot read {path}: {reason}.") from error

    with ThreadPoolExecutor(16) as pool:
        yield from pool.map(read, paths)


class PartReader:
    """Reads a row group at a time, and keeps the last, as its neighbour is usually next."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._file = pq.ParquetFile(stream)
        self._groups = range(self._file.num_row_groups)
        self._last: tuple[int, pa.Table] | None = None

    def rows_of(self, video_id: str) -> Iterator[pa.Table]:
        for index in self._groups:
            ids = self._file.metadata.row_group(index).column(0).statistics
            if ids.min <= video_id <= ids.max:
                group = self._read(index)
                if len(rows := group.filter(pc.equal(group["video_id"], video_id))):
                    yield rows

    def rows_without(self, video_ids: Collection[str]) -> Iterator[pa.Table]:
        unwanted = pa.array(video_ids, pa.string())
        for group in map(self._read, self._groups):
            if len(rows := group.filter(pc.invert(pc.is_in(group["video_id"], unwanted)))):
                yield rows

    def _read(self, index: int) -> pa.Table:
        if self._last is None or self._last[0] != index:
            self._last = index, self._file.read_row_group(index, use_threads=False)
        return self._last[1]

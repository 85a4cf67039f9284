"""Reads an output folder one video at a time."""

import os
from dataclasses import fields

import pyarrow as pa

from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.store.parts import PartReader
from vidgraph.store.snapshot import Snapshot


class StoredVideos:
    """Holds one row group per table, however large the folder is."""

    def __init__(self, out: str | os.PathLike[str]) -> None:
        self.snapshot = Snapshot.open(out)
        self.entries = self.snapshot.entries()
        self._open: dict[str, tuple[int, PartReader]] = {}

    def rows(self, video_id: str, table: str) -> pa.Table:
        part = self.entries[video_id].parts.get(table)
        try:
            pieces = [] if part is None else list(self._reader(table, part).rows_of(video_id))
        except (OSError, pa.ArrowInvalid) as error:
            raise UsageError(
                f"Cannot read {table} in {self.snapshot.folder.shown}: {error}"
            ) from error
        return pa.concat_tables(pieces) if pieces else self.snapshot.schema(table).empty_table()

    def info(self, video_id: str) -> VideoInfo:
        """Of a video that did not fail."""
        (row,) = self.rows(video_id, "videos").to_pylist()
        return VideoInfo(*(row[column.name] for column in fields(VideoInfo)))

    def _reader(self, table: str, part: int) -> PartReader:
        if table not in self._open or self._open[table][0] != part:
            name = self.snapshot.manifest.current.files[table][part]
            path = self.snapshot.folder.path(f"{table}/{name}")
            self._open[table] = part, PartReader(self.snapshot.filesystem.open_input_file(path))
        return self._open[table][1]

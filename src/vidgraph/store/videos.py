"""Reads an output folder one video at a time."""

from collections.abc import Mapping
from dataclasses import fields

import pyarrow as pa

from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.store.filesystems import describe_os_error
from vidgraph.store.ledger import Entry
from vidgraph.store.parts import PartReader
from vidgraph.store.snapshot import Snapshot


class StoredVideos:
    """Holds one row group per table, however large the folder is. It is fastest in stored order."""

    def __init__(self, snapshot: Snapshot, entries: Mapping[str, Entry] | None = None) -> None:
        """`entries` are the snapshot's, for a caller that has read them already."""
        self.snapshot = snapshot
        self.entries = snapshot.entries() if entries is None else entries
        self._open: dict[str, tuple[str, PartReader]] = {}

    def rows(self, video_id: str, table: str) -> pa.Table:
        part = self.entries[video_id].parts.get(table)
        pieces = [] if part is None else self._pieces(video_id, table, part)
        return pa.concat_tables(pieces) if pieces else self.snapshot.schema(table).empty_table()

    def info(self, video_id: str) -> VideoInfo:
        """Of a video that did not fail."""
        (row,) = self.rows(video_id, "videos").to_pylist()
        return VideoInfo(*(row[column.name] for column in fields(VideoInfo)))

    def _pieces(self, video_id: str, table: str, part: int) -> list[pa.Table]:
        snapshot = self.snapshot
        path = snapshot.folder.path(f"{table}/{snapshot.manifest.current.files[table][part]}")
        try:
            if table not in self._open or self._open[table][0] != path:
                self._open[table] = path, PartReader(snapshot.filesystem.open_input_file(path))
            return list(self._open[table][1].rows_of(video_id))
        except (OSError, pa.ArrowInvalid) as error:
            reason = describe_os_error(error) if isinstance(error, OSError) else "it is damaged"
            raise UsageError(f"Cannot read {path}: {reason}.") from error

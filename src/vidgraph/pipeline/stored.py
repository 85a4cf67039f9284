"""Reads one video's tracks and vectors back from the output folder, for an update."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import pyarrow as pa

from vidgraph.pipeline.files import File, RangeReader, open_file
from vidgraph.schemas.tables import TABLES
from vidgraph.schemas.tracks import Track, Tubelets, tracks_from_table
from vidgraph.store.parts import PartReader


class StoredRows:
    """Keeps each table's last file open, as the next video is usually in it too."""

    def __init__(self, from_driver: RangeReader | None) -> None:
        self._from_driver = from_driver
        self._open: dict[str, tuple[str, PartReader, ExitStack]] = {}

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][2].close()

    def video_row(self, video_id: str, files: Mapping[str, File]) -> dict[str, Any]:
        (rows,) = self._pieces("videos", video_id, files)
        return rows.drop_columns(["video_id", "uri"]).to_pylist()[0]

    def tracks(self, video_id: str, files: Mapping[str, File]) -> tuple[Track, ...]:
        pieces = self._pieces("tracks", video_id, files)
        return tuple(track for rows in pieces for track in tracks_from_table(rows))

    def chunks(
        self, video_id: str, files: Mapping[str, File], features: Mapping[str, int]
    ) -> Iterator[Tubelets]:
        """Runs of whole frames, though each table's row groups end at other places."""
        sizes = {"boxes": 1} | {f"features/{name}": size for name, size in features.items()}
        cursors = {
            name: _Cursor(TABLES[name].schema(size), self._pieces(name, video_id, files))
            for name, size in sizes.items()
        }
        while not all(cursor.is_spent for cursor in cursors.values()):
            end = min(cursor.whole_until() for cursor in cursors.values())
            tables = {name: cursor.take_before(end) for name, cursor in cursors.items()}
            if len(tables["boxes"]):
                yield Tubelets.from_tables(tables)

    def _pieces(self, table: str, video_id: str, files: Mapping[str, File]) -> Iterator[pa.Table]:
        if (file := files.get(table)) is None:
            return iter(())
        if table in self._open and self._open[table][0] != file.path:
            self._open.pop(table)[2].close()
        if table not in self._open:
            stack = ExitStack()
            reader = PartReader(stack.enter_context(open_file(file, self._from_driver)))
            self._open[table] = file.path, reader, stack
        return self._open[table][1].rows_of(video_id)


class _Cursor:
    """Walks through the pieces of a table that is ordered by frame."""

    def __init__(self, schema: pa.Schema, pieces: Iterator[pa.Table]) -> None:
        self._pieces = pieces
        self._held = next(pieces, schema.empty_table())
        self._ahead = next(pieces, None)

    @property
    def is_spent(self) -> bool:
        return self._ahead is None and not len(self._held)

    def whole_until(self) -> float:
        """A frame before which every row is held. At least one whole frame is."""
        while self._ahead is not None:
            frames = self._held["frame"]
            if len(frames) and frames[0] != frames[-1]:
                return frames[-1].as_py()
            self._held = pa.concat_tables([self._held, self._ahead])
            self._ahead = next(self._pieces, None)
        return np.inf

    def take_before(self, frame: float) -> pa.Table:
        count = int(np.searchsorted(self._held["frame"].to_numpy(), frame))
        taken, self._held = self._held.slice(0, count), self._held.slice(count)
        return taken

"""Reads tables a video at a time, opening only the files that hold the videos asked for."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from vidgraph.explore.database import Database
from vidgraph.store.ledger import LEDGER
from vidgraph.store.videos import StoredVideos


def tables_by_video(
    database: Database, video_ids: Iterable[str], tables: Sequence[str]
) -> Iterator[tuple[str, list[pa.Table]]]:
    """In the order in which they are stored: by commit, then by id."""
    stored = StoredVideos(database.snapshot, database.entries)
    for video_id in sorted(video_ids, key=lambda i: (stored.entries[i].parts[LEDGER], i)):
        yield video_id, [stored.rows(video_id, table) for table in tables]

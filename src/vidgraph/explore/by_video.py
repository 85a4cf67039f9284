"""Reads tables a video at a time, opening only the files that hold the videos asked for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from vidgraph.explore.database import Database
from vidgraph.schemas.errors import UsageError
from vidgraph.store.filesystems import describe_os_error
from vidgraph.store.ledger import LEDGER
from vidgraph.store.snapshot import Snapshot


def tables_by_video(
    database: Database, video_ids: Iterable[str], tables: Sequence[str]
) -> Iterator[tuple[str, list[pa.Table]]]:
    """In the order of their commits. One commit's rows are in memory at a time."""
    snapshot, entries = database.snapshot, database.entries
    commits = defaultdict(list)
    for video_id in video_ids:
        commits[entries[video_id].parts[LEDGER]].append(video_id)
    empty = {table: snapshot.schema(table).empty_table() for table in tables}
    for _, ids in sorted(commits.items()):
        rows: dict[str, dict[str, pa.Table]] = {table: {} for table in tables}
        for table in tables:
            for part in {entries[i].parts[table] for i in ids if table in entries[i].parts}:
                rows[table].update(_read_part(snapshot, table, part, ids))
        for video_id in ids:
            yield video_id, [rows[table].get(video_id, empty[table]) for table in tables]


def _read_part(
    snapshot: Snapshot, table: str, part: int, video_ids: list[str]
) -> Iterator[tuple[str, pa.Table]]:
    path = snapshot.folder.path(f"{table}/{snapshot.manifest.current.files[table][part]}")
    try:
        with snapshot.filesystem.open_input_file(path) as file:
            rows = pq.read_table(file, filters=[("video_id", "in", video_ids)])
    except (OSError, pa.ArrowInvalid) as error:
        reason = describe_os_error(error) if isinstance(error, OSError) else "it is damaged"
        raise UsageError(f"Cannot read {path}: {reason}.") from error
    start = 0
    for run in rows["video_id"].value_counts().to_pylist():  # a video's rows lie together
        yield run["values"], rows.slice(start, run["counts"])
        start += run["counts"]

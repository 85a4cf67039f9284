"""A private table with a row per video: what it was made from, at what cost, and where it lies."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow import fs

from vidgraph.store.manifest import PRIVATE_FOLDER
from vidgraph.store.parts import read_small_files

LEDGER = f"{PRIVATE_FOLDER}/ledger"
LEDGER_SCHEMA = pa.schema(
    {
        "video_id": pa.string(),
        "uri": pa.string(),
        "status": pa.string(),
        "stamp": pa.string(),
        "video_bytes": pa.int64(),
        "tracks_uri": pa.string(),
        "seconds": pa.map_(pa.string(), pa.float64()),
        "parts": pa.map_(pa.string(), pa.int64()),
    }
)


@dataclass(frozen=True, slots=True)
class Entry:
    video_id: str
    uri: str
    status: str
    stamp: str  # the size and time of its input files
    video_bytes: int | None = None  # None in a run without pixels
    tracks_uri: str | None = None  # None unless tracks were supplied
    seconds: dict[str, float] = field(default_factory=dict)  # per stage
    parts: dict[str, int] = field(default_factory=dict)  # for each table in which it has rows


def entries_to_table(entries: Iterable[Entry]) -> pa.Table:
    rows = [{name: getattr(entry, name) for name in LEDGER_SCHEMA.names} for entry in entries]
    return pa.Table.from_pylist(rows, LEDGER_SCHEMA)


def read_ledger(filesystem: fs.FileSystem, paths: Iterable[str]) -> dict[str, Entry]:
    return {
        row["video_id"]: Entry(
            **row | {"seconds": dict(row["seconds"]), "parts": dict(row["parts"])}
        )
        for table in read_small_files(filesystem, paths)
        for row in table.to_pylist()
    }

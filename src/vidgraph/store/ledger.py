"""A private table with a row per video: what it was made from, at what cost, and where it lies."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from vidgraph.store.manifest import PRIVATE_FOLDER

LEDGER = f"{PRIVATE_FOLDER}/ledger"
LEDGER_SCHEMA = pa.schema(
    {
        "video_id": pa.string(),
        "uri": pa.string(),
        "status": pa.string(),
        "stamp": pa.string(),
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
    seconds: dict[str, float] = field(default_factory=dict)  # per stage
    parts: dict[str, int] = field(default_factory=dict)  # for each table in which it has rows


def entries_to_table(entries: Iterable[Entry]) -> pa.Table:
    rows = [{name: getattr(entry, name) for name in LEDGER_SCHEMA.names} for entry in entries]
    return pa.Table.from_pylist(rows, LEDGER_SCHEMA)


def entries_from_table(table: pa.Table) -> list[Entry]:
    return [
        Entry(**row | {"seconds": dict(row["seconds"]), "parts": dict(row["parts"])})
        for row in table.to_pylist()
    ]

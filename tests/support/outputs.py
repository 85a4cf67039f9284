"""Real output folders from ready tables."""

from pathlib import Path

from vidgraph.models.catalog import find_checkpoint, parse_checkpoint
from vidgraph.schemas.config import Config
from vidgraph.schemas.tables import VECTOR_COLUMNS
from vidgraph.store.ledger import Entry
from vidgraph.store.manifest import Edition
from vidgraph.store.writer import FinishedVideo, Writer

CORE_TABLES = ("tracks", "boxes", "proposals", "relations", "frame_relations")


def finished_video(tables, source_sizes=None):
    (row,) = tables["videos"].to_pylist()
    size = (source_sizes or {}).get(row["video_id"])
    entry = Entry(row["video_id"], row["uri"], row["status"], "", size)
    return FinishedVideo(entry, {name: [table] for name, table in tables.items() if len(table)})


def vector_sizes(tables):
    return {
        name: next((f.type.list_size for f in table.schema if f.name in VECTOR_COLUMNS), None)
        for name, table in tables.items()
    }


def write_output(
    folder, videos, *, checkpoints=(), config=None, videos_per_part=100, source_sizes=None
):
    """Each video is a dict of tables, with its one `videos` row. A second call adds or replaces.

    A checkpoint is a bundled model's name, or a file's bytes.
    """
    videos = list(videos)
    found = [find_checkpoint(c) if isinstance(c, str) else parse_checkpoint(c) for c in checkpoints]
    edition = Edition(
        config=(config or Config()).model_dump(mode="json"),
        stages={},
        checkpoints={checkpoint.info.model: checkpoint.digest for checkpoint in found},
    )
    sizes = dict.fromkeys(CORE_TABLES)
    for tables in videos:
        sizes |= vector_sizes(tables)
    with Writer(folder) as writer:
        writer.begin(edition, {checkpoint.info.model: checkpoint.data for checkpoint in found})
        writer.declare(sizes)
        for start in range(0, len(videos), videos_per_part):
            writer.commit(
                [finished_video(v, source_sizes) for v in videos[start : start + videos_per_part]]
            )
        writer.finish()
    return Path(folder)

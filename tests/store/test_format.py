"""Output folders of earlier releases. They are never made again: see fixtures/make_output.py."""

import shutil
from pathlib import Path

from support.corpus import read_tables

import vidgraph
from vidgraph.store.manifest import FORMAT_VERSION
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.status import read_status
from vidgraph.store.writer import Writer

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_the_current_version_has_a_fixture():
    assert (
        Snapshot.open(FIXTURES / f"output-v{FORMAT_VERSION}").manifest.format_version
        == FORMAT_VERSION
    )


def test_version_1_opens():
    snapshot = Snapshot.open(FIXTURES / "output-v1")
    status = read_status(snapshot)

    assert (status.state, status.done, status.failed, status.frames_analysed) == (
        "finished",
        2,
        1,
        10,
    )
    assert {table: len(snapshot.dataset(table).to_table()) for table in snapshot.tables} == {
        "videos": 3,
        "tracks": 4,
        "boxes": 20,
        "proposals": 4,
        "relations": 8,
        "frame_relations": 40,
        "features/motion": 20,
        "features/language": 4,
    }
    (best,) = vidgraph.open(FIXTURES / "output-v1").query("dog chase person", limit=1).to_pylist()
    assert (best["model"], best["start_s"], best["end_s"]) == ("social-fabric", 0, 1)


def test_version_1_can_be_written_to(tmp_path):
    out = shutil.copytree(FIXTURES / "output-v1", tmp_path / "out")

    with Writer(out) as writer:
        assert sorted(entry.status for entry in writer.entries.values()) == [
            "done",
            "done",
            "failed",
        ]
        writer.commit([])
        writer.finish()

    assert read_tables(out) == read_tables(FIXTURES / "output-v1")

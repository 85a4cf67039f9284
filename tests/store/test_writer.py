import json
import random
import shutil

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
from support.outputs import finished_video, write_output

from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.schemas.tables import TABLES
from vidgraph.store import folder, manifest, parts, writer
from vidgraph.store.manifest import Edition
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.writer import Writer

MOTION = "features/motion"


def video(video_id, rows=2, value=0.0, size=3):
    header = {"uri": [video_id], "status": ["done"], "error": [None], "fps": [value]}
    header |= {name: [1] for name in ("duration_s", "width", "height", "frame_count")}
    keys = {"track_id": np.zeros(rows, int), "frame": np.arange(rows)}
    return {
        "videos": TABLES["videos"].build(video_id, header | {"frames_analysed": [rows]}),
        MOTION: TABLES[MOTION].build(video_id, keys | {"vector": np.full((rows, size), value)}),
    }


def contents(out):
    """Per video, its number of rows and their value. The two tables must agree on both."""
    snapshot = Snapshot.open(out)
    listed = snapshot.dataset("videos").to_table().to_pylist()
    found = {row["video_id"]: (row["frames_analysed"], row["fps"]) for row in listed}
    rows = snapshot.dataset(MOTION).to_table().to_pylist()
    assert len(found) == len(listed)
    assert sorted((row["video_id"], row["vector"][0]) for row in rows) == sorted(
        (video_id, value) for video_id, (count, value) in found.items() for _ in range(count)
    )
    return found


def globbed_rows(out):
    return duckdb.execute(
        "SELECT count(*) FROM read_parquet(?)", [f"{out}/{MOTION}/*.parquet"]
    ).fetchone()[0]


def write(out, batches, stages=None):
    with Writer(out) as output:
        output.begin(Edition(config={}, stages=stages or {}), {})
        output.declare({MOTION: 3})
        for batch in batches:
            output.commit([finished_video(video(name, *rows)) for name, rows in batch.items()])
        output.finish()


@pytest.mark.parametrize("seed", range(5))
def test_the_last_commit_of_each_video_is_all_that_remains(tmp_path, seed):
    rng, expected = random.Random(seed), {}
    for step in range(6):
        names = [rng.sample("abcdefgh", rng.randint(1, 4)) for _ in range(rng.randint(1, 3))]
        batches = [
            {name: (rng.randint(0, 4), step + n / 4) for name in batch}
            for n, batch in enumerate(names)
        ]
        write(tmp_path, batches)
        for batch in batches:
            expected |= batch
        assert contents(tmp_path) == expected
        assert globbed_rows(tmp_path) == sum(count for count, _ in expected.values())


class Killed(BaseException):
    pass


@pytest.mark.parametrize("stages", [None, {"tracks": {"fps": 8}}], ids=["replace", "update"])
def test_a_kill_at_any_file_operation_leaves_the_old_or_the_new(tmp_path, monkeypatch, stages):
    old = {"a": (2, 1.0), "b": (3, 1.0)}
    change = {"a": (1, 2.0), "c": (2, 2.0)} | ({"b": (1, 2.0)} if stages else {})
    write(tmp_path / "start", [old])
    operations = [(writer, "write_whole"), (manifest, "write_whole"), (folder, "move_file")]
    operations.append((folder.OutputFolder, "delete"))
    seen = []
    for fatal in range(100):
        out, calls = shutil.copytree(tmp_path / "start", tmp_path / str(fatal)), []

        def dying(real, calls=calls, fatal=fatal):
            def operation(*arguments):
                calls.append(real)
                if len(calls) > fatal:
                    raise Killed
                return real(*arguments)

            return operation

        with monkeypatch.context() as patch:
            for owner, name in operations:
                patch.setattr(owner, name, dying(getattr(owner, name)))
            try:
                write(out, [change], stages)
            except Killed:
                seen.append(contents(out))
            else:
                break
        assert seen[-1] in (old, old | change)
        write(out, [change], stages)
        assert contents(out) == old | change
        assert globbed_rows(out) == sum(count for count, _ in (old | change).values())
    assert old in seen and old | change in seen


def test_a_kill_before_the_first_manifest_does_not_block_the_next_run(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(writer, "write_manifest", lambda *_: 1 / 0)
        write(tmp_path, [])

    write(tmp_path, [{"a": (1, 1.0)}])
    assert contents(tmp_path) == {"a": (1, 1.0)}

    (tmp_path / manifest.MANIFEST_NAME).unlink()
    shutil.rmtree(tmp_path / "features")
    with pytest.raises(UsageError, match="not a vidgraph output"):
        Writer(tmp_path)


def test_a_snapshot_does_not_see_later_commits(tmp_path):
    write_output(tmp_path, [video("a")])
    snapshot = Snapshot.open(tmp_path)
    write_output(tmp_path, [video("b")])

    assert snapshot.dataset("videos").to_table()["video_id"].to_pylist() == ["a"]


def test_one_video_is_read_without_the_rest_of_its_part(tmp_path):
    write_output(tmp_path, [video(name, rows=1500, size=1024) for name in "dacb"])
    (path,) = Snapshot.open(tmp_path).files(MOTION)

    metadata = pq.read_metadata(path)
    ids = [metadata.row_group(n).column(0).statistics for n in range(metadata.num_row_groups)]
    assert [(one.min, one.max) for one in ids] == [(name, name) for name in "abcd"]
    with open(path, "rb") as stream:  # noqa: PTH123
        assert sum(map(len, parts.PartReader(stream).rows_of("c"))) == 1500


def test_peoples_own_files_in_the_folder_are_left_alone(tmp_path):
    write_output(tmp_path, [video("a")])
    own = [tmp_path / "notes.txt", tmp_path / "videos" / "mine.parquet"]
    own.append(tmp_path / "backup" / "videos" / "part-000009-0123abcd.parquet")
    for path in own:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")

    write_output(tmp_path, [video("a", value=1)])

    assert all(path.read_text() == "mine" for path in own)


def test_a_second_writer_is_refused_until_the_first_is_done(tmp_path):
    with Writer(tmp_path), pytest.raises(UsageError, match="Another run is writing"):
        Writer(tmp_path)
    write(tmp_path, [])


def test_a_folder_that_has_lost_a_file_is_not_taken_for_complete(tmp_path):
    write_output(tmp_path, [video("a")])
    shutil.rmtree(tmp_path / "features")

    with pytest.raises(UsageError, match="has lost 2 of its files, such as features/motion/"):
        Writer(tmp_path)


def test_a_failed_write_is_a_setup_error_and_commits_nothing(tmp_path):
    write(tmp_path, [{"a": (1, 1.0)}])
    with Writer(tmp_path) as output:
        output.begin(Edition(config={}, stages={}), {})
        (tmp_path / "features").rename(tmp_path / "aside")
        (tmp_path / "features").touch()
        with pytest.raises(SetupError, match=r"Cannot write to .*: Not a directory"):
            output.commit([finished_video(video("b"))])
    (tmp_path / "features").unlink()
    (tmp_path / "aside").rename(tmp_path / "features")

    assert contents(tmp_path) == {"a": (1, 1.0)}


@pytest.mark.parametrize(
    "text, message",
    [(json.dumps({"format_version": 99}), "Upgrade vidgraph"), ("{", "damaged"), ("[]", "damaged")],
)
def test_a_manifest_that_cannot_be_used_is_named(tmp_path, text, message):
    (tmp_path / "vidgraph.json").write_text(text)

    for opener in (Snapshot.open, Writer):
        with pytest.raises(UsageError, match=message):
            opener(tmp_path)

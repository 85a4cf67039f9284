"""Resuming and updating, on track files. Most runs have no model, and take a moment."""

import os
from pathlib import Path

import numpy as np
import polars
import pytest
from support.corpus import (
    file_stamps,
    read_tables,
    select,
    statuses,
    table_names,
    write_corpus,
    write_tracks,
)

import vidgraph
from vidgraph.models.catalog import find_checkpoint
from vidgraph.schemas.errors import UsageError
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.status import read_status

pytestmark = pytest.mark.usefixtures("shared_ray")


def run(tracks, out, **settings):
    return vidgraph.run(
        None, out, tracks=tracks, **{"models": "none", "progress": False} | settings
    )


class Interrupt(BaseException):
    pass


def stop_after(videos):
    def watch(progress):
        if progress.videos_finished >= videos:
            raise Interrupt

    return watch


def test_every_table_opens_by_a_plain_glob_even_without_rows(corpus, out):
    summary = run(corpus, out)

    assert (summary.done, summary.processed, summary.frames, summary.ok) == (6, 6, 60, True)
    counts = {
        name: len(polars.read_parquet(f"{out}/{name}/*.parquet")) for name in table_names(out)
    }
    assert counts == {
        "videos": 6,
        "tracks": 18,
        "boxes": 180,
        "features/motion": 180,
        "proposals": 0,
        "relations": 0,
        "frame_relations": 0,
    }


def test_a_rerun_does_only_new_and_changed_videos(corpus, out, tmp_path):
    run(corpus, out)
    before = file_stamps(out)
    assert run(corpus, out).processed == 0
    assert file_stamps(out) == before

    write_tracks(corpus / "new.json", 7)
    write_tracks(corpus / "clip00002.json", 8, objects=1)
    assert run(corpus, out).processed == 2
    run(corpus, tmp_path / "fresh")
    assert read_tables(out) == read_tables(tmp_path / "fresh")


def test_videos_that_a_later_command_leaves_out_stay(corpus, out):
    run(corpus, out)
    before = read_tables(out)
    (corpus / "clip00001.json").unlink()

    assert run(corpus, out).done == 5
    assert read_tables(out) == before


def test_a_failure_is_tried_again_only_on_request(corpus, out):
    path = corpus / "clip00003.json"
    whole, stat = path.read_bytes(), path.stat()

    def put(data):
        path.write_bytes(data)
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    put(b"x" * len(whole))
    assert run(corpus, out).failed == 1
    assert "JSON" in statuses(out)["clip00003.json"][1]
    put(whole)
    again = run(corpus, out)
    assert (again.processed, again.failed, again.ok) == (0, 1, False)

    retried = run(corpus, out, retry_failed=True)
    assert (retried.processed, retried.done) == (1, 6)
    assert len(select(out, "videos")) == 6


def test_changed_settings_are_refused_by_name_and_change_nothing(corpus, out):
    run(corpus, out)
    before = file_stamps(out)

    with pytest.raises(UsageError, match=r"written with fps=5.0, this run has fps=8.0.*--update"):
        run(corpus, out, fps=8)
    with pytest.raises(UsageError, match=r"models=none, this run has models=tempura@"):
        run(corpus, out, models="tempura")
    with pytest.raises(UsageError, match=r"features=motion, this run has features=none"):
        run(corpus, out, features="none")
    assert file_stamps(out) == before
    assert run(corpus, out, job={"attempts": 1}, device="cpu").processed == 0


def test_an_update_says_what_it_changes(corpus, out, caplog):
    run(corpus, out, fps=2)
    run(corpus, out, update=True)
    assert "from fps=2.0 to fps=5.0" in caplog.text


def test_an_update_of_the_models_keeps_the_tracks_and_reads_no_input(corpus, out, tmp_path):
    write_tracks(corpus / "long.json", 9, frames=4500)  # more than one window
    (corpus / "broken.json").write_text("{")
    run(corpus, tmp_path / "fresh", models="social-fabric,tempura")
    run(corpus, out)
    kept = file_stamps(out, "tracks", "boxes", "features/motion")
    for path in corpus.glob("clip0000[1-5].json"):
        path.unlink()

    run(corpus, out, models="social-fabric,tempura", update=True)

    assert file_stamps(out, "tracks", "boxes", "features/motion") == kept
    assert select(out, "frame_relations", "count(*) > 0") == [(True,)]
    assert read_tables(out) == read_tables(tmp_path / "fresh")
    assert Snapshot.open(out).checkpoint("tempura")


def test_a_folder_keeps_the_bundled_weights_of_its_release_until_an_update(
    corpus, out, tmp_path, monkeypatch
):
    earlier = Snapshot.open(Path(__file__).parents[1] / "fixtures/output-v1").checkpoint("tempura")
    (tmp_path / "tempura.safetensors").write_bytes(earlier)
    with monkeypatch.context() as release:
        release.setattr("vidgraph.models.catalog.BUNDLED_FOLDER", tmp_path)
        run(corpus / "clip00000.json", out, models="tempura")
        run(corpus, tmp_path / "whole", models="tempura")

    assert run(corpus, out, models="tempura").processed > 0
    assert read_tables(out) == read_tables(tmp_path / "whole")

    run(corpus, out, models="tempura", update=True)
    assert Snapshot.open(out).checkpoint("tempura") == find_checkpoint("tempura").data


def test_an_update_also_redoes_videos_that_the_command_does_not_name(corpus, out, tmp_path):
    run(corpus, out)
    run(corpus / "clip00000.json", out, fps=10, update=True)

    run(corpus, tmp_path / "fresh", fps=10)
    assert read_tables(out) == read_tables(tmp_path / "fresh")


def test_an_update_that_would_lose_a_video_is_refused(corpus, out):
    run(corpus, out)
    before = file_stamps(out)
    (corpus / "clip00004.json").unlink()

    with pytest.raises(UsageError, match=r"1 cannot be had, such as .*clip00004.json"):
        run(corpus, out, fps=10, update=True)
    assert file_stamps(out) == before


def test_an_interrupted_update_shows_the_old_tables_and_resumes(out, tmp_path):
    corpus = write_corpus(tmp_path / "many", 40)
    run(corpus, out)
    before = read_tables(out)

    with pytest.raises(Interrupt):
        run(corpus, out, fps=10, update=True, progress=stop_after(1))
    assert read_tables(out) == before
    assert read_status(Snapshot.open(out)).updating
    write_tracks(corpus / "new.json", 50)
    with pytest.raises(UsageError, match="unfinished --update"):
        run(corpus, out)

    assert 0 < run(corpus, out, fps=10, update=True).processed < 41
    run(corpus, tmp_path / "fresh", fps=10)
    assert read_tables(out) == read_tables(tmp_path / "fresh")
    assert not list(out.rglob("*.staged"))


def test_an_update_can_be_given_up(corpus, out):
    run(corpus, out)
    before = read_tables(out)
    with pytest.raises(Interrupt):
        run(corpus, out, fps=10, update=True, progress=stop_after(1))

    run(corpus, out, update=True)

    assert read_tables(out) == before
    assert not read_status(Snapshot.open(out)).updating
    assert not list(out.rglob("*.staged"))


def test_features_are_added_and_dropped_without_touching_the_tracks(corpus, out, tmp_path):
    vectors = tmp_path / "glove.txt"
    vectors.write_text("dog 0.5 -1 2\nperson 1 0 0\n")
    run(corpus, out)
    kept = file_stamps(out, "tracks", "boxes")

    run(corpus, out, features="language", word_vectors=vectors, update=True)

    assert file_stamps(out, "tracks", "boxes") == kept
    assert not (out / "features" / "motion").exists()
    labels = select(out, "tracks", "video_id, track_id, label")
    found = select(out, "features/language", "video_id, track_id, vector")
    assert [row[:2] for row in found] == [row[:2] for row in labels]
    expected = {"dog": [0.5, -1, 2], "person": [1, 0, 0]}
    np.testing.assert_array_equal(
        [row[2] for row in found], [expected.get(row[2], [0, 0, 0]) for row in labels]
    )


def test_a_changed_video_is_made_afresh_within_an_update(corpus, out, tmp_path):
    run(corpus, out, features="none")
    write_tracks(corpus / "clip00002.json", 8, objects=2)

    run(corpus, out, update=True)

    run(corpus, tmp_path / "fresh")
    assert read_tables(out) == read_tables(tmp_path / "fresh")

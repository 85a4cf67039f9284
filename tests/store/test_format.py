"""Output folders and checkpoints of releases. They are never made again: see fixtures/make_*.py."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support.corpus import read_tables
from support.scenes import crowd, scores_on_a_fixed_scene

import vidgraph
from vidgraph.models.catalog import MODEL_NAMES, parse_checkpoint
from vidgraph.models.checkpoints import load_model
from vidgraph.schemas.checkpoint import CHECKPOINT_FORMAT_VERSION
from vidgraph.schemas.scene import Scene
from vidgraph.schemas.settings.relate import RelateSettings
from vidgraph.schemas.tracks import Tubelets, tracks_from_table
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import Predictor
from vidgraph.store.manifest import FORMAT_VERSION
from vidgraph.store.snapshot import Snapshot
from vidgraph.store.status import read_status
from vidgraph.store.videos import StoredVideos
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


def test_version_1_checkpoints_give_the_scores_that_they_gave():
    snapshot = Snapshot.open(FIXTURES / "output-v1")
    checkpoints = [parse_checkpoint(snapshot.checkpoint(model)) for model in MODEL_NAMES]
    predict = Predictor(checkpoints, min_score=0.05, settings=RelateSettings(), device="cpu")
    videos = StoredVideos(snapshot)
    video_id = snapshot.dataset("tracks").to_table()["video_id"][0].as_py()
    tracks = tracks_from_table(videos.rows(video_id, "tracks"))
    tubelets = Tubelets.from_tables({"boxes": videos.rows(video_id, "boxes")})

    found = predict(Scene(videos.info(video_id), 5.0, tracks, tubelets))

    for table in ("relations", "frame_relations"):
        stored = videos.rows(video_id, table)["score"].to_pylist()
        assert getattr(found, table)["score"].tolist() == pytest.approx(stored, abs=1e-4)


def test_version_1_lifts_rare_predicates_after_its_slope():
    old = parse_checkpoint(Snapshot.open(FIXTURES / "output-v1").checkpoint("tempura"))
    tensors = safetensors.torch.load(old.data)
    tensors["frame_calibration"] = torch.tensor([[0.5, 2], [0.1, 0.2], [-1, -1]])
    tensors["rare_lift"] = torch.tensor([1.0, -1])
    model = load_model(replace(old, data=safetensors.torch.save(tensors)))
    pairs = describe_pairs(crowd(2, 0.2, score=0.75), 8, ())  # each track's doubt is 0.5

    scores = model.frame_scores(pairs, torch.ones(len(pairs), 2).sigmoid())

    assert scores[0].logit().tolist() == pytest.approx([0.6, 0.2], abs=1e-4)


@pytest.mark.parametrize("version", range(2, CHECKPOINT_FORMAT_VERSION + 1))
def test_later_checkpoints_give_the_scores_that_they_gave(version):
    folder = FIXTURES / f"checkpoints-v{version}"
    files = (folder / f"{model}.safetensors" for model in MODEL_NAMES)

    found = scores_on_a_fixed_scene([parse_checkpoint(file.read_bytes()) for file in files])

    for table, stored in json.loads((folder / "scores.json").read_text()).items():
        assert stored
        assert found[table] == pytest.approx(stored, abs=1e-4)

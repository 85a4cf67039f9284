import json

import networkx as nx
import numpy as np
import pytest
from support.corpora import MARKUP, STREET, write_filmed

import vidgraph
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.frames import VideoInfo
from vidgraph.stages.track_files import read_tracks
from vidgraph.stages.track_files.predictions import read_predictions


def test_json_lines_hold_every_relation(cli, sample, sample_out, tmp_path):
    assert cli("export", sample_out, "--format", "JSON Lines", "-o", tmp_path / "r.jsonl")[0] == 0
    rows = [json.loads(line) for line in (tmp_path / "r.jsonl").read_text().splitlines()]
    assert len(rows) == len(sample.table("relations"))
    (ride,) = [row for row in rows if row["predicate"] == "ride"]
    assert (ride["uri"], ride["score"], ride["end_frame"]) == ("/footage/a/clip.mp4", 0.7, 30)


def test_vidvrd_has_a_box_on_every_frame_and_keeps_namesakes_apart(sample, tmp_path):
    results = read_predictions(sample.export("vidvrd", tmp_path / "p.json").read_bytes(), "p.json")
    assert results["Café"] == []
    assert (len(results), len(results["clip-park"])) == (4, 4)
    ride = results["clip-street"][2]
    assert (ride.triplet, ride.start_frame, ride.end_frame) == (
        ("person", "ride", "bicycle"),
        0,
        30,
    )
    np.testing.assert_allclose(
        ride.object_boxes_xyxy, [STREET[1].box_at(f / 10) for f in range(30)]
    )


def test_mot_reads_back_and_leaves_out_frames_on_which_a_track_is_hidden(sample, tmp_path):
    data = sample.export("MOTChallenge", tmp_path / "street.txt", video="street").read_bytes()
    assert data.startswith(b"1,0,20.00,40.00,60.00,110.00,0.9000,-1,-1,-1\n1,1,")
    rows = read_tracks(data, "street.txt", VideoInfo(320, 240, 10, 40, 4)).tubelets
    assert rows.frames[rows.track_ids == 3].tolist() == [*range(10), *range(30, 40)]
    assert rows.frames[rows.track_ids == 2].tolist() == list(range(10, 40))
    np.testing.assert_allclose(rows.boxes_xyxy[rows.track_ids == 0][15], STREET[0].box_at(1.5))


def test_graphml_as_one_file_or_a_file_per_video(sample, tmp_path):
    whole = nx.read_graphml(sample.export("graphml", tmp_path / "all.graphml"))
    assert (whole.number_of_nodes(), whole.number_of_edges()) == (11, 10)
    assert whole.nodes["odd/0"]["label"] == MARKUP
    park = nx.read_graphml(sample.export("graphml", tmp_path / "graphs") / "clip-park.graphml")
    assert park.edges["park/7", "park/2"]["predicate"] == "sit_on"


def test_webvtt_shows_the_best_relation_of_each_pair_and_escapes_markup(sample, tmp_path):
    folder = sample.export("vtt", tmp_path / "captions")
    assert (folder / "clip-street.vtt").read_text() == (
        "WEBVTT\n\n"
        "00:00:00.000 --> 00:00:01.000\n"
        "person #0 ride bicycle #1\nperson #0 left traffic light #3\n\n"
        "00:00:01.000 --> 00:00:02.000\n"
        "person #0 ride bicycle #1\ncar #2 larger person #0\n\n"
        "00:00:02.000 --> 00:00:03.000\n"
        "person #0 ride bicycle #1\ncar #2 move behind person #0\n\n"
        "00:00:03.000 --> 00:00:04.000\n"
        "car #2 move behind person #0\n"
    )
    (odd,) = folder.glob("=1+1*")
    assert "<" not in odd.read_text()
    assert odd.read_text().count("-->") == 1


def test_nothing_is_written_if_one_name_is_taken(sample, tmp_path):
    (tmp_path / "clip-street.txt").write_text("mine")
    with pytest.raises(UsageError, match="--overwrite"):
        sample.export("mot", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert len(list(sample.export("mot", tmp_path, overwrite=True).iterdir())) == 4


def test_an_input_is_never_overwritten(tmp_path):
    out, source = write_filmed(tmp_path)
    (tmp_path / "link.json").hardlink_to(source)
    for path in (source, tmp_path / "link.json"):
        with pytest.raises(UsageError, match="is an input"):
            vidgraph.open(out).export("jsonl", path, overwrite=True)


@pytest.mark.parametrize(
    "format_name, name, message",
    [
        ("grapml", "x", "Did you mean 'graphml'"),
        ("mot", "x.txt", "one video"),
        ("jsonl", "", "not a file"),
    ],
)
def test_a_wrong_call_is_explained(sample, tmp_path, format_name, name, message):
    with pytest.raises(UsageError, match=message):
        sample.export(format_name, tmp_path / name)


def test_a_link_is_written_through(sample, tmp_path):
    (tmp_path / "latest.jsonl").symlink_to("monday.jsonl")
    assert sample.export("jsonl", tmp_path / "latest.jsonl").is_symlink()
    assert len((tmp_path / "monday.jsonl").read_text().splitlines()) == 10

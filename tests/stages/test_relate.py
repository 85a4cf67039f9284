"""The predicate stages with the bundled checkpoints."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pyarrow as pa
import pytest
from support.scenes import crowd, make_scene

from vidgraph.models.catalog import BUNDLED_FOLDER, MODEL_NAMES, find_checkpoints
from vidgraph.schemas.settings.relate import DEFAULT_MIN_SCORE, RelateSettings
from vidgraph.schemas.vocabulary import opposite_sides, side_of
from vidgraph.stages import relate
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import Predictor

RIDER = [("person", (560, 150, 700, 520), (60, 0)), ("bicycle", (500, 330, 780, 600), (60, 0))]


def tables_of(scene, min_score=DEFAULT_MIN_SCORE, chunks=None):
    predict = Predictor(
        find_checkpoints(MODEL_NAMES), min_score=min_score, settings=RelateSettings(), device="cpu"
    )
    pieces = defaultdict(list)
    chunks = chunks or [scene.tubelets]
    for tables in relate.relate_video(
        "v", scene.info, scene.tracks, chunks, predict, fps=scene.fps, motion=True
    ):
        for name, table in tables.items():
            pieces[name].append(table)
    return defaultdict(
        list, {name: pa.concat_tables(own).to_pylist() for name, own in pieces.items()}
    )


def triplets(scene, table="relations", **settings):
    rows = tables_of(scene, **settings)[table]
    return {f"{row['subject']} {row['predicate']} {row['object']}": row["score"] for row in rows}


def test_the_bundled_checkpoints_stay_under_15_mb():
    assert sum(path.stat().st_size for path in BUNDLED_FOLDER.iterdir()) < 15e6


@pytest.mark.parametrize(
    "objects, expected",
    [
        (RIDER, "person ride bicycle"),
        ([("person", (400, 100, 800, 710)), ("cup", (560, 400, 640, 500))], "person hold cup"),
        (
            [("person", (480, 120, 760, 640)), ("chair", (450, 300, 740, 680))],
            "person sit_on chair",
        ),
    ],
)
def test_everyday_actions_are_found_by_default(objects, expected):
    assert expected in triplets(make_scene(objects))
    assert expected in triplets(make_scene(objects), "frame_relations")


@pytest.mark.parametrize("label", ["traffic_light", "flux_capacitor"])
def test_a_class_that_was_never_seen_has_a_place_and_no_gait(label):
    found = triplets(make_scene([(label, (300, 250, 400, 500)), ("person", (650, 220, 780, 520))]))
    assert {name for name in found if name.startswith(label) and "left" in name} == {
        f"{label} left person"
    }
    assert not any(name.startswith(label) and "right" in name for name in found)


@pytest.mark.parametrize("seconds", [0.04, 0.4])
def test_a_picture_or_a_brief_clip_has_relations_but_a_glimpse_in_a_long_video_has_none(seconds):
    brief = make_scene(RIDER, seconds=seconds)
    assert "person ride bicycle" in triplets(brief)
    long = replace(brief, info=replace(brief.info, frame_count=300, duration_s=10.0))
    assert "person ride bicycle" not in triplets(long)


def test_a_truck_behaves_like_a_car():
    def best(label):
        scene = make_scene(
            [(label, (200, 300, 450, 450), (150, 0)), ("person", (900, 280, 960, 460))]
        )
        found = triplets(scene, min_score=0.05)
        return max(
            (name for name in found if name.startswith(label) and "_" in name), key=found.get
        ).split()[1]

    assert best("truck") == best("car")
    assert best("truck").startswith("move_")


def test_far_apart_tracks_do_not_interact():
    tables = tables_of(make_scene([("dog", (20, 20, 70, 60)), ("person", (1200, 600, 1230, 680))]))
    assert tables["proposals"] == tables["relations"] == tables["frame_relations"] == []


@pytest.mark.parametrize("seed", range(3))
def test_no_overlapping_copies_and_no_opposites_at_once(seed):
    tables = tables_of(crowd(4, 6.0, seed, score=0.9), min_score=0)
    likely = [row for row in tables["frame_relations"] if row["score"] >= DEFAULT_MIN_SCORE]
    on_frames = [
        row | {"start_frame": row["frame"], "end_frame": row["frame"] + 1} for row in likely
    ]
    assert {row["model"] for row in tables["relations"]} == set(MODEL_NAMES)
    for rows in (tables["relations"], on_frames):
        by_pair = defaultdict(list)
        for row in rows:
            by_pair[row["subject_id"], row["object_id"]].append(row)
        for first, second in (two for own in by_pair.values() for two in combinations(own, 2)):
            if (
                first["start_frame"] < second["end_frame"]
                and second["start_frame"] < first["end_frame"]
            ):
                assert first["predicate"] != second["predicate"]
                assert side_of(first["predicate"]) not in opposite_sides(
                    side_of(second["predicate"])
                )


def test_relations_continue_across_windows(monkeypatch):
    monkeypatch.setattr(relate, "WINDOW_S", 4.0)
    tables = tables_of(make_scene([(*each[:2], (10, 0)) for each in RIDER], seconds=15))
    rides = [row for row in tables["relations"] if row["predicate"] == "ride"]
    assert [(row["start_s"], row["end_s"], row["end_frame"]) for row in rides] == [(0, 15, 450)]
    assert [(row["proposal_id"], row["end_frame"]) for row in tables["proposals"]] == [
        (0, 450),
        (1, 450),
    ]
    assert sum(tables["proposals"][0]["primitives"]) == pytest.approx(1, abs=1e-4)
    assert [row["frame"] for row in tables["features/motion"]] == np.repeat(
        np.arange(0, 450, 6), 2
    ).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_the_result_does_not_depend_on_how_the_chunks_are_cut(monkeypatch, seed):
    monkeypatch.setattr(relate, "WINDOW_BOXES", 40)
    scene = crowd(3, 12.0, seed)
    cuts = 3 * np.sort(np.random.default_rng(seed).integers(0, 60, 9))
    chunks = [scene.tubelets.take(slice(*span)) for span in pairwise([0, *cuts, None])]
    assert tables_of(scene, chunks=chunks) == tables_of(scene)


def test_no_relation_spans_a_track_s_absence():
    scene = make_scene(RIDER, seconds=6)
    rows = scene.tubelets
    away = (rows.track_ids == 1) & (rows.times_s >= 2) & (rows.times_s < 4)
    relations = tables_of(replace(scene, tubelets=rows.take(~away)))["relations"]
    assert [(r["start_frame"], r["end_frame"]) for r in relations if r["predicate"] == "ride"] in (
        [(0, 60), (120, 180)],
        [(120, 180), (0, 60)],
    )


@pytest.mark.parametrize("fps", [1, 2, 15, 30])
def test_another_frame_rate_needs_no_retraining(fps):
    usual = triplets(make_scene(RIDER, seconds=3))["person ride bicycle"]
    assert triplets(make_scene(RIDER, seconds=3, fps=fps))["person ride bicycle"] == pytest.approx(
        usual, abs=0.1
    )


def test_a_crowd_s_pairs_grow_with_its_objects():
    few, many = (len(describe_pairs(crowd(count, 2.0), 8, ())) / count for count in (25, 250))
    assert many < 1.2 * few


def test_one_frame_with_degenerate_boxes_gives_finite_scores():
    scene = make_scene(
        [("person", (5, 5, 5, 5)), ("dog", (5, 5, 5, 5)), ("cup", (-90, 0, 9e4, 1))], 1 / 30
    )
    scores = [row["score"] for row in tables_of(scene, min_score=0)["frame_relations"]]
    assert scores and np.isfinite(scores).all()


def test_a_weaker_copy_of_a_track_gets_lower_scores():
    scene = make_scene([*RIDER, ("person", (565, 155, 705, 530), (60, 0))], score=0.9)
    tracks = (*scene.tracks[:2], replace(scene.tracks[2], score=0.85))
    rows = tables_of(replace(scene, tracks=tracks), min_score=0)["relations"]
    rides = {
        r["subject_id"]: r["score"]
        for r in reversed(rows)
        if r["predicate"] == "ride" and r["object_id"] == 1
    }
    assert rides[2] < rides[0] / 2

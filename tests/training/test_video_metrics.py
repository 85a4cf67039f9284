import csv
import io
import json
import lzma
import tarfile
import tracemalloc
import zipfile
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from support.labelled import labelled, predictions

from vidgraph.schemas.errors import UsageError
from vidgraph.stages.track_files.predictions import (
    read_predictions,
    with_trajectories,
    write_predictions,
)
from vidgraph.stages.track_files.vidvrd import read_labelled
from vidgraph.training.metrics.calibration import FilterQuality
from vidgraph.training.metrics.video import VideoScorer, score_records, score_video, summarise

DOG_AND_CAT = {0: ("dog", (0, 0, 9, 9)), 1: ("cat", (20, 0, 29, 9))}


def test_the_toy_example_gives_the_official_figures():
    tracks = labelled("tracks", DOG_AND_CAT | {2: ("dog", (2, 0, 11, 9))}).video
    spans = [(0, "chase", 1, 0, 10), (0, "chase", 1, 20, 30), (0, "watch", 1, 0, 10)]
    scorer = VideoScorer.on_tracks(labelled("v1", DOG_AND_CAT, spans), tracks)
    shuffled = predictions(
        (0, "watch", 1, 0, 10, 0.5),
        (0, "chase", 1, 0, 10, 0.8),  # already used
        (2, "chase", 1, 0, 10, 0.9),
        (0, "chase", 1, 20, 25, 0.6),  # vIoU is exactly 0.5
        (0, "bite", 1, 0, 10, 0.7),
    )
    first = scorer(shuffled)
    assert first.hits.tolist() == [True, False, True, True, False]
    assert scorer.matches(shuffled).tolist() == [True, True, True, True, False]
    scores = [
        first,
        score_video(labelled("v2", DOG_AND_CAT, [(0, "bite", 1, 0, 4)]), tracks, predictions()),
        score_video(labelled("v3", DOG_AND_CAT), tracks, predictions((0, "bite", 1, 0, 4, 0.9))),
    ]
    expected = {"mAP": 36.6667, "R@50": 75, "R@100": 75, "P@1": 50, "P@5": 33.3333, "P@10": 33.3333}
    assert summarise(scores) == pytest.approx(expected, abs=1e-4)


def test_there_is_no_cap_and_ties_keep_their_order():
    truth = labelled("v", DOG_AND_CAT, [(0, "chase", 1, 0, 30)])
    rows = [(0, "bite", 1, 0, 30, 0.5)] * 999 + [(0, "chase", 1, 0, 30, 0.5)]
    assert score_video(truth, truth.video, predictions(*rows)).average_precision == 0.001


def volume_iou(first, second):
    """Of two {frame: box}, straight from the protocol."""

    def area(x1, y1, x2, y2):
        return max(0, x2 - x1 + 1) * max(0, y2 - y1 + 1)

    shared = sum(
        area(*np.maximum(first[f][:2], second[f][:2]), *np.minimum(first[f][2:], second[f][2:]))
        for f in first.keys() & second.keys()
    )
    return shared / (sum(area(*box) for box in [*first.values(), *second.values()]) - shared)


def test_running_sums_agree_with_the_definition_and_with_the_prediction_file():
    rng, hit_count = np.random.default_rng(0), 0
    for _ in range(20):
        true, own = (
            {
                i: ("dog", dict(enumerate(rng.integers(0, 3, (30, 4)) + np.array([0, 0, 12, 12]))))
                for i in range(3)
            }
            for _ in range(2)
        )
        starts, lengths = rng.integers(0, 15, 25).tolist(), rng.integers(1, 15, 25).tolist()
        spans = [
            (int(s), "chase", int(o), start, start + length)
            for (s, o), start, length in zip(
                rng.integers(0, 3, (25, 2)), starts, lengths, strict=True
            )
        ]
        truth, tracks = labelled("v", true, spans[:5]), labelled("v", own).video
        rows = predictions(*((*span, 1 - n / 32) for n, span in enumerate(spans[5:])))

        def cut(boxes, span, side):
            return {frame: boxes[span[side]][1][frame] for frame in range(*span[3:])}

        unused, expected = spans[:5], []
        for span in spans[5:]:
            overlaps = [
                min(volume_iou(cut(own, span, side), cut(true, other, side)) for side in (0, 2))
                for other in unused
            ]
            expected.append(max(overlaps, default=0) >= 0.5)
            if expected[-1]:
                unused.pop(np.argmax(overlaps))
        assert score_video(truth, tracks, rows).hits.tolist() == expected
        hit_count += sum(expected)

        keys = ("subject_id", "predicate", "object_id", "start_frame", "end_frame", "score")
        table = pa.Table.from_pylist(
            [
                dict(zip(keys, (*span, score), strict=True), subject="dog", object="dog")
                for span, score in zip(spans[5:], rows.scores, strict=True)
            ]
        )
        file = io.StringIO()
        write_predictions(file, [("none", ()), ("v", with_trajectories(table, tracks.tubelets))])
        records = read_predictions(file.getvalue().encode(), "file")
        assert records["none"] == []
        assert score_records(truth, records["v"]).hits.tolist() == expected
    assert hit_count > 20


def test_a_written_record_has_a_box_on_every_source_frame():
    tracks = labelled("v", {0: ("dog", {2: (0, 0, 9, 9), 4: (10, 0, 19, 9)})}).video
    row = {"subject_id": 0, "object_id": 0, "subject": "dog", "object": "dog", "predicate": "bite"}
    table = pa.Table.from_pylist([row | {"start_frame": 2, "end_frame": 6, "score": 0.5}])
    file = io.StringIO()
    write_predictions(file, [("v", with_trajectories(table, tracks.tubelets))])
    boxes = [[0, 0, 9, 9], [5, 0, 14, 9], [10, 0, 19, 9], [10, 0, 19, 9]]
    record = {"triplet": ["dog", "bite", "dog"], "score": 0.5, "duration": [2, 6]}
    assert json.loads(file.getvalue()) == {
        "version": "VERSION 1.0",
        "results": {"v": [record | {"sub_traj": boxes, "obj_traj": boxes}]},
    }


@pytest.mark.parametrize(
    "change, message",
    [
        ({"duration": [0, 2]}, r"dog bite cat on frames \[0, 2\) needs one box"),
        ({"score": float("nan")}, "not a finite number"),
        ({"score": None}, "not a valid prediction file"),
        ({"triplet": ["dog", "bite"]}, "not a valid prediction file"),
        ({"triplet": "dog"}, "a triplet is three names"),
    ],
)
def test_a_faulty_record_is_refused(change, message):
    record = {"triplet": ["dog", "bite", "cat"], "score": 1, "duration": [0, 1]}
    record |= {"sub_traj": [[0, 0, 9, 9]], "obj_traj": [[0, 0, 9, 9]]} | change
    with pytest.raises(UsageError, match=message):
        read_predictions(json.dumps({"results": {"v": [record]}}).encode(), "file")


@pytest.mark.parametrize("data", [b"", b"[]", b'{"results": {"v": [{}]}}', b"[" * 100_000])
def test_another_kind_of_file_is_refused(data):
    with pytest.raises(UsageError, match=r"file is not a (valid )?prediction file"):
        read_predictions(data, "file")


def test_filter_quality_weighs_each_bin_by_its_rows():
    quality = FilterQuality()
    quality.add(np.array([0.95, 0.95, 0.35]), np.array([True, False, True]), truth_count=5)
    quality.add(np.array([0.35]), np.array([False]), truth_count=3)
    error = (2 * (0.95 - 0.5) + 2 * (0.5 - 0.35)) / 4
    expected = {"rows": 4, "precision": 50, "recall": 25, "calibration_error": error}
    assert quality.figures() == pytest.approx(expected)


def test_the_reference_predictions_give_the_official_figures(data_folder):
    with zipfile.ZipFile(data_folder / "vidvrd-annotations.zip") as archive:
        names = [name for name in archive.namelist() if "/test/" in name and name.endswith(".json")]
        truths = [read_labelled(archive.read(name), name) for name in names]
    with tarfile.open(data_folder / "vidvrd-detector-tracks.tar.xz") as archive:
        found = [
            read_labelled(archive.extractfile(m).read(), m.name) for m in archive if m.isfile()
        ]
    tracks, rows = {video.name: video.video for video in found}, defaultdict(list)
    with lzma.open(data_folder / "vidvrd-reference-predictions.csv.xz", "rt") as file:
        for name, *row in list(csv.reader(file))[1:]:
            rows[name].append(row)
    scores = (score_video(v, tracks[v.name], predictions(*rows[v.name])) for v in truths)
    official = {"mAP": 16.12499, "R@50": 10.2999, "R@100": 12.92658}
    official |= {"P@1": 71.0, "P@5": 49.1, "P@10": 38.61091}
    assert summarise(scores) == pytest.approx(official, abs=0.001)


def test_short_tracks_of_a_long_video_cost_only_their_own_frames():
    starts = range(0, 100_000, 2000)
    tracks = {
        start + side: (label, dict.fromkeys(range(start, start + 10), box))
        for start in starts
        for side, (label, box) in DOG_AND_CAT.items()
    }
    # Each relation outlasts its tracks, whose last boxes are then held.
    spans = [(start, "chase", start + 1, start, start + 20) for start in starts]
    truth = labelled("long", tracks, spans, frame_count=100_000)
    guesses = predictions(
        *((*span[:4], span[3] + length, 0.5) for span in spans for length in (9, 10))
    )
    tracemalloc.start()
    hits = score_video(truth, truth.video, guesses).hits
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert hits.tolist() == [False, True] * len(starts)
    assert peak_bytes < 4 << 20

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from vidgraph.schemas.frames import Detections, VideoInfo
from vidgraph.schemas.settings.link import LinkSettings
from vidgraph.schemas.tracks import Track, Tubelets
from vidgraph.stages.link import Linker

CLASSES = ("dog", "cat", "person")
STRIDE = 5


def thing(x, y=0, *, size=50, score=0.95, label="dog", look=0):
    return (x, y, x + size, y + size), score, CLASSES.index(label), look


def detect(step, things, *, fps=5, cut=False):
    """A box's vector is its corner, and a pair's is the sum of its boxes' vectors."""
    boxes, scores, labels, looks = (np.array([t[i] for t in things], np.float32) for i in range(4))
    boxes = boxes.reshape(-1, 4)
    pairs = np.argwhere(np.triu(np.ones((len(things),) * 2), 1))
    return Detections(
        *(step * STRIDE, step / fps, cut, boxes, scores),
        class_scores=np.eye(3, dtype=np.float32)[labels.astype(int)] * scores[:, None],
        appearance=np.eye(4, dtype=np.float32)[looks.astype(int)],
        features={"visual": boxes[:, :2]},
        pairs=pairs,
        pair_features={"union": boxes[pairs, :2].sum(axis=1)},
    )


def link(frames, *, fps=5, cuts=(), drain_every=None, **settings):
    linker, parts = Linker(CLASSES, LinkSettings(**settings), fps=fps), []
    for step, things in enumerate(frames):
        linker.push(detect(step, things, fps=fps, cut=step in cuts))
        if drain_every and step % drain_every == 0:
            parts.append(linker.drain())
    info = VideoInfo(640, 480, STRIDE * fps, STRIDE * len(frames), len(frames) / fps)
    rest, tracks = linker.finish(info)
    parts = [part for part in (*parts, rest) if part is not None]
    return Tubelets.concatenate(parts) if parts else None, tracks


def spans(tracks):
    return [(track.start_frame // STRIDE, track.end_frame // STRIDE) for track in tracks]


def test_a_track_has_the_detectors_boxes_from_its_first_frame_to_the_next_after_its_last():
    rows, tracks = link([[], [thing(0)], [thing(13)], [thing(19)], []])
    assert tracks == (Track(0, "dog", pytest.approx(0.95), 0.2, 0.8, 5, 20),)
    assert rows.boxes_xyxy[:, 0].tolist() == [0, 13, 19]


def test_a_short_gap_is_bridged_with_boxes_and_vectors():
    rows, tracks = link([[thing(0)], [thing(10)], [], [], [thing(40)]])
    assert spans(tracks) == [(0, 5)]
    assert rows.interpolated.tolist() == [False, False, True, True, False]
    assert rows.boxes_xyxy[:, 0] == pytest.approx([0, 10, 20, 30, 40])
    assert rows.features["visual"][:, 0] == pytest.approx([0, 10, 20, 30, 40])


@pytest.mark.parametrize("fps", [2, 5, 30])
@pytest.mark.parametrize("missing, track_count", [(0, 1), (1, 2)])
def test_the_longest_gap_is_in_seconds(fps, missing, track_count):
    seen = [[thing(0)]] * fps
    assert len(link(seen + [[]] * (fps + missing) + seen, fps=fps)[1]) == track_count


def test_frames_further_apart_than_the_longest_gap_still_link():
    assert spans(link([[thing(0)], [thing(20)], [thing(30)]], fps=0.2)[1]) == [(0, 3)]


def test_no_track_crosses_a_cut():
    assert spans(link([[thing(0)]] * 8, cuts=(4,))[1]) == [(0, 4), (4, 8)]


def test_a_track_has_one_label_whatever_single_frames_say():
    labels = ["cat", "dog", "dog", "person", "dog"]
    _, tracks = link([[thing(5 * step, label=label)] for step, label in enumerate(labels)])
    assert [track.label for track in tracks] == ["dog"]


def test_flickers_and_doubtful_objects_are_dropped():
    frames = [[thing(0), thing(200, score=0.6)] for _ in range(10)]
    frames[4].append(thing(400, score=0.99))
    rows, tracks = link(frames)
    assert len(tracks) == 1 and (rows.boxes_xyxy[:, 0] == 0).all()
    assert len(link(frames, confident_score=0.5, min_seen_s=0)[1]) == 3


def test_doubtful_detections_before_and_after_sure_ones_are_kept():
    _, tracks = link([[thing(0, score=score)] for score in [0.6] * 5 + [0.95] * 3 + [0.6] * 30])
    assert spans(tracks) == [(0, 38)]


def test_one_frame_is_enough_in_a_video_or_shot_of_one_frame():
    assert spans(link([[thing(0), thing(200, score=0.6)]])[1]) == [(0, 1)]
    assert spans(link([[]] * 5 + [[thing(0)]] + [[]] * 5, cuts=(5, 6))[1]) == [(5, 6)]


def test_nothing_seen_gives_nothing():
    assert link([]) == link([[], []]) == (None, ())


@pytest.mark.parametrize(
    "inner, track_count",
    [({}, 1), ({"score": 0.995}, 2), ({"label": "cat"}, 2)],
)
def test_a_second_box_on_a_tracked_object_is_no_track(inner, track_count):
    frames = [[thing(10, 10, size=40, **{"score": 0.95} | inner), thing(0, size=100, score=0.999)]]
    assert len(link(frames * 6)[1]) == track_count


def test_objects_that_cross_keep_their_ids():
    rows, tracks = link([[thing(30 * step), thing(310 - 30 * step, 5)] for step in range(11)])
    assert len(tracks) == 2
    assert (np.diff(rows.boxes_xyxy[rows.track_ids == 0, 0]) == 30).all()


def test_looks_tell_apart_objects_that_swap_places_unseen():
    before, after = [thing(0), thing(40, look=1)], [thing(40), thing(0, look=1)]
    rows, _ = link([before] * 3 + [[]] * 3 + [after] * 3)
    assert rows.boxes_xyxy[rows.track_ids == 0, 0][[0, -1]].tolist() == [0, 40]


def test_a_row_of_like_objects_survives_a_jerk_of_the_camera():
    def row(shift):
        return [thing(x + shift, y) for x, y in [(0, 0), (100, 0), (200, 0), (50, 90), (170, 200)]]

    rows, tracks = link([row(0)] * 4 + [row(95)] * 4)
    assert spans(tracks) == [(0, 8)] * 5
    assert (rows.boxes_xyxy[-5:, 0] - rows.boxes_xyxy[:5, 0] == 95).all()


def test_empty_boxes_are_tracked():
    assert spans(link([[thing(5, size=0)]] * 3)[1]) == [(0, 3)]


def random_frames(seed, count=120):
    random = np.random.default_rng(seed)
    places = random.uniform(0, 400, (6, 2)) + random.normal(0, 8, (count, 6, 2)).cumsum(axis=0)
    return [
        [
            thing(*frame[index], score=random.uniform(0.5, 1), look=index % 4)
            for index in random.permutation(6)
            if random.random() < 0.65
        ]
        for frame in places
    ]


@pytest.mark.parametrize("seed", range(5))
def test_rows_and_tracks_agree_however_they_are_drained(seed):
    settings = {"cuts": (50, 52), "confident_score": 0.95, "max_gap_s": 1 + 2 * seed}
    rows, tracks = link(random_frames(seed), **settings)
    streamed, streamed_tracks = link(random_frames(seed), drain_every=3, **settings)
    assert tracks == streamed_tracks and rows.to_tables("v") == streamed.to_tables("v")

    keys = list(zip(rows.frames.tolist(), rows.track_ids.tolist(), strict=True))
    assert keys == sorted(set(keys))
    for track in tracks:
        own = rows.track_ids == track.track_id
        assert rows.frames[own].tolist() == list(range(track.start_frame, track.end_frame, STRIDE))
        assert not rows.interpolated[own][[0, -1]].any()
        assert track.score == pytest.approx(rows.scores[own & ~rows.interpolated].mean())

    pairs = list(map(tuple, rows.pairs.tolist()))
    assert pairs == sorted(set(pairs)) and (rows.pairs[:, 1] < rows.pairs[:, 2]).all()
    row_of = {key: row for row, key in enumerate(keys)}
    vector_of = dict(zip(pairs, rows.pair_features["union"], strict=True))
    for (frame, first, second), vector in vector_of.items():
        both = [row_of[frame, first], row_of[frame, second]]
        if rows.interpolated[both].any():
            assert np.array_equal(vector, vector_of[frame - STRIDE, first, second])
        else:
            assert np.allclose(vector, rows.features["visual"][both].sum(axis=0))


def test_only_the_last_seconds_of_a_long_video_stay_in_memory():
    linker, alive = Linker(CLASSES, LinkSettings(), fps=5), []
    for step, things in enumerate(random_frames(0, 400)):
        detections = detect(step, things)
        detections = replace(detections, features={"visual": detections.features["visual"].copy()})
        alive.append(weakref.ref(detections.features["visual"]))
        linker.push(detections)
        linker.drain()
    gc.collect()
    assert all(vectors() is None for vectors in alive[:-30])

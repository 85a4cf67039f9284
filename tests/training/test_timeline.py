from dataclasses import replace

import numpy as np
import pytest
from support.labelled import labelled

from vidgraph.schemas.scene import Scene
from vidgraph.stages.pairs import describe_pairs
from vidgraph.stages.predict import Reading
from vidgraph.stages.relate import WINDOW_S
from vidgraph.stages.supplied import sample_tracks
from vidgraph.training.timeline import Timeline, has_gaps

EARLY, LATE = range(30, 60), range(210, 240)
BOX = (40, 0, 49, 9)


def two_segments(frame_count=300):
    dog = dict.fromkeys(EARLY, (0, 0, 9, 9)) | dict.fromkeys(LATE, (82, 0, 91, 9))
    tracks = {
        0: ("dog", dog),
        1: ("cat", dict.fromkeys([*EARLY, *LATE], BOX)),
        2: ("bird", dict.fromkeys(LATE, BOX)),
    }
    relations = [(0, "left", 1, 30, 60), (0, "right", 1, 210, 240)]
    relations += [(0, "watch", 1, 30, 60), (0, "watch", 1, 210, 240)]
    video = labelled("v", tracks, relations, frame_count=frame_count)
    tracked = video.video
    return video, Scene(tracked.info, 5.0, tracked.tracks, sample_tracks(tracked, 5.0)[0])


@pytest.mark.parametrize("seed", range(5))
def test_labels_and_tracks_change_over_together_in_a_gap(seed):
    video, scene = two_segments()
    whole = Timeline(video, scene, np.random.default_rng(seed)).video

    spans = {each.predicate: (each.start_frame, each.end_frame) for each in whole.relations}
    changeover = spans["left"][1]
    assert 60 < changeover < 210
    assert spans == {"left": (0, changeover), "right": (changeover, 300), "watch": (0, 300)}
    bird = whole.video.tracks[2]
    assert (bird.start_frame, bird.end_frame) == (changeover, 300)
    rows = whole.video.tubelets.take(whole.video.tubelets.track_ids == 0)
    assert rows.boxes_xyxy[:, 0].tolist() == (82 * (rows.frames >= changeover)).tolist()


@pytest.mark.parametrize("seed", range(5))
def test_probabilities_fade_from_one_segment_into_the_next(seed):
    video, scene = two_segments()
    timeline = Timeline(video, scene, np.random.default_rng(seed))
    pairs = describe_pairs(scene, 8, ())
    late = (pairs.boxes.frames[pairs.subjects] >= 210).astype(np.float32)
    reading = Reading(None, pairs, {}, late[:, None], np.ones(1, bool))

    stretched = timeline.stretch(reading, timeline.fill(scene))

    pairs, values = stretched.pairs, stretched.probabilities[:, 0]
    subjects, objects = pairs.boxes.track_ids[[pairs.subjects, pairs.objects]]
    frames, both = pairs.boxes.frames[pairs.subjects], (subjects == 0) & (objects == 1)
    assert len(np.unique(pairs.runs[both])) == 1
    last_early = scene.tubelets.frames[scene.tubelets.frames < 60].max()
    assert values[both] == pytest.approx(np.interp(frames[both], [last_early, 210], [0, 1]))
    assert set(values[subjects == 2]) == {1}  # the bird has no earlier segment to fade from


def test_a_long_video_is_filled_for_one_window():
    video, scene = two_segments(frame_count=100_000)
    timeline = Timeline(video, scene, np.random.default_rng(0))

    assert WINDOW_S - 1 < timeline.fill(scene).tubelets.times_s[-1] < WINDOW_S
    assert max(each.end_frame for each in timeline.video.relations) == WINDOW_S * scene.info.fps


def test_a_pair_beyond_the_window_leaves_nothing_to_stretch():
    late = range(12_000, 12_030)
    tracks = {
        0: ("dog", dict.fromkeys([*EARLY, *late], BOX)),
        1: ("cat", dict.fromkeys(late, BOX)),
    }
    video = labelled("v", tracks, [(0, "bite", 1, 12_000, 12_030)], frame_count=12_030)
    tracked = video.video
    scene = Scene(tracked.info, 5.0, tracked.tracks, sample_tracks(tracked, 5.0)[0])
    timeline, pairs = Timeline(video, scene, np.random.default_rng(0)), describe_pairs(scene, 8, ())
    reading = Reading(None, pairs, {}, np.ones((len(pairs), 1)), np.ones(1, bool))

    assert timeline.stretch(reading, timeline.fill(scene)) is None


def test_only_a_video_with_unboxed_stretches_has_gaps():
    sparse = two_segments()[0].video

    assert has_gaps(sparse)
    assert not has_gaps(replace(sparse, keyframes_only=True))
    assert not has_gaps(labelled("v", {0: ("dog", BOX)}, []).video)

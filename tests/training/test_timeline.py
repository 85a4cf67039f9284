import numpy as np
import pytest
from support.labelled import labelled

from vidgraph.training.timeline import fill_gaps


@pytest.mark.parametrize("seed", range(5))
def test_segments_are_stretched_over_the_whole_video(seed):
    early, late = range(10, 20), range(60, 70)
    dog = dict.fromkeys(early, (0, 0, 9, 9)) | dict.fromkeys(late, (82, 0, 91, 9))
    tracks = {0: ("dog", dog), 1: ("cat", dict.fromkeys([*early, *late], (40, 0, 49, 9)))}
    relations = [(0, "left", 1, 10, 20), (0, "right", 1, 60, 70)]
    relations += [(0, "watch", 1, 10, 20), (0, "watch", 1, 60, 70)]
    filled = fill_gaps(
        labelled("v", tracks, relations, frame_count=100), np.random.default_rng(seed)
    )

    spans = {each.predicate: (each.start_frame, each.end_frame) for each in filled.relations}
    changeover = spans["left"][1]
    assert 20 < changeover < 60
    assert spans == {"left": (0, changeover), "right": (changeover, 100), "watch": (0, 100)}
    rows = filled.video.tubelets
    assert rows.boxes_xyxy[rows.track_ids == 0, 0] == pytest.approx(
        np.interp(range(100), [19, 60], [0, 82])
    )


def test_a_video_that_is_labelled_throughout_stays_as_it_is():
    video = labelled(
        "v", {0: ("dog", (0, 0, 9, 9)), 1: ("cat", (5, 0, 14, 9))}, [(0, "bite", 1, 3, 9)]
    )
    filled = fill_gaps(video, np.random.default_rng(0))
    assert filled.video is video.video
    assert filled.relations == video.relations

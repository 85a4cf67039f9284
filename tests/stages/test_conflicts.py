import numpy as np
import pytest

from vidgraph.stages.conflicts import cap_opposites, consistent_rows


@pytest.mark.parametrize(
    "first, second, opposed",
    [
        ("left", "right", True),
        ("walk_left", "right", True),
        ("walk_toward", "run_away", True),
        ("look_left", "look_right", True),
        ("larger", "smaller", True),
        ("left", "look_right", False),
        ("turn_left", "right", False),
        ("walk_toward", "look_away", False),
        ("turn_left", "look_right", False),
        ("walk_left", "stand_left", False),
    ],
)
def test_opposites_exclude_each_other_in_spans_and_on_frames(first, second, opposed):
    relations = {"predicate": np.array([first, second], object)}
    for name, value in {"subject_id": 0, "object_id": 1, "start_frame": 0, "end_frame": 9}.items():
        relations[name] = np.full(2, value)
    scores = np.array([[0.9, 0.8]])

    cap_opposites(scores, (first, second), 0.3)

    assert consistent_rows(relations, np.arange(2)).tolist() == ([0] if opposed else [0, 1])
    assert (scores[0] >= 0.3).tolist() == [True, not opposed]

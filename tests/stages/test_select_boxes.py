import numpy as np
import pytest

from vidgraph.schemas.boxes import box_iou
from vidgraph.stages.select_boxes import select_boxes

NAMES = ["person", "horse", "dog", "bear"]


def select(*candidates):
    scores = np.zeros((len(candidates), len(NAMES)), np.float32)
    for row, (label, score, _) in zip(scores, candidates, strict=True):
        row[NAMES.index(label)] = score
    boxes = np.array([box for *_, box in candidates], np.float32).reshape(-1, 4)
    boxes, scores = select_boxes(boxes, scores, NAMES, threshold=0.5, width=200, height=100)
    return [NAMES[index] for index in scores.argmax(axis=1)], boxes.tolist()


@pytest.mark.parametrize(
    "stronger, weaker, score, iou, both_stay",
    [
        ("dog", "bear", 0.7, 0.85, False),
        ("dog", "bear", 0.95, 0.95, False),
        ("dog", "dog", 0.7, 0.6, False),
        ("dog", "horse", 0.7, 0.7, True),
        ("horse", "person", 0.7, 0.85, True),
        ("person", "horse", 0.95, 0.95, True),
        ("person", "dog", 0.6, 0.95, False),
        ("person", "person", 0.95, 0.75, True),
        ("person", "person", 0.95, 0.9, False),
    ],
)
def test_one_object_gets_one_box_and_two_objects_two(stronger, weaker, score, iou, both_stay):
    labels, _ = select((weaker, score, [0, 0, 100 * iou, 50]), (stronger, 0.99, [0, 0, 100, 50]))
    assert labels == ([stronger, weaker] if both_stay else [stronger])


def test_a_suppressed_box_suppresses_no_other():
    dogs = [("dog", 0.8 - x / 400, [x, 0, x + 100, 50]) for x in (0, 20, 40)]
    assert select(*dogs)[1] == [[0, 0, 100, 50], [40, 0, 140, 50]]


def test_boxes_are_clipped_and_weak_or_invisible_ones_dropped():
    assert select(
        ("dog", 0.9, [-5, 40, 230, 120]),
        ("bear", 0.9, [200, 0, 220, 50]),
        ("horse", 0.49, [0, 0, 20, 20]),
    ) == (["dog"], [[0, 40, 200, 100]])
    assert select() == ([], [])


@pytest.mark.parametrize("seed", range(5))
def test_selection_ignores_order_and_is_stable_when_repeated(seed):
    rng = np.random.default_rng(seed)
    boxes = (np.array([20, 10, 150, 90]) + rng.normal(0, 12, (100, 4))).astype(np.float32)
    scores = rng.random((100, 4), np.float32)
    limits = {"threshold": 0.5, "width": 200, "height": 100}
    kept, kept_scores = select_boxes(boxes, scores, NAMES, **limits)
    assert 1 < len(kept) < 100
    assert np.triu(box_iou(kept[:, None], kept[None]), 1).max() <= 0.97
    np.testing.assert_array_equal(select_boxes(boxes[::-1], scores[::-1], NAMES, **limits)[0], kept)
    np.testing.assert_array_equal(select_boxes(kept, kept_scores, NAMES, **limits)[0], kept)

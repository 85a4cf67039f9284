"""The Action Genome protocol, on cases worked out by hand."""

import numpy as np
import pytest
from support.labelled import labelled, predictions

from vidgraph.training.evaluate.action_genome import Graph, add_graph, new_recall
from vidgraph.training.metrics.frames import FrameRecall, PooledPrecision

PERSON, CUP, CHAIR = (0, 0, 9, 9), (20, 0, 29, 9), (40, 0, 49, 9)
ROOM = {0: ("person", PERSON), 1: ("cup", CUP), 2: ("chair", CHAIR)}


def on_frame(frame, *rows):
    return [(s, predicate, o, frame, frame + 1, *score) for s, predicate, o, *score in rows]


def recall_of(truth, rows, *, boxes=None, label_scores=None, detected=False):
    """`rows` are between the boxes of one frame, which are the true ones unless given."""
    boxes = boxes or list(ROOM.values())
    video = labelled("found", dict(enumerate(boxes)), frame_count=1).video
    scores = np.array(label_scores or [1.0] * len(boxes))
    graph = Graph(video, [label for label, _ in boxes], scores, predictions(*on_frame(0, *rows)))
    recall = new_recall()
    add_graph(
        recall, labelled("v", ROOM, on_frame(0, *truth), frame_count=1), graph, detected=detected
    )
    return recall.figures()


def test_the_three_constraints_choose_different_candidates():
    truth = [(0, p, 1) for p in ("looking_at", "in_front_of", "holding", "touching", "wiping")]
    figures = recall_of(
        truth,
        [
            (0, "looking_at", 1, 0.4),  # the best of its group: with and semi
            (0, "unsure", 1, 0.35),
            (0, "in_front_of", 1, 0.9),  # the best of its group, but not above 0.9
            (0, "holding", 1, 0.99),
            (0, "touching", 1, 0.95),  # only second in its group, but above 0.9
            (0, "wiping", 1, 0.1),
        ],
    )
    assert {name: own["R@10"] for name, own in figures.items()} == pytest.approx(
        {"with": 60, "semi": 60, "no": 100}
    )
    assert figures["no"]["mR@10"] == pytest.approx(100 * 5 / 26)


def test_semi_reads_the_probability_and_the_ranking_reads_the_product():
    crowd = [*ROOM.values(), *(("bag", (60 + 10 * i, 0, 69 + 10 * i, 9)) for i in range(10))]
    rows = [(0, "holding", 1, 0.99), *((0, "carrying", 3 + i, 0.91) for i in range(10))]
    scores = [1.0, 0.5, *[1.0] * 11]
    figures = recall_of([(0, "holding", 1)], rows, boxes=crowd, label_scores=scores)
    assert [(own["R@10"], own["R@20"]) for own in figures.values()] == [(0, 100)] * 3


@pytest.mark.parametrize(
    "cup, recall",
    [
        (("cup", (20, 0, 24, 9)), 100),  # 5 of 10 columns, counting both edges
        (("cup", (20, 0, 23, 9)), 0),
        (("dish", CUP), 0),
    ],
)
def test_a_triplet_needs_the_right_class_and_half_of_the_box(cup, recall):
    figures = recall_of([(0, "holding", 1)], [(0, "holding", 1, 0.5)], boxes=[ROOM[0], cup])
    assert figures["no"]["R@10"] == recall


@pytest.mark.parametrize("person_scores, recall", [((0.9, 0.8), 100), ((0.8, 0.9), 0)])
def test_only_a_frames_best_person_is_a_subject(person_scores, recall):
    figures = recall_of(
        [(0, "holding", 1)],
        [(0, "holding", 2, 0.5), (1, "holding", 2, 0.5)],
        boxes=[ROOM[0], ("person", CHAIR), ROOM[1]],
        label_scores=[*person_scores, 1.0],
    )
    assert figures["no"]["R@10"] == recall


@pytest.mark.parametrize("detected, recall", [(False, 100), (True, 0)])
def test_sgdet_drops_the_weaker_of_two_boxes_of_one_class(detected, recall):
    figures = recall_of(
        [(0, "holding", 1)],
        [(0, "wiping", 1, 0.5), (0, "holding", 2, 0.5)],
        boxes=[ROOM[0], ROOM[1], ("cup", (21, 0, 29, 9))],
        label_scores=[1.0, 0.9, 0.8],
        detected=detected,
    )
    assert figures["no"]["R@10"] == recall


def test_recall_averages_frames_and_mean_recall_pools_predicates():
    truth = labelled(
        "v",
        ROOM,
        [(0, "hold", 1, 0, 3), (0, "hold", 1, 0, 1), (0, "sit_on", 2, 0, 1), (0, "hold", 2, 9, 10)],
    )
    rows = on_frame(0, (0, "hold", 1, 0.9)) + on_frame(1, (0, "hold", 1, 0.9))
    rows += on_frame(1, *[(0, "foreign", 1, 1.0)] * 10) + on_frame(3, (0, "hold", 1, 0.9))
    recall = FrameRecall(["hold", "sit_on", "ride"])
    recall.add(truth, truth.video, predictions(*rows), np.arange(4))
    figures = recall.figures()["no"]
    # Frame 2 has no candidates, frame 3 no truth, and frame 9 is not analysed.
    assert figures["R@10"] == pytest.approx(100 * (1 / 2 + 1 + 0) / 3)
    assert figures["mR@10"] == pytest.approx(100 * (2 / 3 + 0 + 0) / 3)


def test_one_candidate_recalls_two_like_triplets_but_hits_only_one():
    tracks = ROOM | {2: ("cup", (21, 0, 29, 9))}
    truth = labelled("v", tracks, on_frame(0, (0, "hold", 1), (0, "hold", 2)))
    recall, precision = FrameRecall(["hold"]), PooledPrecision(["hold"])
    for measure in (recall, precision):
        measure.add(
            truth, truth.video, predictions(*on_frame(0, (0, "hold", 1, 0.5))), np.arange(1)
        )
    assert (recall.figures()["with"]["R@10"], precision.mean()) == (100, 50)


def test_mean_ap_ranks_each_predicate_over_all_images():
    precision = PooledPrecision(["hold", "sit_on", "never_true"])
    for truth, rows in [
        ([(0, "hold", 1)], [(0, "hold", 1, 0.6), (0, "sit_on", 2, 0.9)]),
        ([], [(0, "hold", 1, 0.8), (0, "never_true", 1, 0.9)]),
        ([(0, "hold", 2), (0, "sit_on", 2)], [(0, "hold", 2, 0.9)]),
    ]:
        image = labelled("v", ROOM, on_frame(0, *truth), frame_count=1)
        precision.add(image, image.video, predictions(*on_frame(0, *rows)), np.arange(1))
    assert precision.per_predicate() == pytest.approx({"hold": 100 * (1 + 2 / 3) / 2, "sit_on": 0})
    assert precision.mean() == pytest.approx(100 * 5 / 12)

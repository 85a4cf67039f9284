from dataclasses import replace

import av
import numpy as np
import pytest
from support.detr import write_quick_detr

from vidgraph.models.loading import resolve_perception
from vidgraph.schemas.boxes import box_iou, near_pairs, union_box
from vidgraph.schemas.config import Config
from vidgraph.schemas.frames import Clip, Frame, FrameGroup
from vidgraph.stages import lanes, perceive
from vidgraph.stages.perceive import APPEARANCE_SIZE, Perceiver

FEATURES = ("visual", "union")


def build(features=FEATURES, **settings):
    config = Config(**settings)
    return Perceiver(resolve_perception(config, features), config.detect, features, device="cpu")


def look(perceiver, *frames):
    return [found for (found,) in perceiver([FrameGroup((frame,)) for frame in frames])]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return write_quick_detr(tmp_path_factory.mktemp("detr"), short_side=384)


@pytest.fixture(scope="module")
def perceiver(weights):
    return build(weights=weights)


@pytest.fixture(scope="module")
def street(bikes_mp4):
    """A cyclist among cars, the same a fifth of a second later, and a parked bicycle."""
    with av.open(bikes_mp4) as video:
        return [
            Frame(index, frame.time, frame.to_ndarray(format="rgb24"), starts_shot=index == 200)
            for index, frame in enumerate(video.decode())
            if index in (120, 125, 200)
        ]


def test_a_frame_gives_labelled_boxes_with_their_vectors(perceiver, street):
    found, _, parked = look(perceiver, *street)
    count = len(found.boxes_xyxy)
    assert {"person", "bicycle"} <= {perceiver.class_names[i] for i in found.class_scores.argmax(1)}
    assert (parked.frame, parked.time_s, parked.starts_shot) == (200, 8.0, True)
    assert found.boxes_xyxy.min() >= 0 and (found.boxes_xyxy <= [640, 272] * 2).all()
    assert found.scores.min() >= 0.5
    assert perceiver.vector_sizes == {"visual": 2048, "union": 2048}
    assert found.features["visual"].shape == (count, 2048)
    assert found.appearance.shape == (count, APPEARANCE_SIZE)
    np.testing.assert_allclose(np.linalg.norm(found.appearance, axis=1), 1, atol=1e-5)
    np.testing.assert_array_equal(found.pairs, near_pairs(found.boxes_xyxy, 8))
    arrays = (found.boxes_xyxy, found.scores, found.appearance, found.pair_features["union"])
    assert {array.dtype for array in arrays} == {np.dtype(np.float32)}


def test_an_object_looks_most_like_itself_on_the_next_frame(perceiver, street):
    before, after = look(perceiver, *street[:2])
    overlap = box_iou(before.boxes_xyxy[:, None], after.boxes_xyxy[None])
    followed = overlap.max(axis=1) > 0.7
    assert followed.sum() >= 2
    likeness = before.appearance @ after.appearance.T
    np.testing.assert_array_equal(likeness.argmax(1)[followed], overlap.argmax(1)[followed])


def test_a_result_does_not_depend_on_the_rest_of_the_call(perceiver, street):
    portrait = replace(street[2], rgb=street[2].rgb[:, 200:380])
    (alone,) = look(perceiver, street[0])
    _, (_, among), () = perceiver(
        [FrameGroup((portrait,)), FrameGroup((street[1], street[0])), FrameGroup(())]
    )
    np.testing.assert_array_equal(among.boxes_xyxy, alone.boxes_xyxy)
    np.testing.assert_array_equal(among.features["visual"], alone.features["visual"])


def test_batches_as_on_a_gpu_give_each_frame_its_own_result(weights, street, monkeypatch):
    monkeypatch.setattr(lanes, "plan_lanes", lambda device: lanes.LanePlan(2, 1, 4))
    batching = build(weights=weights, detect={"precision": "fp32", "union_grid": 2})
    for frame, among in zip(street, look(batching, *street), strict=True):
        (alone,) = look(batching, frame)
        assert among.pair_features["union"].shape == (len(among.pairs), 4 * 2048)
        for actual, expected in [
            (among.boxes_xyxy, alone.boxes_xyxy),
            (among.appearance, alone.appearance),
            (among.features["visual"], alone.features["visual"]),
            (among.pair_features["union"], alone.pair_features["union"]),
        ]:
            np.testing.assert_allclose(actual, expected, atol=0.02)


def test_given_boxes_get_the_vectors_that_detected_ones_would(perceiver, street):
    (found,) = look(perceiver, street[0])
    union = union_box(*found.boxes_xyxy[found.pairs[0]])
    odd = [[5, 5, 5, 5], [-50, -50, 700, 300], [900, 0, 950, 40]]
    boxes = np.vstack([union, found.boxes_xyxy[::-1], odd])
    (given,) = look(perceiver, replace(street[0], given_boxes_xyxy=boxes))
    np.testing.assert_allclose(given.boxes_xyxy, boxes)
    expected = np.vstack([found.pair_features["union"][0], found.features["visual"][::-1]])
    np.testing.assert_allclose(given.features["visual"][:-3], expected, atol=1e-4)
    assert np.isfinite(given.features["visual"]).all()


def test_a_frame_with_no_given_boxes_costs_no_pass(perceiver, street, monkeypatch):
    monkeypatch.setattr(perceiver, "_detector", None)
    (found,) = look(perceiver, replace(street[0], given_boxes_xyxy=np.zeros((0, 4))))
    assert found.features["visual"].shape == found.pair_features["union"].shape == (0, 2048)


@pytest.mark.parametrize("size", [(1, 1), (2, 4096), (3000, 16), (2160, 3840)])
def test_any_picture_size_works(perceiver, size):
    (found,) = look(perceiver, Frame(0, 0, np.zeros((*size, 3), np.uint8)))
    assert found.features["visual"].shape == (len(found.boxes_xyxy), 2048)
    assert (found.boxes_xyxy <= size[::-1] * 2).all()


def test_boxes_are_in_the_pictures_own_pixels(perceiver, street):
    large = replace(street[2], rgb=street[2].rgb.repeat(6, axis=0).repeat(6, axis=1))
    small, found = look(perceiver, street[2], large)
    assert box_iou(small.boxes_xyxy[0] * 6, found.boxes_xyxy).max() > 0.9


def test_i3d_alone_loads_no_detector_and_pools_a_group_in_one_pass(monkeypatch):
    class EchoI3d:
        """Its vector is the request, which shows where each row went."""

        vector_size, passes = 5, 0

        def pool(self, clip, times_s, boxes_unit):
            EchoI3d.passes += 1
            return np.column_stack([times_s, boxes_unit]).astype(np.float32)

    monkeypatch.setattr(perceive, "load_i3d", lambda source, device: EchoI3d())
    monkeypatch.setattr("vidgraph.models.i3d_source.resolve", lambda name: object())
    perceiver = build(("i3d", "union_i3d"), tracks="tracks", i3d_weights="inflated")
    rgb, clip = np.zeros((100, 200, 3), np.uint8), Clip(np.zeros(1), np.zeros((1, 8, 8, 3)))
    given = [[[0, 0, 50, 50], [100, 25, 200, 75]], [], [[50, 50, 100, 100]]]
    frames = [Frame(i, i / 4, rgb, given_boxes_xyxy=np.array(b)) for i, b in enumerate(given)]
    (two, none, one), _ = perceiver(
        [FrameGroup(tuple(frames), clip), FrameGroup((frames[1],), clip)]
    )
    assert (perceiver.class_names, EchoI3d.passes) == ((), 1)
    assert two.features["i3d"].tolist() == [[0, 0, 0, 0.25, 0.5], [0, 0.5, 0.25, 1, 0.75]]
    assert two.pair_features["union_i3d"].tolist() == [[0, 0, 0, 1, 0.75]]
    assert one.features["i3d"].tolist() == [[0.5, 0.25, 0.5, 0.5, 1]]
    assert none.features["i3d"].shape == one.pair_features["union_i3d"].shape == (0, 5)

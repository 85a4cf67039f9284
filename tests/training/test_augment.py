import numpy as np
import pytest
from support.scenes import crowd, make_scene

from vidgraph.schemas.annotations import LabelledRelation, LabelledVideo
from vidgraph.schemas.tracks import TrackedVideo
from vidgraph.training import augment
from vidgraph.training.noise import add_doubles, add_noise, add_strays


def labelled(*relations, name="v"):
    scene = crowd(2, 2.0)
    return LabelledVideo(name, TrackedVideo(scene.info, scene.tracks, scene.tubelets), relations)


def test_played_backwards_toward_becomes_away_at_the_mirrored_time():
    video = labelled(
        LabelledRelation(0, "walk_toward", 1, 0, 20), LabelledRelation(1, "left", 0, 10, 60)
    )
    names = ("walk_toward", "walk_away", "left")
    backwards = augment.reverse(video, names)
    assert backwards.relations == (
        LabelledRelation(0, "walk_away", 1, 40, 60),
        LabelledRelation(1, "left", 0, 0, 50),
    )
    rows, twice = video.video.tubelets, augment.reverse(backwards, names)
    assert (backwards.video.tubelets.boxes_xyxy[:2] == rows.boxes_xyxy[-2:]).all()
    assert (twice.relations, twice.video.tracks) == (video.relations, video.video.tracks)
    assert (twice.video.tubelets.frames == rows.frames).all()


def test_a_video_is_played_backwards_only_under_its_data_set_s_own_names():
    for name in ("chase", "move_away_from"):
        video = labelled(LabelledRelation(0, name, 1, 0, 60))
        assert augment.reverse(video, ("chase", "move_away_from")) is video
    video = labelled(LabelledRelation(0, "away", 1, 0, 60))
    assert augment.reverse(video, ("away", "towards")).relations[0].predicate == "towards"


@pytest.mark.parametrize("seed", range(20))
def test_every_noisy_track_has_its_own_id_an_origin_and_one_box_a_frame(seed):
    rng, classes = np.random.default_rng(seed), ("dog", "car")
    scene, origins = add_noise(augment.refilm(crowd(8, 3.0, seed), rng), classes, rng)
    true_ids = dict(origins)
    for add in (add_doubles, add_strays):
        scene, added = add(scene, true_ids, classes, rng)
        assert not added.keys() & origins.keys()
        origins |= added
    rows = scene.tubelets
    assert sorted(track.track_id for track in scene.tracks) == sorted(origins)
    assert set(rows.track_ids.tolist()) == set(origins)
    assert set(origins.values()) == set(range(8))
    assert (np.diff(rows.frames * 1000 + rows.track_ids) > 0).all()


def test_a_video_is_mirrored_only_if_its_predicates_have_mirror_images():
    video = labelled(LabelledRelation(0, "turn_right", 1, 0, 60))
    assert augment.can_mirror(video, ("turn_left", "turn_right"))
    assert not augment.can_mirror(video, ("turn_right",))


@pytest.mark.parametrize(
    "predicates, speeds",
    [
        (["stand_right"], (40, 0)),
        (["walk_right"], (0, -40)),
        (["sit_right", "sit_above"], (0, -40)),
        (["sit_right", "ride"], (0, -40)),
    ],
)
def test_a_tripod_holds_still_what_stands_and_is_not_carried(predicates, speeds):
    """The camera follows the car, so the person drifts across the picture."""
    scene = make_scene([("car", (300, 300, 500, 400)), ("person", (800, 250, 860, 420), (-40, 0))])
    tracked = TrackedVideo(scene.info, scene.tracks, scene.tubelets)
    video = LabelledVideo("v", tracked, tuple(LabelledRelation(1, p, 0, 0, 60) for p in predicates))

    boxes = augment.steady(scene, video).tubelets.boxes_xyxy.reshape(-1, 2, 4)

    assert np.diff(boxes[..., 0], axis=0) * 5 == pytest.approx(np.tile(speeds, (9, 1)), abs=0.01)

from dataclasses import replace

import numpy as np
import pytest
from support.scenes import crowd, make_scene

from vidgraph.schemas.scene import GEOMETRY_SIZES
from vidgraph.stages.pairs import describe_pairs


def test_features_have_the_sizes_that_the_models_are_built_for():
    pairs = describe_pairs(crowd(3, 1.0), 8, GEOMETRY_SIZES)
    for name, (of_box, of_pair) in GEOMETRY_SIZES.items():
        assert sum(values.shape[1] for values in pairs.of_boxes([name])) == of_box
        assert pairs.pair_features[name].shape == (len(pairs), of_pair)


def test_people_are_ranked_by_their_distance_from_a_cup():
    people = [("person", (x, 100, x + 100, 400)) for x in (900, 450, 100)]
    pairs = describe_pairs(
        make_scene([("cup", (500, 200, 530, 240)), *people], 0.2), 8, ["context"]
    )
    ranks = np.expm1(pairs.pair_features["context"][pairs.objects == 0])
    assert ranks[:, 3] == pytest.approx([2, 0, 1])  # among the cup's people
    assert ranks[:, 2] == pytest.approx([0, 0, 0])  # among each person's cups


@pytest.mark.parametrize("seed", range(3))
def test_context_does_not_depend_on_how_tracks_are_numbered(seed):
    scene = crowd(6, 1.0, seed)
    rows, new_ids = scene.tubelets, np.random.default_rng(seed).permutation(6)
    rows = replace(rows, track_ids=new_ids[rows.track_ids])
    renumbered = replace(
        scene,
        tracks=tuple(replace(t, track_id=int(new_ids[t.track_id])) for t in scene.tracks),
        tubelets=rows.take(np.lexsort((rows.track_ids, rows.frames))),
    )
    first, second = (describe_pairs(each, 8, ["context"]) for each in (scene, renumbered))
    ids = new_ids[first.boxes.track_ids]
    order = np.lexsort((first.times_s, ids[first.objects], ids[first.subjects]))
    assert (first.pair_features["context"][order] == second.pair_features["context"]).all()

"""A GPU's results against the CPU's. The other tests also use a GPU wherever `auto` would."""

import av
import numpy as np
import pytest
import torch
from pytorchvideo.models.hub import i3d_r50
from support.scenes import crowd

from vidgraph.models import i3d_source
from vidgraph.models.catalog import MODEL_NAMES, find_checkpoints
from vidgraph.models.i3d import I3d
from vidgraph.models.loading import resolve_perception
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.config import Config
from vidgraph.schemas.frames import Clip, Frame, FrameGroup
from vidgraph.schemas.settings.relate import RelateSettings
from vidgraph.stages.perceive import Perceiver
from vidgraph.stages.predict import Predictor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

FEATURES = ("visual", "union")


def perceive(frames, device, **detect):
    config = Config(detect=detect)
    source = resolve_perception(config, FEATURES)
    perceiver = Perceiver(source, config.detect, FEATURES, device=device)
    return perceiver([FrameGroup(tuple(frames))])[0]


def cosines(ours, theirs):
    return torch.cosine_similarity(torch.tensor(ours), torch.tensor(theirs)).numpy()


@pytest.fixture(scope="module")
def street(bikes_mp4):
    with av.open(bikes_mp4) as video:
        return [
            Frame(index, frame.time, frame.to_ndarray(format="rgb24"))
            for index, frame in enumerate(video.decode())
            if index in (110, 120, 200)
        ]


@pytest.fixture(scope="module")
def on_cpu(street):
    return perceive(street, "cpu", precision="fp32")


def assert_same_objects(found, expected):
    sure = expected.scores > 0.9
    overlap = box_iou(expected.boxes_xyxy[sure, None], found.boxes_xyxy[None])
    same = overlap.argmax(axis=1)
    assert overlap.max(axis=1).min() > 0.9
    assert (found.class_scores[same].argmax(1) == expected.class_scores[sure].argmax(1)).all()
    assert cosines(found.features["visual"][same], expected.features["visual"][sure]).min() > 0.99
    assert cosines(found.appearance[same], expected.appearance[sure]).min() > 0.99


@pytest.mark.parametrize("detect", [{}, {"precision": "fp32"}], ids=["default", "fp32"])
def test_every_frame_of_many_batches_has_the_cpus_objects(street, on_cpu, detect):
    for index, found in enumerate(perceive(street * 45, "cuda", **detect)):
        assert_same_objects(found, on_cpu[index % 3])


def test_a_gpu_with_one_gigabyte_free_gives_the_same_objects(street, on_cpu):
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e9 / torch.cuda.mem_get_info()[1])
    shortages = torch.cuda.memory_stats().get("num_ooms", 0)
    try:
        results = perceive(street * 45, "cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_stats()["num_ooms"] > shortages
    for index, found in enumerate(results):
        assert_same_objects(found, on_cpu[index % 3])


def test_i3d_gives_the_cpus_vectors(street, tmp_path):
    torch.manual_seed(0)
    model = i3d_r50()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.weight.data.uniform_(0.3, 0.9)  # some start at 0, which would hide their block
    torch.save({"model_state": model.state_dict()}, tmp_path / "i3d.pyth")
    source = i3d_source.resolve(str(tmp_path / "i3d.pyth"))
    clip = Clip(np.arange(8) / 4, np.stack([frame.rgb[:256] for frame in (street * 3)[:8]]))
    times_s, boxes = np.array([0.1, 1.7]), np.array([[0, 0, 1, 1], [0.4, 0.2, 0.6, 0.9]])
    found, expected = (I3d(source, on).pool(clip, times_s, boxes) for on in ("cuda", "cpu"))
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)


def test_the_predicate_models_give_the_cpus_scores():
    scene, checkpoints = crowd(12, 4), find_checkpoints(MODEL_NAMES)
    found, expected = (
        Predictor(checkpoints, min_score=0, settings=RelateSettings(), device=on)(scene)
        for on in ("cuda", "cpu")
    )
    for column in ("score", "aleatoric", "epistemic"):
        differences = np.abs(found.frame_relations[column] - expected.frame_relations[column])
        assert np.quantile(differences, 0.9999) < 0.01
    best, expected_best = (np.sort(r.relations["score"])[-50:] for r in (found, expected))
    np.testing.assert_allclose(best, expected_best, atol=0.02)

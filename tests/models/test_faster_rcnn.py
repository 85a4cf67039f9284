import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from support.faster_rcnn import CLASS_NAMES, HEIGHT, WIDTH, draw, scene, train
from support.labelled import command, evaluate, write_action_genome
from support.videos import write_video

from vidgraph.models import faster_rcnn_source
from vidgraph.pipeline.session import local_ray
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.config import load_config
from vidgraph.schemas.errors import SetupError, UsageError

pytestmark = pytest.mark.detectron2


@pytest.fixture(scope="module", autouse=True)
def _detectron2(needs):
    needs(find_spec("detectron2"), "detectron2")


@pytest.fixture(scope="module")
def fpn(tmp_path_factory):
    return train("FPN", tmp_path_factory.mktemp("fpn"))


@pytest.fixture(scope="module")
def c4(tmp_path_factory):
    return train("C4", tmp_path_factory.mktemp("c4"))


def configure(weights=None, **detect):
    detect = {"class_names": CLASS_NAMES} | detect
    return load_config(detector="faster-rcnn", weights=weights, detect=detect)


def load(weights, **detect):
    from vidgraph.models.faster_rcnn import FasterRcnn

    return FasterRcnn(faster_rcnn_source.resolve(configure(weights, **detect)), "cpu")


def pictures(count):
    return torch.tensor(np.stack([scene(seed)[0] for seed in range(count)]))


def saved_state(cfg):
    return torch.load(cfg.MODEL.WEIGHTS)["model"]


@pytest.fixture
def fpn_config(fpn):
    return fpn.MODEL.WEIGHTS.replace("model_final.pth", "config.yaml")


@pytest.mark.parametrize("backbone", ["fpn", "c4"])
def test_a_batch_gives_the_boxes_of_the_default_predictor(backbone, request):
    from detectron2.engine import DefaultPredictor

    cfg = request.getfixturevalue(backbone)
    predictor, batch = DefaultPredictor(cfg), pictures(12)
    output = load(cfg.MODEL.WEIGHTS)(batch)
    found = 0
    for seed, rgb in enumerate(batch.numpy()):
        expected = predictor(rgb[:, :, ::-1])["instances"]
        scores, labels = output.class_scores[seed].max(dim=1)
        boxes, labels = output.boxes_xyxy[seed, scores > 0].numpy(), labels[scores > 0].numpy()
        assert labels.tolist() == expected.pred_classes.tolist()
        assert (box_iou(boxes, expected.pred_boxes.tensor.numpy()) >= 0.99).all()
        np.testing.assert_allclose(scores[scores > 0], expected.scores, atol=0.01)
        found += len(set(labels[box_iou(boxes, scene(seed)[1][labels]) > 0.5]))
    assert found >= 18, "the comparison means little unless the model finds most of the 24 blocks"


@pytest.mark.parametrize("backbone", ["fpn", "c4"])
def test_visual_vectors_are_those_that_detectron2_classifies(backbone, request):
    from detectron2.engine import DefaultPredictor

    cfg, seen = request.getfixturevalue(backbone), {}
    predictor = DefaultPredictor(cfg)
    heads = predictor.model.roi_heads
    heads.register_forward_pre_hook(lambda _, inputs: seen.update(proposals=inputs[2][0]))
    heads.box_predictor.register_forward_pre_hook(lambda _, inputs: seen.update(vectors=inputs[0]))
    predictor(scene(0)[0][:, :, ::-1])
    boxes = seen["proposals"].proposal_boxes.tensor * HEIGHT / cfg.INPUT.MIN_SIZE_TEST

    detector = load(cfg.MODEL.WEIGHTS)
    output = detector(pictures(2).flip(0), detect=False)
    rois = torch.nn.functional.pad(boxes * torch.tensor(output.map_scale_xy * 2), (1, 0), value=1)
    on_the_other_picture = torch.tensor([[0.0, 1, 1, 3, 3]])
    vectors = detector.visual_vectors(output.feature_map, torch.cat([rois, on_the_other_picture]))
    assert output.boxes_xyxy.shape == (2, 0, 4)
    assert output.feature_map.shape[1] == detector.map_channels
    assert vectors.shape == (len(boxes) + 1, detector.visual_size)
    assert (torch.cosine_similarity(vectors[:-1], seen["vectors"]) > 0.999).all()
    del output
    assert not detector._other_levels


def test_a_batch_without_detections_has_no_rows(fpn):
    detector = load(fpn.MODEL.WEIGHTS, threshold=0.99999)
    output = detector(torch.full((2, HEIGHT, WIDTH, 3), 110, dtype=torch.uint8))
    assert output.class_scores.shape == (2, 0, 2)
    assert detector.visual_vectors(output.feature_map, torch.zeros(0, 5)).shape == (0, 48)


def test_the_zoo_format_and_a_file_of_class_names_give_the_same_model(fpn, fpn_config, tmp_path):
    arrays = {key: tensor.numpy() for key, tensor in saved_state(fpn).items()}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps({"model": arrays, "__author__": "x"}, 2))
    (tmp_path / "names.txt").write_bytes(b"\xef\xbb\xbfPerson\r\n\r\nHot Dog\r\n")
    detector = load(
        tmp_path / "zoo.pkl", config=fpn_config, class_names=str(tmp_path / "names.txt")
    )
    assert detector.class_names == ("person", "hot_dog")
    expected = load(fpn.MODEL.WEIGHTS)(pictures(1))
    assert torch.equal(detector(pictures(1)).boxes_xyxy, expected.boxes_xyxy)


def test_the_default_is_cocos_resnet_101_from_the_zoo(tmp_path, monkeypatch):
    from detectron2 import model_zoo
    from detectron2.modeling import build_model

    from vidgraph.models.faster_rcnn import FasterRcnn

    cfg = model_zoo.get_config(faster_rcnn_source.DEFAULT_CONFIG)
    cfg.MODEL.DEVICE = "cpu"
    arrays = {key: tensor.numpy() for key, tensor in build_model(cfg).state_dict().items()}
    (tmp_path / "zoo.pkl").write_bytes(pickle.dumps({"model": arrays}))
    urls = []
    monkeypatch.setattr(
        faster_rcnn_source, "download", lambda url: urls.append(url) or tmp_path / "zoo.pkl"
    )
    config = load_config(detector="faster-rcnn")
    assert faster_rcnn_source.describe(config) == "COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml"
    detector = FasterRcnn(faster_rcnn_source.resolve(config), "cpu")
    assert urls == [model_zoo.get_checkpoint_url(faster_rcnn_source.DEFAULT_CONFIG)]
    assert (len(detector.class_names), detector.class_names[9]) == (80, "traffic_light")
    assert (detector.visual_size, detector.map_channels) == (1024, 256)

    with pytest.raises(SetupError, match=r"no place for backbone\.bottom_up\.res4\.6"):
        load(
            tmp_path / "zoo.pkl", config="COCO-Detection/faster_rcnn_R_50_FPN_1x", class_names=None
        )


@pytest.mark.parametrize(
    "detect, message",
    [
        ({"class_names": None}, "does not name its 2 classes"),
        ({"class_names": ("background", "a", "b")}, "has 2 classes, but 3 are named"),
        ({"config": "COCO-Detection/faster_rcnn_R_50_C4_1x"}, "does not fit the detectron2 config"),
        ({"config": "Misc/cascade_mask_rcnn_R_50_FPN_1x"}, "ROI_HEADS.NAME is CascadeROIHeads"),
    ],
)
def test_weights_that_do_not_fit_are_refused(fpn, detect, message):
    with pytest.raises(SetupError, match=message):
        load(fpn.MODEL.WEIGHTS, **detect)


def test_wrong_calls_are_refused_before_any_model_is_built(fpn_config, tmp_path):
    (tmp_path / "code.yaml").write_text("MODEL: !!python/object/apply:print [ran]")
    for config, message in [
        (configure(config="COCO-Detection/faster_rcnn_R_101_C4"), "R_101_C4_3x.yaml"),
        (configure(config=fpn_config), "Pass --weights"),
        (configure("nowhere.pth"), "nowhere.pth is not a file"),
        (configure(config=str(tmp_path / "code.yaml")), "Cannot read the detectron2 config"),
        (configure(config="COCO-Detection/rpn_R_50_C4_1x"), "not a Faster R-CNN"),
        (configure(class_names=("Dog", "dog")), "'dog' 2 times"),
    ]:
        with pytest.raises(UsageError, match=message):
            faster_rcnn_source.describe(config)


def test_the_fingerprint_follows_content_and_needs_no_torch(fpn, fpn_config, tmp_path):
    moved = shutil.copy(fpn.MODEL.WEIGHTS, tmp_path)
    shutil.copy(fpn_config, tmp_path)
    fingerprint = faster_rcnn_source.describe(configure(fpn.MODEL.WEIGHTS))
    assert faster_rcnn_source.describe(configure(moved)) == fingerprint
    assert faster_rcnn_source.describe(configure(moved, class_names=("a", "b"))) != fingerprint
    program = (
        "import sys; from vidgraph.models import faster_rcnn_source as source;"
        "from vidgraph.schemas.config import load_config;"
        "source.resolve(load_config(weights=sys.argv[1])); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, moved], check=True)


@pytest.fixture(scope="module")
def ray():
    with local_ray(num_cpus=2):
        yield


def test_run_turns_a_video_into_relations(fpn, ray, tmp_path):
    boxes = [[(10 + n, 20, 55 + n, 68), (100, 60, 144, 102)] for n in range(20)]
    write_video(tmp_path / "blocks.mp4", (draw(each, 0) for each in boxes), fps=10)
    (tmp_path / "run.yaml").write_text(
        "{detect: {class_names: [person, dog]}, link: {confident_score: 0.6}}"
    )
    out, detector = tmp_path / "out", ("--detector", "faster-rcnn", "--weights", fpn.MODEL.WEIGHTS)
    command(
        "run",
        tmp_path / "blocks.mp4",
        "-o",
        out,
        "-c",
        tmp_path / "run.yaml",
        *detector,
        *("--features", "visual,union"),
        *("--min-score", 0.05),  # this toy detector is unsure of its tracks
    )
    assert sorted(pq.read_table(out / "tracks")["label"].to_pylist()) == ["dog", "person"]
    relations = pq.read_table(out / "relations").to_pylist()
    assert relations
    assert all({row["subject"], row["object"]} == {"dog", "person"} for row in relations)
    assert pq.read_table(out / "features/visual")["vector"].type.list_size == 48
    assert len(pq.read_table(out / "features/union")) == 10


def test_the_three_tasks_of_action_genome(fpn, ray, tmp_path):
    """The dog is held when it is right of the person. Unlabelled frames are blank."""
    frames, root = {}, tmp_path / "ag"
    (root / "videos").mkdir(parents=True)
    for video in range(16):
        pictures = np.zeros((7, HEIGHT, WIDTH, 3), np.uint8)
        for frame in (1, 3, 6):
            pictures[frame], (person, dog) = scene(10 * video + frame)
            contact = "holding" if dog[0] > person[0] else "not_contacting"
            objects = [("dog", dog.tolist(), "looking_at", ["in_front_of"], [contact])]
            split = "train" if video < 12 else "test"
            frames[f"V{video}.mp4/{frame + 1:06}.png"] = (split, person, objects)
        write_video(root / f"videos/V{video}.mp4", pictures, fps=24)
    write_action_genome(root, frames)
    config, recipe, checkpoint = (tmp_path / name for name in ("c.yaml", "r.yaml", "m.safetensors"))
    config.write_text(configure(fpn.MODEL.WEIGHTS).model_dump_json(exclude_unset=True))
    recipe.write_text("{features: [visual, union], min_steps: 0, epochs: 25, batch_rows: 24}")
    command("train", "tempura", root, "-o", checkpoint, "-c", recipe, "--run-config", config)

    for task, least in {"predcls": 90, "sgcls": 90, "sgdet": 70}.items():
        figures = evaluate(root, "--model", checkpoint, "--task", task, "-c", config)
        assert figures["frames"]["with"]["R@10"] >= least
        assert figures["frames"]["with"]["R@10"] > figures["prior"]["frames"]["with"]["R@10"] > 50
    with pytest.raises(UsageError, match="SGCls needs --detector faster-rcnn"):
        evaluate(root, "--model", checkpoint, "--task", "sgcls")

import pickle
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from support.faster_rcnn import CLASS_NAMES, HEIGHT, WIDTH, scene, train

from vidgraph.models import faster_rcnn_source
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


def test_c4_visual_vectors_are_those_that_detectron2_classifies(c4):
    from detectron2.engine import DefaultPredictor
    from detectron2.structures import Boxes

    predictor, (rgb, boxes) = DefaultPredictor(c4), scene(0)
    maps = {}
    predictor.model.backbone.register_forward_hook(lambda _, __, output: maps.update(output))
    predictor(rgb[:, :, ::-1])
    heads = predictor.model.roi_heads
    with torch.no_grad():
        pooled = heads.pooler([maps["res4"]], [Boxes(torch.tensor(boxes * 0.75))])
        expected = heads.res5(pooled).mean(dim=(2, 3))

    detector = load(c4.MODEL.WEIGHTS)
    output = detector(pictures(2).flip(0), detect=False)
    cells = torch.tensor(boxes) * torch.tensor(output.map_scale_xy * 2)
    vectors = detector.visual_vectors(output.feature_map, torch.cat([torch.ones(2, 1), cells], 1))
    assert output.boxes_xyxy.shape == (2, 0, 4)
    assert output.feature_map.shape[1] == detector.map_channels
    assert vectors.shape == (2, detector.visual_size)
    assert (torch.cosine_similarity(vectors, expected) > 0.999).all()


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

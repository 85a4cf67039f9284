"""vidgraph's DETR against transformers', which defines what is right."""

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig
from transformers.image_transforms import get_size_with_aspect_ratio

from vidgraph.models.detr.arithmetic import Arithmetic, choose_arithmetic
from vidgraph.models.detr.detector import Detr, resize_in_floats
from vidgraph.models.detr.source import DEFAULT_WEIGHTS, resolve
from vidgraph.models.detr.spec import parse_spec
from vidgraph.models.detr.winograd import WinogradConvolution
from vidgraph.schemas.boxes import box_iou
from vidgraph.schemas.config import Config

CPU = torch.device("cpu")
PLAIN = Arithmetic(CPU, torch.float32)
HAS_ONEDNN = choose_arithmetic("cpu", fp32=True).onednn
EXACT_PATHS = {
    "plain": PLAIN,
    "onednn": Arithmetic(CPU, torch.float32, onednn=HAS_ONEDNN),
    "winograd": Arithmetic(CPU, torch.float32, onednn=HAS_ONEDNN, winograd=True),
}


def run_stock(weights, pictures):
    """Boxes in pixels and scores of all outputs, per picture."""
    processor = DetrImageProcessor.from_pretrained(weights)
    model = DetrForObjectDetection.from_pretrained(weights)
    results = []
    for rgb in pictures:
        with torch.no_grad():
            output = model(**processor(images=Image.fromarray(rgb), return_tensors="pt"))
        centres, sides = np.split(output.pred_boxes[0].numpy(), 2, axis=1)
        shares = np.hstack([centres - sides / 2, centres + sides / 2])
        results.append((shares * (rgb.shape[1::-1] * 2), output.logits[0].softmax(-1).numpy()))
    return results


@pytest.fixture(scope="module")
def street(bikes_mp4):
    with av.open(bikes_mp4) as video:
        return next(f for i, f in enumerate(video.decode()) if i == 110).to_ndarray(format="rgb24")


@pytest.fixture(scope="module")
def stock_on_street(street):
    return run_stock(DEFAULT_WEIGHTS, [street])[0]


def test_real_weights_in_fp32_give_the_stock_models_numbers(street, stock_on_street):
    source = resolve(Config())
    output = Detr(source, EXACT_PATHS["winograd"])(torch.tensor(street)[None])
    boxes, scores = stock_on_street
    np.testing.assert_allclose(output.boxes_xyxy[0], boxes, atol=0.2)
    np.testing.assert_allclose(
        output.class_scores[0], scores[:, list(source.spec.classes)], atol=2e-3
    )


def test_this_processors_default_path_keeps_the_detections(street, stock_on_street):
    source = resolve(Config())
    output = Detr(source, choose_arithmetic("cpu", fp32=False))(torch.tensor(street)[None])
    boxes, scores = stock_on_street
    scores = scores[:, list(source.spec.classes)]
    sure = scores.max(axis=1) > 0.9
    assert sure.sum() >= 4
    assert box_iou(output.boxes_xyxy[0].numpy(), boxes)[sure].min() > 0.9
    assert (output.class_scores[0].numpy().argmax(axis=1) == scores.argmax(axis=1))[sure].all()


def own_resnet(layer_type):
    sizes = {"embedding_size": 8, "hidden_sizes": [16, 16, 32, 32], "depths": [1, 2, 1, 2]}
    return {
        "backbone_config": ResNetConfig(**sizes, layer_type=layer_type, out_features=["stage4"])
    }


def write_random_detr(folder, backbone, **saving):
    torch.manual_seed(0)
    config = DetrConfig(
        **backbone,
        d_model=32,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=4,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        num_queries=7,
        init_std=0.2,
        id2label={0: "Fork Lift", 1: "hat", 2: "pallet"},
    )
    model = DetrForObjectDetection(config)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(*((0.5, 1.0) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
    model.save_pretrained(folder, **saving)
    size = {"shortest_edge": 96, "longest_edge": 150}
    DetrImageProcessor(size=size, image_mean=[0.3, 0.5, 0.6]).save_pretrained(folder)
    return resolve(Config(weights=folder))


@pytest.mark.parametrize(
    "backbone, saving",
    [
        (own_resnet("bottleneck"), {}),
        (own_resnet("basic"), {"save_original_format": False}),
        ({"backbone": "resnet18", "dilation": True}, {}),
        ({"backbone": "resnet26", "dilation": True}, {"save_original_format": False}),
    ],
    ids=["own-bottleneck", "own-basic", "timm-basic-dc5", "timm-bottleneck-dc5"],
)
def test_a_users_checkpoint_gives_the_stock_numbers_on_every_path(tmp_path, backbone, saving):
    source = write_random_detr(tmp_path, backbone, **saving)
    pictures = np.random.default_rng(0).integers(0, 256, (2, 211, 120, 3), np.uint8)
    expected = run_stock(tmp_path, pictures)
    for name, arithmetic in EXACT_PATHS.items():
        detector = Detr(source, arithmetic)
        output = detector(torch.from_numpy(pictures))
        assert detector.class_names == ("fork_lift", "hat", "pallet")
        map_size = np.multiply(output.map_scale_xy, (120, 211))[::-1]
        assert output.feature_map.shape[2:] == tuple(np.ceil(map_size))
        for index, (boxes, scores) in enumerate(expected):
            np.testing.assert_allclose(output.boxes_xyxy[index], boxes, atol=0.05, err_msg=name)
            np.testing.assert_allclose(output.class_scores[index], scores[:, :3], atol=3e-4)


def test_the_gpus_arithmetic_traces_as_whole_graphs_and_agrees_with_fp32(tmp_path):
    source = write_random_detr(tmp_path, own_resnet("bottleneck"))
    rgb = torch.randint(0, 256, (2, 96, 128, 3), dtype=torch.uint8)
    expected = Detr(source, PLAIN)(rgb)
    half = Detr(source, Arithmetic(CPU, torch.float16))
    half._resize = resize_in_floats
    half._run_backbone = torch.compile(half._run_backbone, backend="eager", fullgraph=True)
    half._run_transformer = torch.compile(half._run_transformer, backend="eager", fullgraph=True)
    output = half(rgb)
    torch.testing.assert_close(output.boxes_xyxy, expected.boxes_xyxy, atol=1.0, rtol=0)
    torch.testing.assert_close(output.class_scores, expected.class_scores, atol=0.01, rtol=0)


@pytest.mark.parametrize("size", [(100, 235), (566, 1333)])
def test_the_gpus_resize_is_within_one_level_of_the_stock_one(street, size):
    pictures = torch.tensor(street)[None].permute(0, 3, 1, 2)
    stock = F.interpolate(pictures, size, mode="bilinear", antialias=True)
    assert (resize_in_floats(pictures, size).int() - stock).abs().max() <= 1


@settings(max_examples=300, derandomize=True)
@given(st.integers(4, 8000), st.integers(4, 8000))
def test_pictures_are_scaled_to_the_stock_size(height, width):
    expected = get_size_with_aspect_ratio((height, width), 800, 1333)
    assert parse_spec(b"{}", None, "").input_size(height, width) == expected


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(1, 2), st.integers(1, 150), st.integers(1, 150))
def test_winograd_equals_the_direct_convolution(count, height, width):
    torch.manual_seed(0)
    x = torch.randn(count, 5, height, width).contiguous(memory_format=torch.channels_last)
    weight, bias = torch.randn(7, 5, 3, 3), torch.randn(7)
    expected = F.conv2d(x, weight, bias, padding=1).relu()
    torch.testing.assert_close(WinogradConvolution(weight, bias)(x), expected, atol=1e-3, rtol=0)

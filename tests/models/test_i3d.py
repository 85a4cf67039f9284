import numpy as np
import pytest
import safetensors.torch
import torch
from pytorchvideo.models.hub import i3d_r50
from pytorchvideo.models.hub.resnet import checkpoint_paths
from torchvision.ops import roi_align

from vidgraph.models import i3d_source
from vidgraph.models.i3d import I3d
from vidgraph.models.pooling import SAMPLES_ACROSS
from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.schemas.frames import Clip

TIMES_S = np.arange(i3d_source.CLIP_FRAMES) / 4
WHOLE = np.array([[0.0, 0.0, 1.0, 1.0]])


def sliding_block():
    rgb = np.random.default_rng(0).integers(0, 80, (1, 64, 96, 3), np.uint8).repeat(8, axis=0)
    for index, picture in enumerate(rgb):
        picture[16:48, 8 * index : 8 * index + 32] = (250, 200, 40)
    return rgb


@pytest.fixture(scope="module")
def reference():
    """pytorchvideo's model, with batch norms that are not the identity."""
    torch.manual_seed(0)
    model = i3d_r50().eval()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm3d):
            module.weight.data.uniform_(0.3, 0.9)
            module.bias.data.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.1)
            module.running_var.uniform_(0.5, 2)
    return model


@pytest.fixture(scope="module")
def from_file(reference, tmp_path_factory):
    path = tmp_path_factory.mktemp("i3d") / "I3D_8x8_R50.pyth"
    torch.save({"model_state": reference.state_dict(), "epoch": 195, "cfg": "text"}, path)
    return I3d(i3d_source.resolve(str(path)), "cpu")


@pytest.fixture(scope="module")
def inflated():
    return I3d(i3d_source.resolve("inflated"), "cpu")


@torch.no_grad()
def test_vectors_equal_roi_align_on_a_direct_call(reference, from_file):
    rgb = sliding_block()
    maps = ((torch.tensor(rgb) / 255 - 0.45) / 0.225).permute(3, 0, 1, 2)[None]
    for block in reference.blocks[:5]:
        maps = block(maps)
    boxes = np.array([[0.1, 0.2, 0.6, 0.9], [0, 0, 1, 1], [0.5, 0.1, 0.7, 0.4], [0, 0.5, 0.3, 1]])
    times_s, slices = np.array([1.9, 0.0, 0.6, 0.2]), [3, 0, 1, 0]
    rois = torch.tensor(np.c_[slices, boxes * [96, 64, 96, 64]], dtype=torch.float32)
    expected = roi_align(
        maps[0].transpose(0, 1), rois, 1, 1 / 16, SAMPLES_ACROSS, aligned=True
    ).flatten(1)

    vectors = from_file.pool(Clip(TIMES_S, rgb), times_s, boxes)
    assert vectors.dtype == np.float32
    assert expected.std() > 0.05
    np.testing.assert_allclose(vectors, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("weights", ["from_file", "inflated"])
def test_vectors_change_when_the_clip_is_played_backwards(weights, request):
    """The same two pictures are compared, so only the direction of time differs."""
    model, rgb = request.getfixturevalue(weights), sliding_block()
    forwards = model.pool(Clip(TIMES_S, rgb), np.array([0.6]), WHOLE)
    backwards = model.pool(Clip(TIMES_S, rgb[::-1].copy()), np.array([1.15]), WHOLE)
    assert np.linalg.norm(forwards - backwards) > 0.005 * np.linalg.norm(forwards)


def test_one_forward_pass_serves_every_box_and_none_is_made_for_no_box(from_file):
    passes = []
    with from_file._model.register_forward_hook(lambda *_: passes.append(1)):
        clip = Clip(TIMES_S, sliding_block())
        assert from_file.pool(clip, np.linspace(0, 2, 20), WHOLE.repeat(20, 0)).shape == (20, 1024)
        assert from_file.pool(clip, np.zeros(0), np.zeros((0, 4))).shape == (0, 1024)
    assert len(passes) == 1


@torch.no_grad()
def test_inflated_weights_see_a_still_clip_as_the_2d_network_sees_the_picture(inflated):
    from torchvision.models import resnet50

    resnet = resnet50().eval()
    resnet.load_state_dict(safetensors.torch.load(i3d_source.resolve("inflated").data))
    picture = sliding_block()[3]
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    to_res4 = torch.nn.Sequential(*list(resnet.children())[:7])
    expected = to_res4(((torch.tensor(picture) / 255 - mean) / std).permute(2, 0, 1)[None])
    vectors = inflated.pool(
        Clip(TIMES_S, picture[None].repeat(8, axis=0)), TIMES_S[::2], WHOLE.repeat(4, 0)
    )
    cosines = torch.cosine_similarity(torch.tensor(vectors), expected.mean(dim=(2, 3)))
    # The first slices border on the zeros that pad the clip.
    assert cosines[-1] > 0.999
    assert cosines.min() > 0.9


def test_kinetics_names_the_file_that_pytorchvideo_downloads():
    assert checkpoint_paths["i3d_r50"] == i3d_source.KINETICS_URL
    assert i3d_source.describe("Kinetics") == i3d_source.describe("i3d_r50") == "kinetics"


@pytest.mark.parametrize("name, message", [(None, "need --i3d-weights"), ("x.pth", "not exist")])
def test_there_are_no_default_weights(name, message):
    with pytest.raises(UsageError, match=message):
        i3d_source.resolve(name)


def test_weights_of_another_model_are_refused(tmp_path):
    torch.save({"blocks.0.conv.weight": torch.zeros(64, 3, 1, 7, 7)}, tmp_path / "slow.pyth")
    with pytest.raises(SetupError, match=r"not weights of pytorchvideo's i3d_r50: blocks\.0\.conv"):
        I3d(i3d_source.resolve(str(tmp_path / "slow.pyth")), "cpu")

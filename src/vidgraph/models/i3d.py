"""Vectors of motion and appearance: RoIAlign on the res4 map of pytorchvideo's I3D ResNet-50."""

import re
import warnings
from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from vidgraph.models.i3d_source import I3dSource
from vidgraph.models.pooling import pool_rois
from vidgraph.models.state import load_whole, read_state
from vidgraph.schemas.frames import Clip

_BLOCKS_TO_RES4 = 5  # the stem, res2, a pooling over time, res3 and res4
_STRIDE = 16
_KINETICS_MEAN_STD = ((0.45, 0.45, 0.45), (0.225, 0.225, 0.225))
_IMAGENET_MEAN_STD = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_PREVIOUS_FRAME_SHARE = 0.25
_CONV_NORM_PAIRS = (
    ("conv", "norm"),
    ("branch1_conv", "branch1_norm"),
    *((f"conv_{part}", f"norm_{part}") for part in "abc"),
)
# From pytorchvideo's names to timm's.
_RESNET_NAMES = (
    (r"^blocks\.0\.conv", "conv1"),
    (r"^blocks\.0\.norm", "bn1"),
    *((rf"^blocks\.{block}\.res_blocks", f"layer{n}") for n, block in enumerate((1, 3, 4), 1)),
    ("branch1_conv", "downsample.0"),
    ("branch1_norm", "downsample.1"),
    *((rf"branch2\.conv_{part}", f"conv{n}") for n, part in enumerate("abc", 1)),
    *((rf"branch2\.norm_{part}", f"bn{n}") for n, part in enumerate("abc", 1)),
)


class I3d:
    vector_size = 1024

    def __init__(self, source: I3dSource, device: str) -> None:
        self._device = torch.device(device)
        self._dtype = torch.float16 if self._device.type == "cuda" else torch.float32
        model = build_backbone(source)
        _fold_batch_norms(model)
        self._model = model.to(self._device, self._dtype).to(memory_format=torch.channels_last_3d)
        mean_std = _IMAGENET_MEAN_STD if source.inflate else _KINETICS_MEAN_STD
        self._mean, self._std = 255 * torch.tensor(mean_std, device=self._device)

    @torch.inference_mode()
    def pool(self, clip: Clip, times_s: np.ndarray, boxes_unit: np.ndarray) -> np.ndarray:
        """(N, vector_size) float32 for boxes given as shares of the picture, in one forward pass.

        The map has one slice per two pictures, and a box is pooled on the slice nearest its time.
        """
        if not len(boxes_unit):
            return np.zeros((0, self.vector_size), np.float32)
        pictures = (torch.tensor(clip.rgb, device=self._device) - self._mean) / self._std
        # (T, h, w, 3) in memory is already channels-last.
        maps = self._model(pictures[None].to(self._dtype).permute(0, 4, 1, 2, 3))[0]
        slice_times_s = clip.times_s.reshape(maps.shape[1], -1).mean(axis=1)
        slices = np.abs(times_s[:, None] - slice_times_s).argmin(axis=1)
        _, height, width, _ = clip.rgb.shape
        cells = boxes_unit * np.array([width, height] * 2) / _STRIDE
        rois = torch.tensor(np.column_stack([slices, cells]), dtype=torch.float32)
        return pool_rois(maps.transpose(0, 1), rois.to(self._device)).cpu().numpy()


def build_backbone(source: I3dSource) -> nn.Module:
    """pytorchvideo's model as far as res4, in eval mode, with every weight from `source`."""
    with warnings.catch_warnings(action="ignore"):  # its imports use the deprecated TorchScript
        from pytorchvideo.models.hub import i3d_r50

    model = i3d_r50()
    del model.blocks[_BLOCKS_TO_RES4:]
    state = read_state(source.data, source.filename)
    if source.inflate:
        state = _inflate(state, model.state_dict())
    load_whole(model, state, f"{source.filename} is not weights of pytorchvideo's i3d_r50")
    return model.eval()


def _inflate(
    resnet: Mapping[str, torch.Tensor], wanted: Mapping[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Spread each 2D kernel over time, with shares that sum to 1 so that a still clip is an image.

    Equal shares would make the network symmetric in time, blind to which way a thing moves, and
    would lose a third of the signal to the padding at both ends of a map of four slices.
    """
    state = {}
    for key, tensor in wanted.items():
        name = key
        for pattern, replacement in _RESNET_NAMES:
            name = re.sub(pattern, replacement, name)
        state[key] = resnet[name]
        if tensor.dim() == 5:
            shares = torch.zeros(tensor.shape[2])
            centre = len(shares) // 2
            shares[centre] = 1 - _PREVIOUS_FRAME_SHARE
            shares[max(centre - 1, 0)] += _PREVIOUS_FRAME_SHARE
            state[key] = resnet[name][:, :, None] * shares[:, None, None]
    return state


def _fold_batch_norms(model: nn.Module) -> None:
    for module in list(model.modules()):
        for conv, norm in _CONV_NORM_PAIRS:
            if isinstance(getattr(module, norm, None), nn.BatchNorm3d):
                setattr(
                    module, conv, fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm))
                )
                setattr(module, norm, None)

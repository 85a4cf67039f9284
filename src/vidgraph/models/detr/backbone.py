"""DETR's ResNet, with batch norm folded into the convolutions."""

import torch
import torch.nn.functional as F

from vidgraph.models.detr.arithmetic import Arithmetic
from vidgraph.models.detr.layers import Convolution
from vidgraph.models.detr.weights import Weights, numbered
from vidgraph.models.detr.winograd import WinogradConvolution

_BATCH_NORM_EPSILON = 1e-5


def _fold(weights: Weights, convolution: str, norm: str) -> tuple[torch.Tensor, torch.Tensor]:
    scale = (
        weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + _BATCH_NORM_EPSILON).rsqrt()
    )
    bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
    return weights[f"{convolution}.weight"] * scale[:, None, None, None], bias


class _Block:
    """A bottleneck block or, as in ResNet-18 and -34, a basic one."""

    def __init__(
        self,
        weights: Weights,
        name: str,
        arithmetic: Arithmetic,
        *,
        stride: int,
        dilations: tuple[int, int],
    ) -> None:
        def folded(index: int) -> tuple[torch.Tensor, torch.Tensor]:
            return _fold(weights, f"{name}.conv{index}", f"{name}.bn{index}")

        is_bottleneck = f"{name}.conv3.weight" in weights
        self._narrow = Convolution(*folded(1), arithmetic) if is_bottleneck else None
        spatial = folded(2 if is_bottleneck else 1)
        self._spatial = (
            WinogradConvolution(*spatial)
            if arithmetic.winograd and stride == dilations[0] == 1
            else Convolution(*spatial, arithmetic, stride=stride, dilation=dilations[0])
        )
        self._last = (
            Convolution(*folded(3), arithmetic)
            if is_bottleneck
            else Convolution(*folded(2), arithmetic, dilation=dilations[1])
        )
        self._projection = None
        if f"{name}.downsample.0.weight" in weights:
            projection = _fold(weights, f"{name}.downsample.0", f"{name}.downsample.1")
            self._projection = Convolution(*projection, arithmetic, stride=stride, relu=False)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = self._projection(x) if self._projection else x
        return self._last(self._spatial(self._narrow(x) if self._narrow else x), shortcut)


class ResNet:
    def __init__(self, weights: Weights, arithmetic: Arithmetic, *, dilated: bool) -> None:
        self._stem = Convolution(
            *_fold(weights, "backbone.conv1", "backbone.bn1"), arithmetic, stride=2
        )
        self._blocks = []
        for stage in (1, 2, 3, 4):
            dilation = 2 if dilated and stage == 4 else 1
            for index, name in enumerate(numbered(weights, f"backbone.layer{stage}")):
                stride = 2 if index == 0 and stage > 1 and dilation == 1 else 1
                dilations = (dilation if index else 1, dilation)
                self._blocks.append(
                    _Block(weights, name, arithmetic, stride=stride, dilations=dilations)
                )

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        """(B, 3, H, W), normalised, to the last stage's map; both are channels_last."""
        x = F.max_pool2d(self._stem(pixels), kernel_size=3, stride=2, padding=1)
        for block in self._blocks:
            x = block(x)
        return x

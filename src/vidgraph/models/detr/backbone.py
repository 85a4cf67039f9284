"""DETR's ResNet, with batch norm folded into the convolutions."""

import torch
import torch.nn.functional as F

from vidgraph.models.detr.layers import Arithmetic, Convolution
from vidgraph.models.detr.weights import Weights, numbered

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
        def convolution(index: int, stride: int = 1, dilation: int = 1) -> Convolution:
            folded = _fold(weights, f"{name}.conv{index}", f"{name}.bn{index}")
            return Convolution(*folded, arithmetic, stride=stride, dilation=dilation)

        if f"{name}.conv3.weight" in weights:
            self._body = [convolution(1), convolution(2, stride, dilations[0])]
            self._last = convolution(3)
        else:
            self._body = [convolution(1, stride, dilations[0])]
            self._last = convolution(2, dilation=dilations[1])
        self._projection = None
        if f"{name}.downsample.0.weight" in weights:
            folded = _fold(weights, f"{name}.downsample.0", f"{name}.downsample.1")
            self._projection = Convolution(*folded, arithmetic, stride=stride, relu=False)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = self._projection(x) if self._projection else x
        for convolution in self._body:
            x = convolution(x)
        return self._last(x, shortcut)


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

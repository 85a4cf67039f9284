"""Convolutions and linear layers with their activation and shortcut built in.

On x86 each is one oneDNN kernel on weights packed ahead of time: the operators that torch.compile
would emit, without its minute of compilation for every picture size. Elsewhere they are plain torch.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F


@dataclass(frozen=True, slots=True)
class Arithmetic:
    """Where and how a layer computes."""

    device: torch.device
    dtype: torch.dtype
    fused: bool  # use the oneDNN kernels


class Convolution:
    """relu(convolution(x) + shortcut) on channels_last tensors. It may overwrite `shortcut`."""

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor,
        arithmetic: Arithmetic,
        *,
        stride: int = 1,
        dilation: int = 1,
        relu: bool = True,
    ) -> None:
        self._relu, self._fused = relu, arithmetic.fused
        padding = dilation * (weight.shape[-1] // 2)
        self._padding, self._stride, self._dilation = [padding] * 2, [stride] * 2, [dilation] * 2
        self._weight = weight.to(
            arithmetic.device, arithmetic.dtype, memory_format=torch.channels_last
        )
        self._bias = bias.to(arithmetic.device, torch.float32 if self._fused else arithmetic.dtype)
        if self._fused:
            self._weight = torch.ops.mkldnn._reorder_convolution_weight(
                self._weight,
                self._padding,
                self._stride,
                self._dilation,
                1,
                [1, weight.shape[1], 48, 84],
            )

    def __call__(self, x: torch.Tensor, shortcut: torch.Tensor | None = None) -> torch.Tensor:
        if not self._fused:
            x = F.conv2d(x, self._weight, self._bias, self._stride, self._padding, self._dilation)
            x = x if shortcut is None else x.add_(shortcut)
            return x.relu_() if self._relu else x
        layer = (self._weight, self._bias, self._padding, self._stride, self._dilation, 1)
        activation = "relu" if self._relu else "none"
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *layer, activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, x, *layer, "add", 1.0, activation, [], ""
        )


class Linear:
    """Returns its arithmetic's dtype, whatever it is given."""

    def __init__(
        self,
        weight: torch.Tensor,
        bias: torch.Tensor,
        arithmetic: Arithmetic,
        *,
        relu: bool = False,
    ) -> None:
        self._relu, self._fused, self._dtype = relu, arithmetic.fused, arithmetic.dtype
        self._weight = weight.to(arithmetic.device, arithmetic.dtype)
        self._bias = bias.to(arithmetic.device, torch.float32 if self._fused else arithmetic.dtype)
        if self._fused:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, 1000)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self._dtype)
        if self._fused:
            activation = "relu" if self._relu else "none"
            return torch.ops.mkldnn._linear_pointwise(
                x, self._weight, self._bias, activation, [], ""
            )
        x = F.linear(x, self._weight, self._bias)
        return x.relu_() if self._relu else x

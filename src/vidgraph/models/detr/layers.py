"""Convolutions, linear layers and attention, with their activation and shortcut built in.

On x86 a layer is one oneDNN kernel. These are the operators that torch.compile would emit, called
directly to spare its minute of compilation for every picture size. Elsewhere it is plain torch.
"""

from functools import lru_cache, partial

import torch
import torch.nn.functional as F

from vidgraph.models.detr.arithmetic import Arithmetic

# oneDNN's best layout of a kernel depends on the input's shape, and it converts any other on
# every call, which can triple a layer's time.
_SHAPES_KEPT_PACKED = 3
_TYPICAL_ROWS = 1000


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
        self._relu, self._onednn = relu, arithmetic.onednn
        padding = dilation * (weight.shape[-1] // 2)
        self._padding, self._stride, self._dilation = [padding] * 2, [stride] * 2, [dilation] * 2
        self._weight = weight.to(
            arithmetic.device, arithmetic.dtype, memory_format=torch.channels_last
        )
        self._bias = bias.to(arithmetic.device, arithmetic.dtype)
        if self._onednn:
            pack = torch.ops.mkldnn._reorder_convolution_weight
            self._packed_for = lru_cache(_SHAPES_KEPT_PACKED)(
                partial(pack, self._weight, self._padding, self._stride, self._dilation, 1)
            )

    def __call__(self, x: torch.Tensor, shortcut: torch.Tensor | None = None) -> torch.Tensor:
        if not self._onednn:
            x = F.conv2d(x, self._weight, self._bias, self._stride, self._padding, self._dilation)
            x = x if shortcut is None else x.add_(shortcut)
            return x.relu_() if self._relu else x
        weight = self._packed_for(x.shape)
        layer = (weight, self._bias, self._padding, self._stride, self._dilation, 1)
        activation = "relu" if self._relu else "none"
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *layer, activation, [], "")
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, x, *layer, "add", 1.0, activation, [], ""
        )


def _onednn_linear(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None, relu: bool = False
) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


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
        self._relu, self._onednn, self.dtype = relu, arithmetic.onednn, arithmetic.dtype
        self._weight = weight.to(arithmetic.device, arithmetic.dtype)
        self._bias = bias.to(arithmetic.device, arithmetic.dtype)
        if self._onednn:
            self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _TYPICAL_ROWS)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        x = x.to(self.dtype)
        if self._onednn:
            return _onednn_linear(x, self._weight, self._bias, self._relu)
        x = F.linear(x, self._weight, self._bias)
        return x.relu_() if self._relu else x


def attend(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, arithmetic: Arithmetic
) -> torch.Tensor:
    """Attention on (B, heads, length, size) tensors, with queries that are already scaled."""
    if not arithmetic.onednn:
        return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)
    # For heads as narrow as DETR's, two oneDNN products per head beat torch's fused CPU kernel.
    heads = (part.flatten(0, 1).contiguous() for part in (queries, keys, values.mT))
    attended = [
        _onednn_linear(_onednn_linear(query, key).softmax(-1), value)
        for query, key, value in zip(*heads, strict=True)
    ]
    return torch.stack(attended).view(queries.shape)

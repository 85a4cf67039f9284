"""How the predicate models' linear layers run on a CPU: in bf16 where that is faster, and packed.

oneDNN compiles a kernel for each count of rows and keeps a thousand of them. With counts that never
repeat, that costs more time than it saves, and 600 MB in a crowd. So rows come in a few counts.
"""

from bisect import bisect_left
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn
from torch.nn import functional

from vidgraph.models.detr.arithmetic import choose_arithmetic
from vidgraph.models.detr.layers import Linear as PackedLinear

ROW_STEP = 32  # training rounds its batches to this
_BLOCK_ROWS = (16, 32, 48, 64, 96, 128, 192, 256, 384, 512)
_BF16_FROM_ROWS = 48  # on fewer it saves little
_MOST_FP32_WEIGHTS = 1 << 20  # of a layer; a packed copy of the papers' would cost 500 MB


def _in_blocks(layer: PackedLinear, rows: Tensor) -> Tensor:
    count, size = rows.shape
    if count > _BLOCK_ROWS[-1]:
        return torch.cat([_in_blocks(layer, block) for block in rows.split(_BLOCK_ROWS[-1])])
    block = rows.new_zeros(_BLOCK_ROWS[bisect_left(_BLOCK_ROWS, count)], size, dtype=layer.dtype)
    block[:count] = rows
    return layer(block)[:count].float()


class Product:
    """x W' + b. `weights` gives W and b, and may derive them from parameters."""

    def __init__(self, weights: Callable[[], tuple[Tensor, Tensor]], *, fp32: bool = False) -> None:
        self._weights, self._fp32 = weights, fp32
        self._for_few: PackedLinear | None = None
        self._for_many: PackedLinear | None = None

    def pack(self) -> None:
        weight, bias = (values.contiguous() for values in self._weights())
        exact, fast = (choose_arithmetic(weight.device.type, fp32=f) for f in (True, self._fp32))
        if exact.onednn and weight.numel() <= _MOST_FP32_WEIGHTS:
            self._for_few = self._for_many = PackedLinear(weight, bias, exact)
        if fast.dtype == torch.bfloat16:
            self._for_many = PackedLinear(weight, bias, fast)

    def __call__(self, rows: Tensor) -> Tensor:
        packed = self._for_few if len(rows) < _BF16_FROM_ROWS else self._for_many
        return _in_blocks(packed, rows) if packed else functional.linear(rows, *self._weights())


class Dense(nn.Linear):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.product = Product(self._weights)

    def _weights(self) -> tuple[Tensor, Tensor]:
        return self.weight, self.bias

    def forward(self, rows: Tensor) -> Tensor:
        return self.product(rows)


@torch.no_grad()
def pack_layers(module: nn.Module) -> None:
    """For inference. From here on, its products ignore their parameters and give no gradient."""
    for part in module.modules():
        for product in vars(part).values():
            if isinstance(product, Product):
                product.pack()


def low_precision(module: nn.Module, rows: int) -> AbstractContextManager[object]:
    """For a training pass of `module` over so many pair rows."""
    on_cpu = next(module.parameters()).device.type == "cpu"
    has_bf16 = on_cpu and choose_arithmetic("cpu", fp32=False).dtype == torch.bfloat16
    enabled = has_bf16 and module.training and rows % ROW_STEP == 0
    return torch.autocast("cpu", torch.bfloat16, enabled=enabled)

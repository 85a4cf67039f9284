"""When the predicate models' layers run in bf16, which is three times as fast on some CPUs.

oneDNN compiles a kernel for each count of rows and keeps a thousand of them. With counts that never
repeat, that costs more time than bf16 saves on few rows, and 600 MB in a crowd.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from vidgraph.models.detr.arithmetic import choose_arithmetic

ROW_STEP = 32  # training rounds its batches to this
_BLOCK_ROWS = 512


def _linear_in_blocks(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    padded = functional.pad(rows.bfloat16(), (0, 0, 0, -len(rows) % _BLOCK_ROWS))
    weight, bias = weight.bfloat16(), None if bias is None else bias.bfloat16()
    result = rows.new_empty(len(padded), len(weight))
    for block, place in zip(padded.split(_BLOCK_ROWS), result.split(_BLOCK_ROWS), strict=True):
        place.copy_(functional.linear(block, weight, bias))
    return result[: len(rows)]


class _LinearInBlocks(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return (_linear_in_blocks if func is functional.linear else func)(*args, **(kwargs or {}))


def low_precision(module: nn.Module, rows: int) -> AbstractContextManager[object]:
    """For a pass of `module` over so many pair rows."""
    on_cpu = next(module.parameters()).device.type == "cpu"
    if not (on_cpu and choose_arithmetic("cpu", fp32=False).dtype == torch.bfloat16):
        return nullcontext()
    if module.training:
        return torch.autocast("cpu", torch.bfloat16, enabled=rows % ROW_STEP == 0)
    return _LinearInBlocks() if rows >= _BLOCK_ROWS else nullcontext()

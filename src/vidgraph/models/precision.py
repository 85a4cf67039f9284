"""When the predicate models' layers run in bf16, which is three times as fast on some CPUs."""

import torch
from torch import nn

from vidgraph.models.detr.arithmetic import choose_arithmetic

# oneDNN compiles kernels for each new count of rows. That pays for many rows, or if the count
# comes again, as a multiple of `ROW_STEP` does in training.
ROW_STEP = 32
_MANY_ROWS = 512


def low_precision(module: nn.Module, rows: int) -> torch.autocast:
    on_cpu = next(module.parameters()).device.type == "cpu"
    able = on_cpu and choose_arithmetic("cpu", fp32=False).dtype == torch.bfloat16
    pays = rows >= _MANY_ROWS or (module.training and rows % ROW_STEP == 0)
    return torch.autocast("cpu", torch.bfloat16, enabled=able and pays)

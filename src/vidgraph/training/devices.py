"""Where training and evaluation run their models."""

import torch
from torch import nn

from vidgraph.models.detr.arithmetic import choose_arithmetic
from vidgraph.schemas.errors import UsageError


def choose_device(name: str) -> str:
    """`cpu` or `cuda`, for the config's `auto`, `cpu` or `cuda`."""
    if name == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda was given, but torch finds no GPU.")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"


def low_precision(module: nn.Module) -> torch.autocast:
    """While `module` trains on a CPU with bf16 instructions, its layers run three times as fast."""
    on_cpu = next(module.parameters()).device.type == "cpu"
    fast = on_cpu and choose_arithmetic("cpu", fp32=False).dtype == torch.bfloat16
    return torch.autocast("cpu", torch.bfloat16, enabled=fast and module.training)

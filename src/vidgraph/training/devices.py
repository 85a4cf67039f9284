"""Where training and evaluation run their models."""

import torch

from vidgraph.schemas.errors import UsageError


def choose_device(name: str) -> str:
    """`cpu` or `cuda`, for the config's `auto`, `cpu` or `cuda`."""
    if name == "cuda" and not torch.cuda.is_available():
        raise UsageError("--device cuda was given, but torch finds no GPU.")
    return "cuda" if name != "cpu" and torch.cuda.is_available() else "cpu"

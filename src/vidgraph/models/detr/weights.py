"""Reads a DETR checkpoint into one naming, whichever version of transformers wrote it."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load, load_file

Weights = Mapping[str, torch.Tensor]

_RENAMES = (
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.(_backbone\.)?", "backbone."),
    (r"\.o_proj\.", ".out_proj."),
    (r"\.mlp\.fc", ".fc"),
    # transformers' own ResNet, which the `no_timm` checkpoints use, onto timm's names.
    (r"embedder\.embedder\.convolution", "conv1"),
    (r"embedder\.embedder\.normalization", "bn1"),
    (r"encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda found: f".conv{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda found: f".bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)


def read_weights(file: bytes | Path) -> Weights:
    tensors = load(file) if isinstance(file, bytes) else load_file(file)
    return {_rename(key): tensor.float() for key, tensor in tensors.items()}


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES:
        key = re.sub(pattern, replacement, key)
    return key


def numbered(weights: Weights, prefix: str) -> list[str]:
    """`prefix.0`, `prefix.1` and so on, as far as the checkpoint has them."""
    indices = {key[len(prefix) + 1 :].split(".")[0] for key in weights if key.startswith(prefix)}
    return [f"{prefix}.{index}" for index in range(len(indices))]

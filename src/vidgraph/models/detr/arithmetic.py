"""Chooses number format and kernels for the hardware at hand."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True, slots=True)
class Arithmetic:
    device: torch.device
    dtype: torch.dtype
    onednn: bool = False  # call oneDNN's fused kernels, on weights packed ahead of time
    winograd: bool = False  # trade multiplications for additions in 3 x 3 convolutions


def choose_arithmetic(device: str, *, fp32: bool) -> Arithmetic:
    """The fastest arithmetic that keeps the stock model's detections."""
    on = torch.device(device)
    if on.type == "cuda":
        return Arithmetic(on, torch.float32 if fp32 else torch.float16)
    instructions = torch.backends.cpu.get_cpu_capability()
    if instructions not in ("AVX2", "AVX512") or not torch.backends.mkldnn.is_available():
        return Arithmetic(on, torch.float32)
    if instructions == "AVX2":
        return Arithmetic(on, torch.float32, onednn=True, winograd=True)
    # oneDNN also accepts bf16 on older AVX-512 processors, but emulates it slowly.
    bf16 = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return Arithmetic(on, torch.bfloat16 if bf16 and not fp32 else torch.float32, onednn=True)

"""Predicate models to and from safetensors. Nothing is pickled."""

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn import functional

from vidgraph.models.catalog import METADATA_KEY, Checkpoint
from vidgraph.models.layers import SPAN_EVIDENCE_SIZE
from vidgraph.models.migration import current_name
from vidgraph.models.social_fabric import SocialFabric
from vidgraph.models.tempura import Tempura
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.errors import SetupError

PredicateModel = SocialFabric | Tempura


def build_model(info: CheckpointInfo) -> PredicateModel:
    return SocialFabric(info) if info.model == "social-fabric" else Tempura(info)


def _current_tensors(checkpoint: Checkpoint) -> dict[str, Tensor]:
    tensors = safetensors.torch.load(checkpoint.data)
    if checkpoint.info.format_version == 1:
        tensors = {current_name(name): tensor for name, tensor in tensors.items()}
        for name in ("calibrator.linear.weight", "calibrator.hidden.weight"):
            newer_evidence = SPAN_EVIDENCE_SIZE - tensors[name].shape[1]
            tensors[name] = functional.pad(tensors[name], (0, newer_evidence))
        if (weights := tensors.get("frame_calibration")) is not None:
            tensors["frame_calibration"] = functional.pad(weights, (0, 0, 0, 1))
            tensors["rare_lift"] = tensors["rare_lift"] / weights[0]  # it came after the slope
    return tensors


def load_model(checkpoint: Checkpoint, device: str = "cpu") -> PredicateModel:
    try:
        model = build_model(checkpoint.info)
        model.load_state_dict(_current_tensors(checkpoint))
    except (SafetensorError, KeyError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise SetupError(f"The {checkpoint.info.model} checkpoint is damaged: {reason}") from error
    return model.to(device).eval()


def save_model(model: PredicateModel) -> Checkpoint:
    """The members' matrices, which are nearly all of the file, are stored in half precision."""
    tensors = {
        name: tensor.to(
            "cpu", torch.float16 if name.startswith("members.") and tensor.dim() > 1 else None
        ).contiguous()
        for name, tensor in model.state_dict().items()
    }
    metadata = {METADATA_KEY: model.info.model_dump_json()}
    return Checkpoint(model.info, safetensors.torch.save(tensors, metadata))

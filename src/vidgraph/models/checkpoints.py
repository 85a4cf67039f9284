"""Predicate models to and from safetensors. Nothing is pickled."""

import safetensors.torch
from safetensors import SafetensorError

from vidgraph.models.catalog import METADATA_KEY, Checkpoint
from vidgraph.models.social_fabric import SocialFabric
from vidgraph.models.tempura import Tempura
from vidgraph.schemas.checkpoint import CheckpointInfo
from vidgraph.schemas.errors import SetupError

PredicateModel = SocialFabric | Tempura


def build_model(info: CheckpointInfo) -> PredicateModel:
    return SocialFabric(info) if info.model == "social-fabric" else Tempura(info)


def load_model(checkpoint: Checkpoint, device: str = "cpu") -> PredicateModel:
    try:
        model = build_model(checkpoint.info)
        model.load_state_dict(safetensors.torch.load(checkpoint.data))
    except (SafetensorError, RuntimeError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise SetupError(f"The {checkpoint.info.model} checkpoint is damaged: {reason}") from error
    return model.to(device).eval()


def save_model(model: PredicateModel) -> Checkpoint:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    metadata = {METADATA_KEY: model.info.model_dump_json()}
    return Checkpoint(model.info, safetensors.torch.save(tensors, metadata))

"""Loads other projects' weight files into torch modules: safely, and whole or not at all."""

import io
import pickle
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn

from vidgraph.models.pickles import load_plain_pickle
from vidgraph.schemas.errors import SetupError


def read_state(data: bytes, name: str) -> dict[str, torch.Tensor]:
    """The tensors of a safetensors file, a detectron2 `.pkl` or a `torch.save` file."""
    suffix = PurePath(name).suffix.lower()
    try:
        saved: Any
        if suffix == ".safetensors":
            saved = safetensors.torch.load(data)
        elif suffix == ".pkl":
            saved = load_plain_pickle(io.BytesIO(data))
        else:
            saved = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        # detectron2 and pytorchvideo keep the tensors beside the trainer's state.
        saved = saved.get("model_state", saved.get("model", saved))
        return {
            key: value if isinstance(value, torch.Tensor) else torch.tensor(value)
            for key, value in saved.items()
            if isinstance(value, torch.Tensor | np.ndarray)
        }
    except pickle.UnpicklingError as error:
        raise SetupError(
            f"Cannot read the weights {name}: it is damaged, or holds more than tensors and plain "
            "data and so could run code. Save the model's state_dict alone."
        ) from error
    except Exception as error:  # each of the three readers has errors of its own
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise SetupError(f"Cannot read the weights {name}: {cause}") from error


def load_whole(module: nn.Module, state: Mapping[str, torch.Tensor], misfit: str) -> None:
    """Set every tensor of `module`, so that no part stays random. `misfit` starts the message."""
    chosen = {}
    for key, own in module.state_dict().items():
        if key.endswith("num_batches_tracked"):
            chosen[key] = own
        elif key not in state:
            raise SetupError(f"{misfit}: {key} is missing.")
        elif state[key].shape != own.shape:
            raise SetupError(
                f"{misfit}: {key} has shape {tuple(state[key].shape)}, not {tuple(own.shape)}."
            )
        else:
            chosen[key] = state[key]
    module.load_state_dict(chosen)

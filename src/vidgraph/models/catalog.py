"""Finds checkpoints and reads what they say about themselves, without importing torch."""

import hashlib
import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from vidgraph.models.migration import current_architecture
from vidgraph.schemas.checkpoint import CHECKPOINT_FORMAT_VERSION, CheckpointInfo, ModelName
from vidgraph.schemas.errors import UsageError, suggest

BUNDLED_FOLDER = Path(__file__).parent / "weights"
MODEL_NAMES: tuple[ModelName, ...] = get_args(ModelName)
METADATA_KEY = "vidgraph"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A whole checkpoint in memory, so that it can be sent to workers."""

    info: CheckpointInfo
    data: bytes = field(repr=False)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.data).hexdigest()[:16]


def parse_checkpoint(data: bytes, name: str = "The checkpoint") -> Checkpoint:
    try:
        (header_size,) = struct.unpack_from("<Q", data)
        header = json.loads(data[8 : 8 + header_size])
        described = json.loads(header.pop("__metadata__")[METADATA_KEY])
        if described["format_version"] > CHECKPOINT_FORMAT_VERSION:
            raise UsageError(
                f"{name} has checkpoint format {described['format_version']}, and this vidgraph "
                f"reads up to {CHECKPOINT_FORMAT_VERSION}. Upgrade vidgraph."
            )
        if 8 + header_size + max(entry["data_offsets"][1] for entry in header.values()) > len(data):
            raise UsageError(f"{name} is cut short. Copy or download it again.")
        described["architecture"] = current_architecture(described)
        return Checkpoint(CheckpointInfo.model_validate(described), data)
    except (struct.error, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{name} is not a checkpoint made by `vidgraph train`.") from error


def bundled_model(name: str) -> str | None:
    """The model that a word of `--models` stands for, unless it names a file."""
    model = name.lower().replace("_", "-")
    return model if model in MODEL_NAMES else None


def find_checkpoint(name: str) -> Checkpoint:
    """A bundled model by name, or a checkpoint file."""
    model = bundled_model(name)
    path = BUNDLED_FOLDER / f"{model}.safetensors" if model else Path(name)
    try:
        return parse_checkpoint(path.expanduser().read_bytes(), name)
    except OSError as error:
        raise UsageError(
            f"{name!r} is neither a bundled model nor a readable checkpoint file. "
            f"{suggest(name, MODEL_NAMES)}"
        ) from error


def find_checkpoints(names: Sequence[str]) -> tuple[Checkpoint, ...]:
    """The checkpoints of `--models`, Social Fabric first."""
    checkpoints = sorted(map(find_checkpoint, names), key=lambda found: found.info.model)
    if len({checkpoint.info.model for checkpoint in checkpoints}) < len(checkpoints):
        raise UsageError(f"--models takes one checkpoint per model, but has {', '.join(names)}.")
    return tuple(checkpoints)


def check_requirements(
    checkpoint: Checkpoint, features: Sequence[str], feature_sources: Mapping[str, str]
) -> None:
    """Refuse a checkpoint that reads a feature which this run lacks, or makes another way."""
    info = checkpoint.info
    if missing := [name for name in info.features if name not in features]:
        raise UsageError(
            f"The {info.model} checkpoint reads the feature {', '.join(missing)}, which this run "
            f"lacks. Give it videos and add {','.join(missing)} to --features."
        )
    for key, trained_with in info.feature_sources.items():
        if feature_sources.get(key) != trained_with:
            raise UsageError(
                f"The {info.model} checkpoint was trained on features with {key}={trained_with}, "
                f"but this run has {key}={feature_sources.get(key)}. Use the same."
            )

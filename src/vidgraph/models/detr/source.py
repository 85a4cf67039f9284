"""Finds DETR's files, on the Hugging Face hub or in a folder, without importing torch."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from vidgraph.models.detr.spec import DetrSpec, parse_spec
from vidgraph.models.hub import fetch_from_hub, is_hub_name
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import UsageError

DEFAULT_WEIGHTS = "facebook/detr-resnet-50"
_CONFIG, _PROCESSOR, _TENSORS = "config.json", "preprocessor_config.json", "model.safetensors"


@dataclass(frozen=True, slots=True)
class DetrSource:
    """All that a worker needs: the hub's commit to fetch, or the user's file itself."""

    name: str
    spec: DetrSpec
    revision: str | None = None
    data: bytes | None = field(default=None, repr=False)

    def tensors(self) -> bytes | Path:
        """The safetensors file. A node that lacks the hub's copy downloads it."""
        return self.data or fetch_from_hub(self.name, _TENSORS, self.revision)


def describe(config: Config) -> str:
    """A hub name as it is, or a digest of a folder's files, so that moving it changes nothing."""
    name = config.weights or DEFAULT_WEIGHTS
    if (folder := _local_folder(name)) is None:
        return name
    digest = hashlib.sha256(repr(_local_spec(folder)).encode())
    digest.update(_read(folder / _TENSORS))
    return f"sha256:{digest.hexdigest()[:16]}"


def resolve(config: Config) -> DetrSource:
    name = config.weights or DEFAULT_WEIGHTS
    if config.detect.config or config.detect.class_names:
        raise UsageError(
            "detect.config and detect.class_names are for --detector faster-rcnn. "
            "DETR reads both from its weights."
        )
    if (folder := _local_folder(name)) is not None:
        return DetrSource(name, _local_spec(folder), data=_read(folder / _TENSORS))
    config_file = fetch_from_hub(name, _CONFIG)
    revision = config_file.parent.name
    processor_file = fetch_from_hub(name, _PROCESSOR, revision)
    spec = parse_spec(config_file.read_bytes(), processor_file.read_bytes(), name)
    fetch_from_hub(name, _TENSORS, revision)
    return DetrSource(name, spec, revision)


def _local_folder(name: str) -> Path | None:
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.is_file():
        if path.name in (_CONFIG, _TENSORS):
            return path.parent
        raise UsageError(
            f"--weights {name} is a file, but DETR takes a folder written by save_pretrained. "
            "For detectron2 weights, add --detector faster-rcnn."
        )
    if not is_hub_name(name):
        raise UsageError(
            f"--weights {name} is neither a folder nor a hub name such as {DEFAULT_WEIGHTS}."
        )
    return None


def _local_spec(folder: Path) -> DetrSpec:
    processor = _read(folder / _PROCESSOR) if (folder / _PROCESSOR).exists() else None
    return parse_spec(_read(folder / _CONFIG), processor, str(folder))


def _read(path: Path) -> bytes:
    try:
        if data := path.read_bytes():
            return data
        reason = "It is empty"
    except OSError as error:
        reason = str(error.strerror)
    raise UsageError(
        f"Cannot read {path}: {reason}. DETR needs {_CONFIG} and {_TENSORS}, "
        "as save_pretrained writes them."
    )

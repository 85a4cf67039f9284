"""Finds DETR's files, on the Hugging Face hub or in a folder, without importing torch."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from vidgraph.models.detr.spec import DetrSpec, parse_spec
from vidgraph.models.files import describe_file, read_file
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
    files = [folder / name for name in (_CONFIG, _PROCESSOR, _TENSORS)]
    digests = " ".join(describe_file(file) for file in files if file.exists())
    return f"sha256:{hashlib.sha256(digests.encode()).hexdigest()[:16]}"


def resolve(config: Config) -> DetrSource:
    name = config.weights or DEFAULT_WEIGHTS
    if config.detect.config or config.detect.class_names:
        raise UsageError(
            "detect.config and detect.class_names are for --detector faster-rcnn. "
            "DETR reads both from its weights."
        )
    if (folder := _local_folder(name)) is not None:
        return _read_folder(folder)
    config_file = fetch_from_hub(name, _CONFIG)
    revision = config_file.parent.name
    processor_file = fetch_from_hub(name, _PROCESSOR, revision)
    spec = parse_spec(config_file.read_bytes(), processor_file.read_bytes(), name)
    fetch_from_hub(name, _TENSORS, revision)
    return DetrSource(name, spec, revision)


def _local_folder(name: str) -> Path | None:
    """None for a hub name."""
    path = Path(name).expanduser()
    if not path.exists():
        if is_hub_name(name):
            return None
        raise UsageError(
            f"--weights {name} is neither a folder nor a hub name such as {DEFAULT_WEIGHTS}."
        )
    if path.is_file() and path.name not in (_CONFIG, _TENSORS):
        raise UsageError(
            f"--weights {name} is a file, but DETR takes a folder written by save_pretrained. "
            "For detectron2 weights, add --detector faster-rcnn."
        )
    folder = path.parent if path.is_file() else path
    for required in (_CONFIG, _TENSORS):
        if not (folder / required).exists():
            raise UsageError(
                f"--weights {name} has no {required}. Write the folder with transformers' "
                "save_pretrained."
            )
    return folder


def _read_folder(folder: Path) -> DetrSource:
    processor = read_file(folder / _PROCESSOR) if (folder / _PROCESSOR).exists() else None
    spec = parse_spec(read_file(folder / _CONFIG), processor, str(folder))
    data = read_file(folder / _TENSORS)
    try:
        with safe_open(folder / _TENSORS, framework="numpy") as file:
            (outputs,) = file.get_slice("class_labels_classifier.bias").get_shape()
    except SafetensorError as error:
        raise UsageError(
            f"{folder / _TENSORS} is cut short, or not a DETR detector: {error}."
        ) from error
    if not spec.classes or not set(spec.classes) <= set(range(outputs - 1)):
        raise UsageError(
            f"The id2label in {folder / _CONFIG} does not fit the weights' {outputs - 1} classes."
        )
    return DetrSource(str(folder), spec, data=data)

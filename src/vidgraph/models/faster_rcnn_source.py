"""Finds a Faster R-CNN's detectron2 config, weights and class names."""

import hashlib
import json
import warnings
from collections import Counter
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO

import yaml

from vidgraph.models.files import describe_file, download, read_file
from vidgraph.schemas.config import Config
from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.vocabulary import normalise_name

DEFAULT_CONFIG = "COCO-Detection/faster_rcnn_R_101_FPN_3x.yaml"
INSTALL_COMMAND = "micromamba create -n vidgraph -c conda-forge python=3.12 detectron2"
_TRAINER_CONFIG = "config.yaml"  # what detectron2's training scripts write beside the weights


@dataclass(frozen=True, slots=True)
class FasterRcnnSource:
    settings: dict[str, Any] = field(repr=False)  # the config, with its bases merged in
    filename: str
    data: bytes = field(repr=False)
    class_names: tuple[str, ...] | None  # None: those of the config's training set
    threshold: float
    fp32: bool  # on a GPU too


def describe(config: Config) -> str:
    """A zoo model's name, or a digest of the user's config, weights and class names."""
    zoo_name, settings = _find_config(config)
    weights, names = _find_weights(config, zoo_name), _class_names(config)
    if weights is None and names is None:
        return str(zoo_name)
    parts = (settings, weights and describe_file(weights), names)
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode())
    return f"sha256:{digest.hexdigest()[:16]}"


def resolve(config: Config) -> FasterRcnnSource:
    zoo_name, settings = _find_config(config)
    names = _class_names(config)
    weights = _find_weights(config, zoo_name) or download(_zoo_url(str(zoo_name)))
    threshold, fp32 = config.detect.threshold, config.detect.precision == "fp32"
    return FasterRcnnSource(settings, weights.name, read_file(weights), names, threshold, fp32)


def _zoo_folder() -> Path:
    # Importing detectron2 would import torch.
    spec = find_spec("detectron2")
    if spec is None or spec.origin is None:
        raise UsageError(
            "--detector faster-rcnn needs detectron2, which is not on PyPI. Make an environment "
            f"with `{INSTALL_COMMAND}`, and pip install vidgraph into it."
        )
    return Path(spec.origin).parent / "model_zoo" / "configs"


def _zoo_url(zoo_name: str) -> str:
    with warnings.catch_warnings(action="ignore"):  # it imports the deprecated pkg_resources
        from detectron2.model_zoo import get_checkpoint_url

    try:
        return get_checkpoint_url(zoo_name)
    except RuntimeError as error:
        raise UsageError(f"The model zoo has no weights for {zoo_name}. Pass --weights.") from error


def _find_config(config: Config) -> tuple[str | None, dict[str, Any]]:
    """The config's name in the zoo, if it is from there, and its settings."""
    zoo = _zoo_folder()
    name = config.detect.config
    if name is None and config.weights:
        beside = Path(config.weights).expanduser().parent / _TRAINER_CONFIG
        if beside.is_file() and "MODEL" in (settings := _read_config(beside)):
            return None, settings
    name = name or DEFAULT_CONFIG
    if (path := Path(name).expanduser()).is_file():
        return None, _read_config(path)
    known = {path.relative_to(zoo).as_posix(): path for path in zoo.glob("*/*.yaml")}
    if (zoo_name := f"{name.removesuffix('.yaml')}.yaml") not in known:
        raise UsageError(
            f"detect.config {name} is neither a file nor a config of detectron2's model zoo. "
            f"{suggest(name, known)}"
        )
    return zoo_name, _read_config(known[zoo_name])


def _read_config(path: Path) -> dict[str, Any]:
    from fvcore.common.config import CfgNode

    class LocalConfig(CfgNode):
        """fvcore opens files through iopath, which logs a traceback of its own and follows URLs."""

        @classmethod
        def _open_cfg(cls, filename: str) -> BinaryIO:
            return Path(filename).open("rb")

    if path.suffix == ".py":
        raise UsageError(f"{path} is a program. detect.config takes detectron2's YAML configs.")
    try:
        # detectron2's own reader falls back to a YAML loader that runs code.
        settings = LocalConfig.load_yaml_with_base(str(path), allow_unsafe=False)
        architecture = settings.get("MODEL", {}).get("META_ARCHITECTURE", "GeneralizedRCNN")
    except (
        OSError,
        ValueError,
        yaml.YAMLError,
        TypeError,
        AttributeError,
        AssertionError,
        RecursionError,
    ) as error:
        cause = " ".join(str(error).split())
        raise UsageError(f"Cannot read the detectron2 config {path}: {cause}") from error
    if architecture != "GeneralizedRCNN":
        raise UsageError(f"{path} describes a {architecture}, not a Faster R-CNN.")
    return settings


def _find_weights(config: Config, zoo_name: str | None) -> Path | None:
    """The user's file, or None for the zoo's."""
    if not config.weights:
        if zoo_name is None:
            # A config's own MODEL.WEIGHTS is where training started, not where it ended.
            raise UsageError(f"Pass --weights with the file trained from {config.detect.config}.")
        return None
    if not (path := Path(config.weights).expanduser()).is_file():
        raise UsageError(
            f"--weights {config.weights} is not a file. Faster R-CNN takes a .pth or .pkl file; "
            "a model of the zoo is named in detect.config."
        )
    return path


def _class_names(config: Config) -> tuple[str, ...] | None:
    given = config.detect.class_names
    if given is None:
        return None
    if isinstance(given, str):
        try:
            given = tuple(read_file(Path(given).expanduser()).decode("utf-8-sig").splitlines())
        except UnicodeDecodeError as error:
            raise UsageError(f"The class names in {given} are not UTF-8 text.") from error
    names = tuple(filter(None, map(normalise_name, given)))
    if not names:
        raise UsageError("detect.class_names is empty.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise UsageError(f"detect.class_names has {name!r} {count} times.")
    return names

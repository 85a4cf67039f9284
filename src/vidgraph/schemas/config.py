"""The one config of a run, from YAML, flags or keyword arguments."""

import os
import re
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

import yaml
from pydantic import Field, ValidationError, field_validator

from vidgraph.schemas.errors import UsageError, suggest
from vidgraph.schemas.settings.base import Settings
from vidgraph.schemas.settings.detect import DetectSettings
from vidgraph.schemas.settings.job import JobSettings
from vidgraph.schemas.settings.link import LinkSettings
from vidgraph.schemas.settings.relate import DEFAULT_MIN_SCORE, RelateSettings

FeatureName = Literal["visual", "motion", "i3d", "language", "union", "union_i3d"]
FEATURES: tuple[FeatureName, ...] = get_args(FeatureName)
PIXEL_FEATURES = ("visual", "i3d", "union", "union_i3d")
DEFAULT_FEATURES = ("visual", "motion")

SettingsT = TypeVar("SettingsT", bound=Settings)


def _as_list(value: Any) -> Any:
    """Lists take commas, and `none` is the empty one."""
    if isinstance(value, str | os.PathLike):
        value = os.fspath(value).split(",")
    if not isinstance(value, list | tuple):
        return value
    items = (str(item).strip() for item in value)
    return tuple(dict.fromkeys(item for item in items if item and item.lower() != "none"))


class Config(Settings):
    fps: float = Field(5.0, gt=0, le=240, description="Frames analysed per second of video.")
    detector: Literal["detr", "faster-rcnn"] = Field("detr", description="The object detector.")
    weights: str | None = Field(None, description="The detector's weights: a name or a path.")
    models: tuple[str, ...] = Field(
        ("social-fabric", "tempura"),
        description="Predicate models: bundled ones by name, checkpoint files, or `none`.",
    )
    features: tuple[FeatureName, ...] | None = Field(
        None,
        description="Feature tables to write. By default `visual`, `motion` and what the models "
        "read, less what needs pixels when there are none.",
    )
    word_vectors: str | None = Field(None, description="For `language`: a gensim name or a file.")
    i3d_weights: str | None = Field(
        None, description="For `i3d` and `union_i3d`: `kinetics`, `inflated` or a file."
    )
    min_score: float = Field(
        DEFAULT_MIN_SCORE, ge=0, le=1, description="Lowest score of a relation written."
    )
    device: str = Field("auto", description="`auto`, `cpu` or `cuda`.")
    address: str | None = Field(None, description="A Ray cluster to join, such as `auto`.")
    tracks: str | None = Field(None, description="A folder of your own tracks, a file per video.")
    update: bool = Field(False, description="Redo the stages that changed settings affect.")
    retry_failed: bool = Field(False, description="Try failed and partial videos again.")
    detect: DetectSettings = DetectSettings()
    link: LinkSettings = LinkSettings()
    relate: RelateSettings = RelateSettings()
    job: JobSettings = JobSettings()

    @field_validator("models", mode="before")
    @classmethod
    def _split_models(cls, value: Any) -> Any:
        return _as_list(value)

    @field_validator("features", mode="before")
    @classmethod
    def _split_features(cls, value: Any) -> Any:
        names = _as_list(value)
        if not isinstance(names, tuple):
            return names
        return tuple(sorted({name.lower().replace("-", "_") for name in names}))

    @field_validator("detector", mode="before")
    @classmethod
    def _spell_detector(cls, value: Any) -> Any:
        return str(value).strip().lower().replace("_", "-")

    @field_validator("device")
    @classmethod
    def _check_device(cls, value: str) -> str:
        known = ("auto", "cpu", "cuda")
        if (device := value.strip().lower()) in known:
            return device
        if device.startswith("cuda:"):
            raise ValueError("use 'cuda', and choose GPUs with CUDA_VISIBLE_DEVICES.")
        raise ValueError(f"{value!r} is not valid. {suggest(value, known)}")

    @field_validator("weights", "word_vectors", "i3d_weights", "tracks", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


def read_yaml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        values = yaml.safe_load(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read the config {path}: {error.strerror}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict | None):
        raise UsageError(f"{path} must hold `key: value` lines, not a {type(values).__name__}.")
    return values or {}


def parse_settings(kind: type[SettingsT], values: dict[str, Any]) -> SettingsT:
    """Validate `values`, and turn the first fault into one line that says what to write."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(part for part in fault["loc"] if isinstance(part, str))
        if fault["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", fault["ctx"]["expected"])
            reason = f"{fault['input']!r} is not valid. {suggest(str(fault['input']), choices)}"
        elif fault["type"] == "value_error":
            reason = str(fault["ctx"]["error"])
        else:
            reason = f"{fault['msg'].replace('Input', 'it', 1)}, but is {fault['input']!r}."
        raise UsageError(f"Bad setting{' ' if key else ''}{key}: {reason}") from None


def load_config(base: Config | str | os.PathLike[str] | None = None, **overrides: Any) -> Config:
    """A config or a YAML file, with flags laid over it. An override of None means "not given"."""
    if base is None or isinstance(base, Config):
        values = base.model_dump(exclude_unset=True) if base else {}
    else:
        values = parse_settings(Config, read_yaml(base)).model_dump(exclude_unset=True)
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(values.get(key), dict):
            values[key] |= value
        elif value is not None:
            values[key] = value
    return parse_settings(Config, values)

"""What a config makes, and which of an output folder's tables it would make the same way."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vidgraph.models import word_vectors
from vidgraph.models.catalog import (
    Checkpoint,
    bundled_model,
    check_requirements,
    find_checkpoints,
    parse_checkpoint,
)
from vidgraph.models.loading import CLIP_FEATURES, MAP_FEATURES, describe_perception
from vidgraph.schemas.config import DEFAULT_FEATURES, PIXEL_FEATURES, Config, load_config
from vidgraph.schemas.errors import UsageError
from vidgraph.schemas.scene import MOTION_SIZE
from vidgraph.schemas.settings.base import Settings
from vidgraph.store.filesystems import public_uri
from vidgraph.store.manifest import Edition
from vidgraph.store.snapshot import Snapshot

logger = logging.getLogger(__name__)

Stages = Mapping[str, Mapping[str, Any]]

# A `features/` stage makes the one table of its own name.
_STAGE_TABLES = {
    "tracks": ("tracks", "boxes"),
    "relations": ("proposals", "relations", "frame_relations"),
}
_FIRST_PASS = ("tracks", *(f"features/{name}" for name in PIXEL_FEATURES))
_SETTING_OF_FEATURE = {"word_vectors": {"language"}, "i3d_weights": CLIP_FEATURES}


@dataclass(frozen=True, slots=True)
class Recipe:
    config: Config
    has_pixels: bool
    features: tuple[str, ...]
    checkpoints: tuple[Checkpoint, ...]
    stages: dict[str, dict[str, Any]]

    @property
    def pixel_features(self) -> tuple[str, ...]:
        return tuple(name for name in self.features if name in PIXEL_FEATURES)

    @property
    def perceives(self) -> bool:
        """Whether a model looks at the pixels."""
        return self.config.tracks is None or bool(self.pixel_features)

    def edition(self) -> Edition:
        config = self.config.model_dump(mode="json", exclude={"address", "update", "retry_failed"})
        config = {k: public_uri(v) if isinstance(v, str) else v for k, v in config.items()}
        return Edition(
            config=config | {"features": list(self.features)},
            stages=self.stages,
            checkpoints={found.info.model: found.digest for found in self.checkpoints},
        )

    def tables(self, language_size: int | None) -> dict[str, int | None]:
        """The tables with their vector sizes, but for those that only a loaded model knows."""
        primitives = max((found.info.primitive_count for found in self.checkpoints), default=0)
        tables = dict.fromkeys(table for names in _STAGE_TABLES.values() for table in names)
        sizes = {"motion": MOTION_SIZE, "language": language_size}
        features = {f"features/{n}": size for n, size in sizes.items() if n in self.features}
        return tables | {"proposals": primitives} | features

    def reusable_tables(self, stored: Stages) -> frozenset[str]:
        """None are if the videos must be read again: one pass makes tracks and their vectors."""
        same = {name for name, settings in self.stages.items() if stored.get(name) == settings}
        if any(name in self.stages and name not in same for name in _FIRST_PASS):
            return frozenset()
        return frozenset(table for name in same for table in _STAGE_TABLES.get(name, (name,)))

    def differences(self, stored: Stages) -> tuple[str, str]:
        """The settings that differ, as the output folder has them and as this run does."""
        before, now = _flatten(stored), _flatten(self.stages)
        keys = [key for key in now if key in before and before[key] != now[key]]
        keys = keys or sorted(before.keys() ^ now.keys())
        old, new = (", ".join(f"{key}={side.get(key)}" for key in keys) for side in (before, now))
        return old, new


def _checkpoints_for(config: Config, written: Snapshot | None) -> tuple[Checkpoint, ...]:
    """A folder goes on with the bundled weights that began it, whatever a later release bundles."""
    found = find_checkpoints(config.models)
    if written is None or config.update:
        return found
    before, now = (
        set(map(bundled_model, names)) for names in (written.config["models"], config.models)
    )
    digests = written.manifest.current.checkpoints
    checkpoints = {checkpoint.info.model: checkpoint for checkpoint in found}
    with written.folder.reporting_faults():
        for model, checkpoint in checkpoints.items():
            if model in before & now and digests[model] != checkpoint.digest:
                checkpoints[model] = parse_checkpoint(written.checkpoint(model))
    return tuple(checkpoints.values())


def make_recipe(config: Config, *, has_pixels: bool, written: Snapshot | None = None) -> Recipe:
    """Refuses a config that cannot run. It downloads nothing and loads no model.

    `written` is what the output folder holds already.
    """
    checkpoints = _checkpoints_for(config, written)
    config = _with_union_grid_of(checkpoints, config)
    features = _choose_features(config, checkpoints, has_pixels)
    sources = describe_perception(config, features)
    for checkpoint in checkpoints:
        check_requirements(checkpoint, features, sources)

    # `weights` already stands for what is in the files that these two name.
    detect = _section("detect", config.detect, exclude={"config", "class_names"})
    union = {key: detect.pop(key) for key in list(detect) if key.startswith("detect.union_")}
    detector = {key: sources.get(key) for key in ("detector", "weights")} | detect
    stages: dict[str, dict[str, Any]] = {
        "tracks": {"fps": config.fps, "input": "videos" if has_pixels else "track files"}
        | {"tracks": "detected" if config.tracks is None else "supplied"}
        | (detector | _section("link", config.link) if config.tracks is None else {})
    }
    for name in features:
        stages[f"features/{name}"] = (
            (detector if name in MAP_FEATURES else {})
            | ({"i3d_weights": sources["i3d_weights"]} if name in CLIP_FEATURES else {})
            | (union if name.startswith("union") else {})
        )
    if config.word_vectors and "language" in features:
        stages["features/language"] = {"word_vectors": word_vectors.describe(config.word_vectors)}
    models = [f"{checkpoint.info.model}@{checkpoint.digest}" for checkpoint in checkpoints]
    stages["relations"] = {"models": ",".join(models) or "none"} | (
        {"min_score": config.min_score} | _section("relate", config.relate) if models else {}
    )
    return Recipe(config, has_pixels, features, checkpoints, stages)


def _with_union_grid_of(checkpoints: tuple[Checkpoint, ...], config: Config) -> Config:
    """Unless the config sets it, `union` vectors are made the way a checkpoint reads them."""
    grids = [c.info.feature_sources.get("union_grid") for c in checkpoints]
    grid = next(filter(None, grids), None)
    if grid is None or "union_grid" in config.detect.model_fields_set:
        return config
    return load_config(config, detect={"union_grid": grid})


def _choose_features(
    config: Config, checkpoints: tuple[Checkpoint, ...], has_pixels: bool
) -> tuple[str, ...]:
    names: set[str]
    if config.features is None:
        names = {*DEFAULT_FEATURES, *(name for c in checkpoints for name in c.info.features)}
        names |= {"language"} if config.word_vectors else set()
        names |= {"i3d"} if config.i3d_weights and names.isdisjoint(CLIP_FEATURES) else set()
        names -= set() if has_pixels else set(PIXEL_FEATURES)
    else:
        names = set(config.features)
    if not has_pixels and (lacking := sorted(names.intersection(PIXEL_FEATURES))):
        raise UsageError(
            f"The feature {', '.join(lacking)} needs pixels. Give the videos as INPUT, "
            "or take it out of --features."
        )
    if "language" in names and not config.word_vectors:
        raise UsageError(
            "The feature language needs --word-vectors: a file, or a gensim name such as "
            "glove-wiki-gigaword-300."
        )
    for setting, users in _SETTING_OF_FEATURE.items():
        if getattr(config, setting) and names.isdisjoint(users):
            logger.warning("%s is not used: no feature of this run reads it.", setting)
    return tuple(sorted(names))


def _section(name: str, settings: Settings, exclude: set[str] | None = None) -> dict[str, Any]:
    values = settings.model_dump(mode="json", exclude=exclude)
    return {f"{name}.{key}": value for key, value in values.items()}


def _flatten(stages: Stages) -> dict[str, Any]:
    features = sorted(name.partition("/")[2] for name in stages if name.startswith("features/"))
    settings = {key: value for stage in stages.values() for key, value in stage.items()}
    return settings | {"features": ",".join(features) or "none"}

"""Finds the weights of the models that read pixels. Importing this loads no torch."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from vidgraph.models import faster_rcnn_source, i3d_source
from vidgraph.models.detr import source as detr_source
from vidgraph.schemas.config import Config
from vidgraph.schemas.settings.detect import DetectSettings

if TYPE_CHECKING:
    from vidgraph.models.detector import Detector
    from vidgraph.models.i3d import I3d

MAP_FEATURES = frozenset({"visual", "union"})
CLIP_FEATURES = frozenset({"i3d", "union_i3d"})
_DETECTORS = {"detr": detr_source, "faster-rcnn": faster_rcnn_source}

DetectorSource = detr_source.DetrSource | faster_rcnn_source.FasterRcnnSource


@dataclass(frozen=True, slots=True)
class PerceptionSource:
    """All that a worker needs to build the models. A user's weight files travel in it as bytes."""

    fingerprint: dict[str, str]
    detector: DetectorSource | None
    i3d: i3d_source.I3dSource | None


def _needs_detector(config: Config, features: Collection[str]) -> bool:
    return config.tracks is None or not MAP_FEATURES.isdisjoint(features)


def describe_perception(config: Config, features: Collection[str]) -> dict[str, str]:
    """What makes this run's boxes and vectors, leaving out what it does not use. Offline."""
    fingerprint: dict[str, str] = {}
    if _needs_detector(config, features):
        fingerprint["detector"] = config.detector
        fingerprint["weights"] = _DETECTORS[config.detector].describe(config)
    if "union" in features:
        fingerprint["union_grid"] = str(config.detect.union_grid)
    if not CLIP_FEATURES.isdisjoint(features):
        fingerprint["i3d_weights"] = i3d_source.describe(config.i3d_weights)
    return fingerprint


def resolve_perception(config: Config, features: Collection[str]) -> PerceptionSource:
    """Check the weights and download those that are missing, before any worker starts."""
    fingerprint = describe_perception(config, features)
    return PerceptionSource(
        fingerprint,
        _DETECTORS[config.detector].resolve(config) if "detector" in fingerprint else None,
        i3d_source.resolve(config.i3d_weights) if "i3d_weights" in fingerprint else None,
    )


def load_detector(
    source: DetectorSource,
    settings: DetectSettings,
    device: str,
    expected_frames: int | None = None,
) -> "Detector":
    if isinstance(source, detr_source.DetrSource):
        from vidgraph.models.detr.arithmetic import choose_arithmetic
        from vidgraph.models.detr.detector import Detr

        arithmetic = choose_arithmetic(device, fp32=settings.precision == "fp32")
        return Detr(source, arithmetic, expected_frames)
    from vidgraph.models.faster_rcnn import FasterRcnn

    return FasterRcnn(source, device)


def load_i3d(source: i3d_source.I3dSource, device: str) -> "I3d":
    from vidgraph.models.i3d import I3d

    return I3d(source, device)

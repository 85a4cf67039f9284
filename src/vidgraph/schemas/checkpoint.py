"""What a checkpoint says about itself. It is stored as JSON in the safetensors header."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

CHECKPOINT_FORMAT_VERSION = 2
ModelName = Literal["social-fabric", "tempura"]


class CheckpointInfo(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format_version: int = CHECKPOINT_FORMAT_VERSION
    model: ModelName
    classes: tuple[str, ...]  # those of the training data
    words: tuple[str, ...]  # rows of the class table: `classes`, then words placed by meaning
    predicates: tuple[str, ...]
    member_predicates: tuple[tuple[str, ...], ...] = ()  # each TEMPURA member's, if they differ
    reversed_predicates: tuple[str, ...] = ()  # learned subject to object, but true the other way
    features: dict[str, int] = {}  # the pixel features that it reads, with their sizes
    # What made those features: `detector`, `weights`, `union_grid`, `i3d_weights`, as they apply.
    feature_sources: dict[str, str] = {}
    primitive_count: int = 0  # the length of `proposals.primitives`; 0 for TEMPURA
    architecture: dict[str, Any]
    training: dict[str, Any] = {}  # data, recipe, calibration and validation figures

    @property
    def shortest_video_s(self) -> float:
        """Its span calibrator takes a briefer video to be this long. Before 0.4.0, none did."""
        return self.training.get("shortest_video_s", 0.0)

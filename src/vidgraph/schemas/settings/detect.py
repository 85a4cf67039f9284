"""Settings of detection and pixel features."""

from pydantic import Field

from vidgraph.schemas.settings.base import Settings


class DetectSettings(Settings):
    threshold: float = Field(
        0.5, gt=0, lt=1, description="Lowest score of a box passed to linking."
    )
    config: str | None = Field(
        None, description="Faster R-CNN: a detectron2 config file or zoo name."
    )
    class_names: tuple[str, ...] | str | None = Field(
        None, description="Faster R-CNN: the class names, or a text file with one per line."
    )
    union_grid: int = Field(1, ge=1, le=7, description="Cells per side of a `union` vector.")

"""Settings of detection and pixel features."""

from typing import Literal

from pydantic import Field

from vidgraph.schemas.settings.base import Settings


class DetectSettings(Settings):
    threshold: float = Field(
        0.5, gt=0, lt=1, description="Lowest score of a box passed to linking."
    )
    precision: Literal["auto", "fp32"] = Field(
        "auto", description="DETR: `auto` uses 16-bit arithmetic where the hardware has it."
    )
    config: str | None = Field(
        None, description="Faster R-CNN: a detectron2 config file or zoo name."
    )
    class_names: tuple[str, ...] | str | None = Field(
        None, description="Faster R-CNN: the class names, or a text file with one per line."
    )
    union_grid: int = Field(1, ge=1, le=7, description="Cells per side of a `union` vector.")
    union_neighbours: int = Field(
        8, ge=1, le=100, description="With how many of its nearest boxes a box gets pair features."
    )

"""What every detector offers. Nothing after it knows which one ran."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch


@dataclass(frozen=True, slots=True)
class DetectorOutput:
    """One forward pass over B pictures of one size. Tensors stay on the detector's device."""

    boxes_xyxy: torch.Tensor  # (B, Q, 4) float32, in pixels of the pictures as given
    class_scores: torch.Tensor  # (B, Q, classes) float32, without background; 0 in padding rows
    feature_map: torch.Tensor  # (B, C, h, w)
    map_scale_xy: tuple[float, float]  # multiplies a box in pixels into cells of the map


class Detector(Protocol):
    class_names: Sequence[str]  # normalised spelling
    visual_size: int  # of a vector from `visual_vectors`
    map_channels: int

    def __call__(self, rgb: torch.Tensor, *, detect: bool = True) -> DetectorOutput:
        """`rgb` is (B, height, width, 3) uint8, on the device. Without `detect`, Q is 0."""
        ...

    def visual_vectors(self, feature_map: torch.Tensor, rois: torch.Tensor) -> torch.Tensor:
        """(N, visual_size) float32 for `rois`, (N, 5): picture index, then a box in map cells."""
        ...

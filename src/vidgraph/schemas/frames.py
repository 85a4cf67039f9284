"""What passes from decoding through perception to linking."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, slots=True)
class VideoInfo:
    """A video as displayed: after rotation and pixel aspect."""

    width: int
    height: int
    fps: float
    frame_count: int
    duration_s: float


@dataclass(frozen=True, slots=True)
class Frame:
    """An analysed frame, upright and at display aspect."""

    index: int
    time_s: float
    rgb: np.ndarray = field(repr=False)  # (height, width, 3) uint8, as displayed
    starts_shot: bool = False  # there is a cut since the previous analysed frame
    given_boxes_xyxy: np.ndarray | None = None  # (N, 4): pool features here and detect nothing


@dataclass(frozen=True, slots=True)
class Clip:
    """Small, evenly spaced pictures of one window of time, for I3D."""

    times_s: np.ndarray  # (T,)
    rgb: np.ndarray = field(repr=False)  # (T, h, w, 3) uint8, the whole picture scaled down


@dataclass(frozen=True, slots=True)
class FrameGroup:
    """Consecutive analysed frames of one video and, if I3D runs, the clip that covers them."""

    frames: tuple[Frame, ...]
    clip: Clip | None = None


@dataclass(frozen=True, slots=True)
class Detections:
    """The objects on one analysed frame, with every vector that needs pixels."""

    frame: int
    time_s: float
    starts_shot: bool
    boxes_xyxy: np.ndarray  # (N, 4) float32
    scores: np.ndarray  # (N,) float32
    class_scores: np.ndarray  # (N, classes) float32, in the order of the detector's class names
    appearance: np.ndarray  # (N, A) float32, unit length, for linking
    features: dict[str, np.ndarray] = field(default_factory=dict)  # "visual", "i3d": (N, D)
    pairs: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.int64))  # into the N
    pair_features: dict[str, np.ndarray] = field(default_factory=dict)  # "union", "union_i3d"

    def __post_init__(self) -> None:
        per_box = (self.scores, self.class_scores, self.appearance, *self.features.values())
        if any(len(column) != len(self.boxes_xyxy) for column in per_box):
            raise ValueError(f"Frame {self.frame} needs one score and vector per box.")
        if any(len(column) != len(self.pairs) for column in self.pair_features.values()):
            raise ValueError(f"Frame {self.frame} needs one vector per pair.")
